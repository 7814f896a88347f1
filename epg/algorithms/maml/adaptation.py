"""The inner loop on one task, and a worker's share of a meta-batch.

What a task gave stays here, since it is asked about many times. That is only a cache: a worker
that lacks it rolls the task out again, with the same seed.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial, reduce
from time import process_time
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types

from epg.algorithms.maml.spec import (
    Adaptation,
    AdaptedEpisodes,
    InnerLoop,
    MetaBatchSpec,
    MetaParams,
    Query,
    Rows,
    Sample,
    TaskData,
    TaskRollout,
)
from epg.core import flat
from epg.core.errors import NonFiniteError
from epg.core.info_metrics import NO_METRICS
from epg.core.run_caches import cache_of
from epg.core.seeds import Stream, generator
from epg.core.segment import EpisodeLengths, Segment
from epg.core.statistics import standardise
from epg.core.task_data import to_plain
from epg.jit.njit import compiled
from epg.jit.program import call
from epg.rl.linear_baseline import least_squares
from epg.rl.moments import Moments
from epg.rollout.failures import PENALTY, with_penalties
from epg.rollout.policy import Outcome, Scored
from epg.rollout.sampler import Loop, Sampler, open_task


def advantages(episodes: Segment, *, gamma: float, gae_lambda: float) -> np.ndarray:
    """[T] by GAE, with a value that is linear in `features` (Duan et al. 2016).

    The return that is scored ends at the time limit, and the value knows the time. So nothing
    is bootstrapped there.
    """
    goes_on, basis = ~episodes.ended, features(episodes.observation, episodes.ended)
    value = basis @ least_squares(basis, discounted_sums(episodes.reward, gamma * goes_on))
    errors = episodes.reward + gamma * goes_on * np.roll(value, -1) - value
    return np.asarray(discounted_sums(errors, gamma * gae_lambda * goes_on))


def unit_free_rewards(episodes: Segment) -> np.ndarray:
    """Scaled, and centred too if all episodes that did not fail have the same length."""
    shift, scale = Moments.of_rewards(episodes.reward).reward_shift_and_scale()
    lengths = EpisodeLengths().after(episodes.ended, ~np.isnan(episodes.reward))
    return np.asarray((episodes.reward - (0 if lengths.vary else shift)) / scale)


def penalised_rewards(episodes: Segment, gamma: float) -> np.ndarray:
    """With no bootstrap, a failure must also pay the lowest reward for each step that it skips."""
    reward, time = with_penalties(episodes.reward), episode_time(episodes.ended)
    if (failed := np.isnan(episodes.reward)).any():
        discounts = np.cumsum(gamma ** np.arange(time.max() + 1)) - 1
        lowest = episodes.reward[~failed].min(initial=0.0)
        reward[failed] += lowest * discounts[time.max() - time[failed]]
    return reward


def episode_time(ended: np.ndarray) -> np.ndarray:
    """[T] how many steps of its episode came before each."""
    steps = np.arange(len(ended))
    return np.asarray(steps - np.maximum.accumulate(np.where(np.roll(ended, 1), steps, 0)))


def episode_returns(episodes: Segment) -> np.ndarray:
    """NaN for those that failed."""
    return np.add.reduceat(episodes.reward, np.flatnonzero(np.roll(episodes.ended, 1)))


def features(observation: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """[T, 2 O + 4] the observation, its squares, and the powers 0 to 3 of the episode's time."""
    x, time = observation.astype(np.float64), episode_time(ended)
    return np.column_stack([x, x**2, np.vander(time / (time.max() + 1), 4)])


