"""Plays one episode of a plain policy."""

import math
import reprlib
from contextlib import closing, suppress

import numpy as np

from epg.core.errors import EpgError, NonFiniteError, UsageError
from epg.core.plain import plain
from epg.core.seeds import Stream, generator
from epg.nets.moments import Moments
from epg.sampling.episode import Brief, Episode, Policy
from epg.sampling.python_loop import PythonLoop
from epg.sampling.sampler import Loop, Sampler, open_task


def play(
    policy: Policy, brief: Brief, theta: np.ndarray, seed: int, turn: int | None = None
) -> Episode:
    task, loop = open_task(policy.task, seed, turn)
    with closing(loop):
        sampler, actor = Sampler(loop, greedy=True), policy.actor(theta)
        sampler.restart(generator(seed, Stream.FINAL_EPISODES))
        total, seen = 0.0, Moments.empty(loop.shapes.observations)
        try:
            for segment in sampler.episode(actor, brief.horizon):
                total += float(segment.reward.sum())
                if brief.observes or brief.behaviour == "mean":
                    seen = seen.joined(Moments.of(segment.observation))
        except NonFiniteError:
            return Episode(plain(task), math.nan, sampler.steps)
        behaviour = None
        if brief.behaviour == "env":
            behaviour = _own_behaviour(loop, policy.task.env, brief.behaviour_size)
        elif brief.behaviour:
            behaviour = seen.mean if brief.behaviour == "mean" else segment.next_observation[-1]
    score = total if math.isfinite(total) else math.nan
    return Episode(plain(task), score, sampler.steps, seen if brief.observes else None, behaviour)


def _own_behaviour(loop: Loop, name: str, size: int | None) -> np.ndarray:
    if not (isinstance(loop, PythonLoop) and loop.env.has_wrapper_attr("behaviour")):
        raise UsageError(
            f"novelty.behaviour is 'env', but {name} has no behaviour() method. Add one that "
            "returns some numbers about the episode so far, or choose 'final' or 'mean'."
        )
    answer = loop.env.get_wrapper_attr("behaviour")()
    with suppress(ValueError):  # ragged
        numbers = np.ravel(answer)
        if numbers.dtype.kind in "biuf" and numbers.size and size in (None, numbers.size):
            return numbers.astype(np.float64)
    given = f"behaviour() of {name} gave {reprlib.repr(answer)}"
    if size:
        raise EpgError(f"{given}, but must always give as many numbers as at first: {size}.")
    raise UsageError(f"{given}, but must give numbers.")
