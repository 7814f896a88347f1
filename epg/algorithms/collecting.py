"""Has workers take the streams' next steps, each stream always at the same seat."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from epg.algorithms.timers import SAMPLING, Timers, timed
from epg.core.seeds import Purpose, job_seed
from epg.parallel.batch import Batch
from epg.parallel.executor import Executor
from epg.sampling.stream import Bookmark, Conduct, Errand, Harvest, SamplingSettings


class Collected(NamedTuple):
    batch: list[Harvest]  # stream by stream, and each one's in order
    taken: list[Harvest]  # in order, with those that came too late for the batch


@dataclass
class Collector:
    """In first-ready mode, jobs outlast a round. A checkpoint has their streams as they were."""

    executor: Executor
    settings: SamplingSettings
    seats: Sequence[int]
    keeps_stale_steps: bool  # those that earlier weights took
    _under_way: dict[int, Batch] = field(default_factory=dict)  # by seat
    _turns: dict[int, deque[int]] = field(init=False)  # each seat's streams
    _has_warned: bool = False

    def __post_init__(self) -> None:
        streams, seats = range(self.settings.streams), self.seats[: self.settings.streams]
        self._turns = {seat: deque(streams[i :: len(seats)]) for i, seat in enumerate(seats)}

    def collect(
        self, conduct: Conduct, bookmarks: Sequence[Bookmark], number: int, timers: Timers
    ) -> Collected:
        """`number` counts the run's rounds."""
        mode = self._first_ready if self.settings.first_ready else self._in_step
        batch, taken = mode(conduct, list(bookmarks), number, timers)
        if any(harvest.strayed for harvest in taken) and not self._has_warned:
            self._has_warned = True
            self.executor.warn(
                f"{conduct.policy.task.env} did not repeat an episode from its seed and actions, "
                "so a new one was begun. The run goes on, but not exactly as an unbroken one would."
            )
        return Collected(sorted(batch, key=lambda harvest: harvest.stream), taken)

    def free_seat(self) -> int:
        """The first that has no job."""
        return next(s for s in self.seats if s not in self._under_way or self._under_way[s].is_over)

    def _in_step(
        self, conduct: Conduct, bookmarks: list[Bookmark], number: int, timers: Timers
    ) -> Collected:
        def errand(stream: int) -> Errand:
            seed = job_seed(conduct.run_seed, Purpose.EXPLORATION, number, stream)
            return Errand(stream, bookmarks[stream], self.settings.steps, seed)

        jobs = {
            s: self._start(s, conduct, list(map(errand, own))) for s, own in self._turns.items()
        }
        timers.do_chores()
        harvests = []
        while jobs:  # in any order, so that an error is not kept waiting
            self.executor.wait_for_any(jobs.values())
            for seat in [seat for seat, job in jobs.items() if job.is_over]:
                harvests += timers.result(jobs.pop(seat), seat, SAMPLING)
        harvests.sort(key=lambda harvest: harvest.stream)
        return Collected(harvests, harvests)

    def _first_ready(
        self, conduct: Conduct, bookmarks: list[Bookmark], number: int, timers: Timers
    ) -> Collected:
        """A seat gets another chunk as soon as it is free, until the batch is full."""
        chunk, under_way, collected = self.settings.chunk_steps, self._under_way, Collected([], [])
        stale, errands = set() if self.keeps_stale_steps else set(under_way), count()
        while len(collected.batch) < self.settings.batch // chunk:
            for seat in self._turns.keys() - under_way.keys():
                stream = self._turns[seat][0]
                self._turns[seat].rotate(-1)
                seed = job_seed(conduct.run_seed, Purpose.EXPLORATION, number, next(errands))
                errand = Errand(stream, bookmarks[stream], chunk, seed)
                under_way[seat] = self._start(seat, conduct, [errand])
            timers.do_chores()
            self.executor.wait_for_any(under_way.values())
            seat = next(seat for seat, job in under_way.items() if job.is_over)
            (harvest,) = timers.result(under_way.pop(seat), seat, SAMPLING)
            bookmarks[harvest.stream] = harvest.bookmark
            collected.taken.append(harvest)
            if seat not in stale:
                collected.batch.append(harvest)
            stale.discard(seat)
        return collected

    def _start(self, seat: int, conduct: Conduct, errands: list[Errand]) -> Batch:
        return self.executor.start_at(seat, partial(_harvests, conduct), errands)


@timed
def _harvests(conduct: Conduct, errands: list[Errand]) -> list[Harvest]:
    from epg.sampling.streaming import harvest  # only workers load numba and MuJoCo

    return [harvest(conduct, errand) for errand in errands]