@compiled((types.float64[::1], types.float64[::1]), keeps_arrays=True)
def discounted_sums(values: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """yₜ = valuesₜ + decaysₜ yₜ₊₁"""
    sums, later = np.empty_like(values), 0.0
    for t in range(len(values) - 1, -1, -1):
        sums[t] = later = values[t] + decays[t] * later
    return sums


class Batch(NamedTuple):
    episodes: Segment  # whole, and so at least adapt.batch steps; not normalised
    sample: Sample  # just the first adapt.batch of them, so that its shape is fixed


class TaskLearner:
    """Its methods raise `NonFiniteError`."""

    def __init__(self, inner_loop: InnerLoop, params: MetaParams, loop: Loop, seed: int) -> None:
        self.weights, self.sampler, self.steps_taken = params.weights, Sampler(loop), 0
        self._inner_loop, self._rates, self._seed = inner_loop, params.rates, seed
        self._rng = generator(seed, Stream.LEARNING_EPISODES)

    def sample(self, noise: float = 0.0, is_outer: bool = False) -> Batch:
        """With `noise`, each episode is played by other perturbed weights."""
        config, actor = self._inner_loop.settings, self._inner_loop.actor(self.weights)
        self.sampler.restart(self._rng)
        parts = [] if noise else [self.sampler.collect(actor, config.batch)]
        while sum(len(part.ended) for part in parts) < config.batch:
            parts += self.sampler.episode(
                self._inner_loop.actor(self._perturbed(noise)), may_fail=True
            )
        if not parts[-1].ended[-1]:
            parts += self.sampler.episode(actor, may_fail=True)
        return self.batch_of(Segment.joined(parts), is_outer)

    def batch_of(self, episodes: Segment, is_outer: bool = False) -> Batch:
        config = self._inner_loop.settings
        seen = episodes._replace(observation=self._inner_loop.policy.seen(episodes.observation))
        if self._inner_loop.policy.settings.unit_free:
            seen = seen._replace(reward=unit_free_rewards(seen))
        estimate = partial(advantages, gamma=config.gamma, gae_lambda=config.gae_lambda)
        advantage = estimate(seen._replace(reward=penalised_rewards(seen, config.gamma)))
        advantage, weight = advantage[: config.batch], 1.0
        if is_outer and np.isnan(seen.reward).any():
            # Standardised, a task that fails would count for no more than one that is sound.
            unpenalised = estimate(seen._replace(reward=np.nan_to_num(seen.reward)))
            weight = advantage.std() / (unpenalised.std() + advantage.std() / PENALTY or 1.0)
        used = seen.first(config.batch)
        rows = Rows(used.observation, used.action, used.output, weight * standardise(advantage))
        return Batch(episodes, Sample(flat.join_columns(rows), self._log_std))

    def step(self, batch: Batch | None = None) -> tuple[Batch, np.ndarray]:
        """Return the batch, which it samples unless it is given one, and the gradient on it."""
        config, model = self._inner_loop.settings, self._inner_loop.model
        batch = batch or self.sample(self._noise)
        output = model.rows_of(batch.sample.table).output
        results = (self.weights, output)
        # The step is from the weights without noise, so later ratios and KLs must be too.
        gradient, output[:] = call(model, "inner_gradient", results, self.weights, batch.sample)
        factor = 1.0 if self.steps_taken < config.steps else config.later_factor
        self.weights = self.weights - factor * self._rates * gradient
        self.steps_taken += 1
        if not np.isfinite(self.weights).all():
            raise NonFiniteError("a weight is not finite")
        return batch, gradient

    def episodes(self, count: int) -> Iterator[Outcome]:
        """Play so many in a row. A gradient step follows whenever they make up a batch."""
        waiting = list[Segment]()
        for _ in self.sampler.restarts(self._seed, count):
            if sum(len(part.ended) for part in waiting) >= self._inner_loop.settings.batch:
                self.step(self.batch_of(Segment.joined(waiting)))
                waiting.clear()
            actor = self._inner_loop.actor(self._perturbed(self._noise))
            waiting += (episode := list(self.sampler.episode(actor, may_fail=True)))
            yield self.sampler.outcome(episode)

    def score(self) -> float:
        """Every score of a task has the same seed."""
        episodes = self._inner_loop.settings.test_episodes
        return self.sampler.score(self._inner_loop.actor(self.weights), self._seed, episodes)

    @property
    def _noise(self) -> float:
        return 0.0 if self.steps_taken else self._inner_loop.settings.parameter_noise

    @property
    def _log_std(self) -> np.ndarray:
        return np.asarray(self.weights[self._inner_loop.policy.theta_size :])

    def _perturbed(self, noise: float) -> np.ndarray:
        offsets = noise * self._rng.standard_normal(len(self.weights), np.float32)
        offsets[self._inner_loop.policy.theta_size :] = 0
        return np.asarray(self.weights + offsets)


def evaluate_task(
    inner_loop: InnerLoop,
    params: MetaParams,
    seed: int,
    task_index: int,
    scored: Collection[int],
    keeps: bool,
) -> Adaptation:
    """Adapt to the task of this seed, and score it after the numbers of steps in `scored`."""
    task, loop = open_task(inner_loop.task, seed, task_index)
    adapting, actors = TaskLearner(inner_loop, params, loop, seed), []
    scores, spent, cpu_s = np.full((3, max(scored) + 1), math.nan)
    metrics = [NO_METRICS] * len(scores)
    with closing(loop), np.errstate(all="ignore"), suppress(NonFiniteError):
        for step in range(len(scores)):
            started = process_time()
            spent[step] = step and spent[step - 1] + len(adapting.step()[0].episodes.ended)
            cpu_s[step] = step and cpu_s[step - 1] + process_time() - started
            actors += [inner_loop.actor(adapting.weights)] if keeps else []
            with suppress(NonFiniteError):  # the next step may yet mend it
                scores[step] = adapting.score() if step in scored else math.nan
            metrics[step] = loop.metrics() if math.isfinite(scores[step]) else NO_METRICS
    scores[~np.isfinite(scores)] = math.nan
    return Adaptation(to_plain(task), scores, spent, adapting.sampler.steps, actors, metrics, cpu_s)


def adapt_by_episodes(
    inner_loop: InnerLoop, params: MetaParams, count: int, job: tuple[int, int]
) -> AdaptedEpisodes:
    """The `job` is a task's index and its seed."""
    (task_index, seed), outcomes = job, []
    task, loop = open_task(inner_loop.task, seed, task_index)
    adapting = TaskLearner(inner_loop, params, loop, seed)
    with closing(loop), np.errstate(all="ignore"):
        started = process_time()
        with suppress(NonFiniteError):
            for outcome in adapting.episodes(count):
                outcomes.append(outcome)
        cpu_s = process_time() - started
        before = Sampler(loop).score_each(inner_loop.actor(params.weights), seed, count)
    after, actor = Scored.by_the_last(outcomes, count), inner_loop.actor(adapting.weights)
    return AdaptedEpisodes(to_plain(task), before, after, actor, adapting.steps_taken, cpu_s)


def roll_out_tasks(batch_spec: MetaBatchSpec, task_indices: Sequence[int]) -> list[TaskRollout]:
    return [_roll_out(batch_spec, task_index) for task_index in task_indices]


def answer_query(batch_spec: MetaBatchSpec, query: Query, task_indices: Sequence[int]) -> list[Any]:
    """A task that cannot be rolled out again gets no answer but NaN."""
    kept = _kept_for(batch_spec)
    roll_out_tasks(
        batch_spec, [task_index for task_index in task_indices if task_index not in kept]
    )
    return [
        call(batch_spec.model, query.name, query.unanswered, *query.given, kept[task_index])
        if task_index in kept
        else query.unanswered
        for task_index in task_indices
    ]


def _kept_for(batch_spec: MetaBatchSpec) -> dict[int, TaskData]:
    """By the task's index."""
    cache = cache_of(batch_spec.owner)
    if cache.get("meta-batch") != batch_spec.name:
        cache.update({"meta-batch": batch_spec.name, "tasks": {}})
    return cast(dict[int, TaskData], cache["tasks"])


def _roll_out(batch_spec: MetaBatchSpec, task_index: int) -> TaskRollout:
    inner_loop = batch_spec.inner_loop
    seed = batch_spec.seeds[task_index]
    kept = _kept_for(batch_spec)
    _, loop = open_task(inner_loop.task, seed, task_index)
    adapting = TaskLearner(inner_loop, batch_spec.params, loop, seed)
    with closing(loop), np.errstate(all="ignore"):
        try:
            steps = [adapting.step() for _ in range(batch_spec.inner_steps)]
            batches = [*(batch for batch, _ in steps), adapting.sample(is_outer=True)]
        except NonFiniteError:
            return TaskRollout(adapting.sampler.steps)
        kept[task_index] = _task_data(batch_spec, batches, [gradient for _, gradient in steps])
        first, last = batches[0].episodes, batches[-1].episodes
        seen = (Moments.of(batch.episodes.observation) for batch in batches)
        return TaskRollout(
            adapting.sampler.steps,
            before=episode_returns(first),
            after=episode_returns(last),
            episode_length=len(last.ended) / last.ended.sum(),
            seen=reduce(Moments.joined, seen),
            metrics=loop.metrics(),
        )


def _task_data(
    batch_spec: MetaBatchSpec, batches: Sequence[Batch], gradients: list[np.ndarray]
) -> TaskData:
    *inner, outer = (batch.sample for batch in batches)
    nothing = np.zeros_like(batch_spec.params.weights)
    if batch_spec.first_order or not inner:
        return TaskData(None, sum(gradients, nothing), outer)
    return TaskData(Sample(*map(np.stack, zip(*inner, strict=True))), nothing, outer)
