"""Lays whole episodes out as equal sequences, so that a gradient reaches each one's first step."""

import numpy as np

from epg.core.segment import Segment


def packed(segment: Segment, multiple: int = 1) -> tuple[Segment, int]:
    """Return the rows of a `multiple` of sequences, end to end, and how many those are.

    `segment` has whole episodes. Each lies within one sequence, and every sequence starts with one.
    An update is compiled for each shape, so episodes of several lengths get a round one. What room
    they leave is filled with the first steps of episodes in turn, as if a time limit had come.
    """
    ends = np.flatnonzero(segment.ended) + 1
    episodes = np.split(np.arange(ends[-1]), ends[:-1])
    lengths = np.diff(ends, prepend=0)
    are_equal = lengths.min() == lengths.max()
    length = int(lengths[0]) if are_equal else _rounded_up(int(lengths.max()), digits=1)
    sequences = _first_fit(episodes, length)
    count = len(sequences) if are_equal else _rounded_up(len(sequences), digits=3)
    sequences += [[] for _ in range(count + -count % multiple - len(sequences))]
    turn = 0
    for sequence in sequences:
        while room := length - sum(map(len, sequence)):
            sequence.append(episodes[turn % len(episodes)][:room])
            turn += 1
    rows = np.concatenate([episode for sequence in sequences for episode in sequence])
    filled = Segment(*(column[rows] for column in segment))
    filled.ended[length - 1 :: length] = True
    return filled, len(sequences)


def _first_fit(episodes: list[np.ndarray], length: int) -> list[list[np.ndarray]]:
    """From the longest to the shortest, each goes into the first sequence with room."""
    sequences: list[list[np.ndarray]] = [[] for _ in episodes]
    room = np.full(len(episodes), length)
    for episode in sorted(episodes, key=len, reverse=True):
        first = (room >= len(episode)).argmax()
        sequences[first].append(episode)
        room[first] -= len(episode)
    return [each for each in sequences if each]


def _rounded_up(number: int, digits: int) -> int:
    """To so many significant binary digits."""
    unit = 1 << max(number.bit_length() - digits, 0)
    return number + -number % unit
