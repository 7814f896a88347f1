"""A worker's share of a meta-batch: it visits its tasks, and then answers questions about them.

What a task gave stays here, since it is asked about many times. That is only a cache: a worker
that lacks it visits the task again, with the same seed.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from typing import Any

import numpy as np

from epg.core.errors import NonFiniteError
from epg.learning.adapting import Adapting, Batch
from epg.learning.compiling import called
from epg.learning.meta_recipe import Errand, Evidence, Question, Sample, Visit
from epg.nets.moments import Moments
from epg.sampling.sampler import open_task

_KEPT: dict[str, dict[int, Evidence]] = {}  # of one errand, by the task's turn


def visits(errand: Errand, turns: Sequence[int]) -> list[Visit]:
    return [_visit(errand, turn) for turn in turns]


def answers(errand: Errand, question: Question, turns: Sequence[int]) -> list[Any]:
    """A task that cannot be visited again gets no answer but NaN."""
    kept = _kept_for(errand)
    visits(errand, [turn for turn in turns if turn not in kept])
    return [
        called(errand.form, question.name, question.unanswered, *question.given, kept[turn])
        if turn in kept
        else question.unanswered
        for turn in turns
    ]


def _kept_for(errand: Errand) -> dict[int, Evidence]:
    if errand.name not in _KEPT:
        _KEPT.clear()
    return _KEPT.setdefault(errand.name, {})


def _visit(errand: Errand, turn: int) -> Visit:
    adapter, seed, kept = errand.adapter, errand.seeds[turn], _kept_for(errand)
    _, loop = open_task(adapter.task, seed, turn)
    adapting = Adapting(adapter, errand.origin, loop, seed)
    with closing(loop), np.errstate(all="ignore"):
        try:
            steps = [adapting.step() for _ in range(errand.inner_steps)]
            batches = [*(batch for batch, _ in steps), adapting.sample()]
        except NonFiniteError:
            return Visit(adapting.sampler.steps)
        kept[turn] = _evidence(errand, batches, [gradient for _, gradient in steps])
        first, last = batches[0].episodes, batches[-1].episodes
        seen = (Moments.of(batch.episodes.observation) for batch in batches)
        return Visit(
            adapting.sampler.steps,
            before=first.reward.sum() / first.ended.sum(),
            after=last.reward.sum() / last.ended.sum(),
            episode_length=len(last.ended) / last.ended.sum(),
            seen=reduce(Moments.joined, seen),
        )


def _evidence(errand: Errand, batches: Sequence[Batch], gradients: list[np.ndarray]) -> Evidence:
    *inner, outer = (batch.sample for batch in batches)
    nothing = np.zeros_like(errand.origin.weights)
    if errand.first_order or not inner:
        return Evidence(None, sum(gradients, nothing), outer)
    return Evidence(Sample(*map(np.stack, zip(*inner, strict=True))), nothing, outer)
