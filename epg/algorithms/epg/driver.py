"""Evolved Policy Gradients (Houthooft et al. 2018, Alg. 1): the outer loop, which evolves a loss.

`EpgDriver.step` is one epoch. Its parts are in these files of epg/:

    the Scatter       parallel/ranks.py, `_scatter_vectors`
    a lifetime        algorithms/epg/lifetime.py, `learn_task`
    the default loss  algorithms/epg/losses/critic/losses.py, `guided_push`
    the Adam step     strategies/adam_es.py, `ascend`
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from time import perf_counter

import numpy as np

from epg.algorithms.common.failures import track_failures
from epg.algorithms.epg.jobs import Summary, summarise_lifetime
from epg.algorithms.epg.mixture import Families
from epg.algorithms.epg.spec import PpoShareSettings
from epg.algorithms.evolution.driver import Evolution, Scored
from epg.algorithms.protocol import Evaluation, Export, Metrics
from epg.core.seeds import periodic_test_seeds
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.parallel.executor import Executor, Pending
from epg.strategies.protocol import State

EMPTY = np.zeros(0, np.float32)


@dataclass(frozen=True)
class EpgDriver:
    executor: Executor
    evolution: Evolution
    families: Families
    ppo_share: PpoShareSettings
    shapes: Shapes
    first_theta: np.ndarray
    # What comes before the searched vector in theta, and what replaces its end in a lifetime.
    frozen_prefix: np.ndarray = field(default_factory=lambda: EMPTY)
    frozen_suffix: np.ndarray = field(default_factory=lambda: EMPTY)
    scale: np.ndarray | None = None  # theta over the searched vector, number by number

    def init(self) -> State:
        start = self.first_theta if self.scale is None else self.first_theta / self.scale
        return self.evolution.strategy.init(start)

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        executor, evolution = self.executor, self.evolution
        # With several families, each one's returns are normalised by a mean and a std of its own.
        yardstick, measuring_steps = self.families.measure_once(executor, evolution, state)

        # Ask: perturb theta, in antithetic pairs that share a task.
        candidates = evolution.ask(state, epoch)
        thetas = self._with_frozen_parts(self._scaled(candidates.matrix()))
        jobs = self.families.jobs(candidates.seeds, self.ppo_share.at(progress))

        # Scatter the thetas, run a lifetime under each, and gather the returns.
        started = perf_counter()
        lifetimes = executor.map(summarise_lifetime, jobs, thetas)
        worker_s = (perf_counter() - started) * sum(executor.workers)
        scored = _score(lifetimes, jobs[0].spec.ppo_share, worker_s)
        scored = self.families.normalise(scored, candidates.seeds, yardstick)

        # Rank the returns, and take an Adam step along the estimated gradient.
        fitness = evolution.rank(scored, epoch)
        failures = track_failures(state, evolution.failures_by_task(scored, epoch))
        state, metrics = evolution.tell(state, scored, fitness, progress)
        metrics |= self.families.info_columns(lifetimes, candidates.seeds)
        return state | yardstick | failures, measuring_steps + scored.steps, metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        seeds = periodic_test_seeds(self.evolution.seed, tasks)
        return self.families.start_test(self.executor, self.export(state).theta, seeds, state)

    def export(self, state: State) -> Export:
        searched = self._scaled(self.evolution.strategy.estimate(state))
        return Export(np.concatenate([self.frozen_prefix, searched]), asdict(self.shapes))

    def _scaled(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.scale is None else vectors * self.scale

    def _with_frozen_parts(self, vectors: np.ndarray) -> np.ndarray:
        if not len(self.frozen_prefix):
            return vectors
        parts = (self.frozen_prefix, self.frozen_suffix)
        prefix, suffix = (np.tile(part, (len(vectors), 1)) for part in parts)
        return np.hstack([prefix, vectors[:, : vectors.shape[1] - suffix.shape[1]], suffix])


def _score(lifetimes: Sequence[Summary], ppo_share: float, worker_s: float) -> Scored:
    physics_s = sum(lifetime.physics_s for lifetime in lifetimes)
    update_s = sum(lifetime.update_s for lifetime in lifetimes)
    return Scored.of(
        np.array([lifetime.score for lifetime in lifetimes]),
        sum(lifetime.steps for lifetime in lifetimes),
        [lifetime.task for lifetime in lifetimes],
        ppo_share=ppo_share,
        kl=float(finite_mean([lifetime.kl for lifetime in lifetimes])),
        episode_length=float(finite_mean([lifetime.episode_length for lifetime in lifetimes])),
        physics_s=physics_s,
        update_s=update_s,
        wait_s=worker_s - physics_s - update_s,
    )
