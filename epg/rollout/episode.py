"""Plays one episode of a plain policy."""

import math
import reprlib
from contextlib import closing, suppress

import numpy as np

from epg.core.errors import EpgError, NonFiniteError, UsageError
from epg.core.task_data import to_plain
from epg.nets.moments import Moments
from epg.rollout.policy import Episode, EpisodeOptions, Policy
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Loop, Sampler, open_task


def run_episode(
    policy: Policy,
    options: EpisodeOptions,
    theta: np.ndarray,
    seed: int,
    task_index: int | None = None,
) -> Episode:
    task, loop = open_task(policy.task, seed, task_index)
    with closing(loop):
        sampler = Sampler(loop, greedy=True)
        actor = sampler.begin_scoring(policy.actor(theta), seed)
        total, seen = 0.0, Moments.empty(loop.shapes.observations)
        try:
            for segment in sampler.episode(actor, options.horizon):
                total += float(segment.reward.sum())
                if options.observes or options.behaviour == "mean":
                    seen = seen.joined(Moments.of(segment.observation))
        except NonFiniteError:
            return Episode(to_plain(task), math.nan, sampler.steps)
        behaviour = None
        if options.behaviour == "env":
            behaviour = _custom_behaviour(loop, policy.task.env, options.behaviour_size)
        elif options.behaviour:
            behaviour = seen.mean if options.behaviour == "mean" else segment.next_observation[-1]
        metrics = loop.metrics()
    if not math.isfinite(total):
        total, metrics = math.nan, {}
    observed = seen if options.observes else None
    return Episode(to_plain(task), total, sampler.steps, observed, behaviour, metrics)


def _custom_behaviour(loop: Loop, name: str, size: int | None) -> np.ndarray:
    if not (isinstance(loop, PythonLoop) and loop.env.has_wrapper_attr("behaviour")):
        raise UsageError(
            f"novelty.behaviour is 'env', but {name} has no behaviour() method. Add one that "
            "returns some numbers about the episode so far, or choose 'final' or 'mean'.",
            "novelty.behaviour",
        )
    answer = loop.env.get_wrapper_attr("behaviour")()
    with suppress(ValueError):  # ragged
        numbers = np.ravel(answer)
        if numbers.dtype.kind in "biuf" and numbers.size and size in (None, numbers.size):
            return numbers.astype(np.float64)
    given = f"behaviour() of {name} gave {reprlib.repr(answer)}"
    if size:
        raise EpgError(f"{given}, but must always give as many numbers as at first: {size}.")
    raise UsageError(f"{given}, but must give numbers.", "task.env")
