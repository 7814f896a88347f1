"""Evolved Policy Gradients (Houthooft et al. 2018, Alg. 1): the outer loop, which evolves a loss.

`EpgDriver.step` is one epoch. Its parts are in these files of epg/:

    the Scatter       parallel/ranks.py, `_scatter_vectors`
    a lifetime        algorithms/epg/lifetime.py, `learn_task`
    the default loss  learners/meta_critic/learner.py, `push`
    the Adam step     strategies/adam_es.py, `ascend`
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from epg.algorithms.common.failures import track_failures
from epg.algorithms.epg.devices import run_on_devices
from epg.algorithms.epg.jobs import Summary, summarise_lifetime
from epg.algorithms.epg.mixture import Families
from epg.algorithms.epg.spec import LifetimeJob, PpoShareSettings
from epg.algorithms.evolution.driver import Candidates, Evolution, Scored
from epg.algorithms.protocol import Evaluation, Export, Metrics
from epg.core.seeds import periodic_test_seeds
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.parallel.executor import Executor, Pending
from epg.strategies.protocol import State

EMPTY = np.zeros(0, np.float32)
MOST_SCATTERED = 16 * 2**20  # bytes an epoch


class ThetaParts(NamedTuple):
    """How a searched vector becomes a lifetime's theta."""

    prefix: np.ndarray = EMPTY  # comes before it
    suffix: np.ndarray = EMPTY  # replaces its end
    scale: np.ndarray | float = 1.0  # multiplies it

    def thetas(self, vectors: np.ndarray) -> np.ndarray:
        prefix, suffix = (np.tile(part, (len(vectors), 1)) for part in (self.prefix, self.suffix))
        searched = (vectors * self.scale)[:, : vectors.shape[1] - len(self.suffix)]
        return np.hstack([prefix, searched, suffix])


@dataclass(frozen=True)
class EpgDriver:
    executor: Executor
    evolution: Evolution
    families: Families
    ppo_share: PpoShareSettings
    shapes: Shapes
    first_theta: np.ndarray
    parts: ThetaParts = field(default_factory=ThetaParts)
    vmap: int = 0  # if above 0, each rank runs so many lifetimes at once on a device

    def init(self) -> State:
        return self.evolution.strategy.init(self.first_theta / self.parts.scale)

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        executor, evolution = self.executor, self.evolution
        # With several families, each one's returns are normalised by a mean and a std of its own.
        yardstick, measuring_steps = self.families.measure_once(executor, evolution, state)

        # Ask: perturb theta, in antithetic pairs that share a task.
        candidates = evolution.ask(state, epoch)
        jobs = self.families.jobs(candidates.seeds, self.ppo_share.at(progress))

        # Scatter the thetas, run a lifetime under each, and gather the returns.
        started = perf_counter()
        lifetimes = self._run_lifetimes(candidates, jobs)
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
        searched = self.evolution.strategy.estimate(state) * self.parts.scale
        return Export(np.concatenate([self.parts.prefix, searched]), asdict(self.shapes))

    def _run_lifetimes(self, candidates: Candidates, jobs: list[LifetimeJob]) -> list[Summary]:
        """Where a Scatter would hold up many cores, each worker draws the same theta itself."""
        executor, asked = self.executor, candidates.asked
        if self.vmap:
            thetas = self.parts.thetas(candidates.matrix())
            return run_on_devices(executor, self.vmap, jobs, thetas)
        sent_instead = len(executor.workers) * sum(each.nbytes for each in asked.values())
        if not asked or len(jobs) * self.first_theta.nbytes <= max(MOST_SCATTERED, sent_instead):
            return executor.map(summarise_lifetime, jobs, self.parts.thetas(candidates.matrix()))
        run = partial(_draw_and_run, partial(candidates.strategy.ask, asked), self.parts)
        return executor.map(run, list(zip(candidates.indices, jobs, strict=True)))


def _draw_and_run(
    ask: Callable[[int], np.ndarray], parts: ThetaParts, given: tuple[int, LifetimeJob]
) -> Summary:
    index, job = given
    return summarise_lifetime(job, parts.thetas(ask(index)[None])[0].astype(np.float32))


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
