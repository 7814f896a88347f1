"""Evolved Policy Gradients (Houthooft et al. 2018, Alg. 1): the outer loop, which evolves a loss.

`EpgDriver.step` is one epoch. Its parts are in these files of epg/:

    ask, rank, tell   algorithms/evolution/driver.py, `Evolution`
    the Scatter       parallel/ranks.py, `_scatter_vectors`
    a lifetime        algorithms/epg/lifetime.py, `learn_task`
    the default loss  learners/meta_critic/learner.py, `push`
    the Adam step     strategies/adam_es.py, `ascend`
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from time import perf_counter

import numpy as np

from epg.algorithms.common.failures import track_failures
from epg.algorithms.epg.devices import run_on_devices
from epg.algorithms.epg.jobs import Summary, summarise_lifetime
from epg.algorithms.epg.search import CandidateLayout, Search, Stepped
from epg.algorithms.epg.spec import LifetimeJob, PpoShareSettings
from epg.algorithms.evolution.driver import Candidates, Scored
from epg.algorithms.protocol import Evaluation, Export
from epg.core.seeds import periodic_test_seeds
from epg.core.statistics import finite_mean
from epg.learners.theta import INITIAL_THETA
from epg.parallel.executor import Executor, Pending
from epg.strategies.protocol import State

MOST_SCATTERED = 16 * 2**20  # bytes an epoch


@dataclass(frozen=True)
class EpgDriver:
    executor: Executor
    search: Search
    ppo_share: PpoShareSettings
    vmap: int = 0  # if above 0, each rank runs so many lifetimes at once on a device

    def init(self) -> State:
        return self.search.init()

    def step(self, old: State, epoch: int, progress: float) -> Stepped:
        executor, evolution = self.executor, self.search.evolution
        # The loss may start work of its own: the default trains its critic beside the lifetimes.
        state, layout, families, finish = self.search.begin(old, epoch, progress)
        # With several families, each one's returns are normalised by a mean and a std of its own.
        yardstick, measuring_steps = families.measure_once(executor, evolution, state)

        # Ask: perturb theta, in antithetic pairs that share a task.
        candidates = evolution.ask(state, epoch)
        jobs = families.jobs(candidates.seeds, self.ppo_share.at(progress))

        # Scatter the thetas, run a lifetime under each, and gather the returns.
        started = perf_counter()
        lifetimes = self._run_lifetimes(candidates, layout, jobs)
        worker_s = (perf_counter() - started) * sum(executor.workers)
        scored = _score(lifetimes, jobs[0].spec.ppo_share, worker_s)
        scored = families.normalise(scored, candidates.seeds, yardstick)

        # Rank the returns, and take an Adam step along the estimated gradient.
        fitness = evolution.rank(scored, epoch)
        failures = track_failures(state, evolution.failures_by_task(scored, epoch))
        state, metrics = evolution.tell(state, scored, fitness, progress)
        metrics |= families.info_columns(lifetimes, candidates.seeds)

        state, own_steps, own_metrics = finish(state | yardstick | failures)
        # Test mode's control is the start, with what the first epoch measured, such as a survey.
        initial = _initial(old) if epoch else {INITIAL_THETA: self.search.theta(state | old)}
        return state | initial, measuring_steps + scored.steps + own_steps, metrics | own_metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        seeds, theta = (
            periodic_test_seeds(self.search.evolution.seed, tasks),
            self.search.theta(state),
        )
        return self.search.families.start_test(self.executor, theta, seeds, state)

    def export(self, state: State) -> Export:
        return Export(self.search.theta(state), asdict(self.search.shapes), _initial(state))

    def _run_lifetimes(
        self, candidates: Candidates, layout: CandidateLayout, jobs: list[LifetimeJob]
    ) -> list[Summary]:
        """Where a Scatter would hold up many cores, each worker draws the same theta itself."""
        executor, asked, size = self.executor, candidates.asked, self.search.first_theta.nbytes
        if self.vmap:
            return run_on_devices(executor, self.vmap, jobs, layout.thetas(candidates.matrix()))
        sent_instead = len(executor.workers) * sum(each.nbytes for each in asked.values())
        if not asked or len(jobs) * size <= max(MOST_SCATTERED, sent_instead):
            return executor.map(summarise_lifetime, jobs, layout.thetas(candidates.matrix()))
        run = partial(_draw_and_run, partial(candidates.strategy.ask, asked), layout)
        return executor.map(run, list(zip(candidates.indices, jobs, strict=True)))


def _initial(state: State) -> State:
    """A stored checkpoint may lack it."""
    return {key: state[key] for key in state.keys() & {INITIAL_THETA}}


def _draw_and_run(
    ask: Callable[[int], np.ndarray], layout: CandidateLayout, given: tuple[int, LifetimeJob]
) -> Summary:
    index, job = given
    return summarise_lifetime(job, layout.thetas(ask(index)[None])[0].astype(np.float32))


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
