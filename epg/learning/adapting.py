"""A policy adapts to one task: it samples a batch, takes a gradient step, and so on."""

import math
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from epg.core import columns
from epg.core.errors import NonFiniteError
from epg.core.plain import plain
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.statistics import standardised
from epg.learning.compiling import called
from epg.learning.episode_advantages import advantages
from epg.learning.meta_recipe import Adaptation, Adapter, Origin, Rows, Sample
from epg.sampling.sampler import Loop, Sampler, open_task


class Batch(NamedTuple):
    episodes: Segment  # whole, and so at least adapt.batch steps; not normalised
    sample: Sample  # just the first adapt.batch of them, so that its shape is fixed


class Adapting:
    """Its methods raise `NonFiniteError`."""

    def __init__(self, adapter: Adapter, origin: Origin, loop: Loop, seed: int) -> None:
        self.weights, self.sampler, self.steps_taken = origin.weights, Sampler(loop), 0
        self._adapter, self._rates, self._seed = adapter, origin.rates, seed
        self._luck = generator(seed, Stream.LEARNING_EPISODES)

    def sample(self, noise: float = 0.0) -> Batch:
        """With `noise`, each episode is played by other perturbed weights."""
        own, actor = self._adapter.settings, self._adapter.actor(self.weights)
        self.sampler.restart(self._luck)
        parts = [] if noise else [self.sampler.collect(actor, own.batch)]
        while sum(len(part.ended) for part in parts) < own.batch:
            parts += self.sampler.episode(self._adapter.actor(self._perturbed(noise)))
        if not parts[-1].ended[-1]:
            parts += self.sampler.episode(actor)
        episodes = Segment(*map(np.concatenate, zip(*parts, strict=True)))
        seen = episodes._replace(observation=self._adapter.policy.seen(episodes.observation))
        advantage = advantages(seen, gamma=own.gamma, gae_lambda=own.gae_lambda)
        used = seen.first(own.batch)
        rows = Rows(
            used.observation, used.action, used.output, standardised(advantage[: own.batch])
        )
        return Batch(episodes, Sample(columns.joined(rows), self._log_std))

    def step(self) -> tuple[Batch, np.ndarray]:
        """Return the batch, and the gradient on it."""
        own, form = self._adapter.settings, self._adapter.form
        batch = self.sample(0.0 if self.steps_taken else own.parameter_noise)
        output = form.rows_of(batch.sample.table).output
        results = (self.weights, output)
        # The step is from the weights without noise, so later ratios and KLs must be too.
        gradient, output[:] = called(form, "inner_gradient", results, self.weights, batch.sample)
        factor = 1.0 if self.steps_taken < own.steps else own.later_factor
        self.weights = self.weights - factor * self._rates * gradient
        self.steps_taken += 1
        if not np.isfinite(self.weights).all():
            raise NonFiniteError("a weight is not finite")
        return batch, gradient

    def score(self) -> float:
        """Every score of a task has the same luck."""
        episodes = self._adapter.settings.test_episodes
        return self.sampler.score(self._adapter.actor(self.weights), self._seed, episodes)

    @property
    def _log_std(self) -> np.ndarray:
        return np.asarray(self.weights[self._adapter.policy.theta_size :])

    def _perturbed(self, noise: float) -> np.ndarray:
        offsets = noise * self._luck.standard_normal(len(self.weights), np.float32)
        offsets[self._adapter.policy.theta_size :] = 0
        return np.asarray(self.weights + offsets)


def tested(
    adapter: Adapter, origin: Origin, seed: int, turn: int, scored: Collection[int], keeps: bool
) -> Adaptation:
    """Adapt to the task of this seed, and score it after the numbers of steps in `scored`."""
    task, loop = open_task(adapter.task, seed, turn)
    adapting, actors = Adapting(adapter, origin, loop, seed), []
    scores, spent = np.full((2, max(scored) + 1), math.nan)
    with closing(loop), np.errstate(all="ignore"), suppress(NonFiniteError):
        for step in range(len(scores)):
            spent[step] = step and spent[step - 1] + len(adapting.step()[0].episodes.ended)
            actors += [adapter.actor(adapting.weights)] if keeps else []
            scores[step] = adapting.score() if step in scored else math.nan
    scores[~np.isfinite(scores)] = math.nan
    return Adaptation(plain(task), scores, spent, adapting.sampler.steps, actors)
