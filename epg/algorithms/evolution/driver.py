"""A generation of evolution: ask a strategy for candidates, rank their scores, and tell it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.algorithms.common.failures import return_metrics
from epg.algorithms.protocol import Metrics
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame
from epg.core.memory import FLOAT, Need
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Keywords, Section, Settings, setting
from epg.core.task_data import are_kinds
from epg.parallel.executor import Executor, Result
from epg.strategies.custom import CustomStrategy
from epg.strategies.protocol import State, Strategy
from epg.strategies.ranking import ranks_within_kinds
from epg.strategies.registry import STRATEGIES

MOST_JOBS = 10_000_000  # of an epoch
JOB_BYTES = 200  # its seed and result on rank 0
BUNDLES_A_WORKER = 8  # enough to even out their lengths; a lone worker needs only one


@dataclass(frozen=True)
class Candidates:
    """Which candidate each job scores, and under which seed."""

    strategy: Strategy
    state: State
    indices: Sequence[int]
    seeds: Sequence[int]

    def matrix(self) -> np.ndarray:
        """A row for each job."""
        vectors = self.strategy.ask_all(self.state)
        is_plain = list(self.indices) == list(range(len(vectors)))
        return vectors if is_plain else vectors[self.indices]

    @property
    def asked(self) -> State:
        """What a worker needs to rebuild any candidate. It is empty if only rank 0 can."""
        return {key: self.state[key] for key in self.strategy.ASK_KEYS}

    def map(self, executor: Executor, job: Callable[[np.ndarray, int], Result]) -> list[Result]:
        """Run `job(vector, seed)` for each. Workers rebuild the vectors, where they can.

        Jobs go in bundles, since each message carries theta and may cost more than a short job.
        """
        asked = self.asked
        jobs = list(zip(self.indices if asked else self.matrix(), self.seeds, strict=True))
        workers = sum(executor.workers)
        size = -(-len(jobs) // (BUNDLES_A_WORKER * workers if workers > 1 else 1))
        bundles = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        vector_of = partial(self.strategy.ask, asked) if asked else np.array
        results = executor.map(partial(_run_bundle, job, vector_of), bundles)
        return [result for bundle in results for result in bundle]


def _run_bundle(
    job: Callable[[np.ndarray, int], Result],
    vector_of: Callable[[Any], np.ndarray],
    bundle: Sequence[tuple[Any, int]],
) -> list[Result]:
    return [job(vector_of(candidate), seed) for candidate, seed in bundle]


@dataclass(frozen=True)
class EvolutionSettings(Section):
    NAME: ClassVar[str] = "evolution"

    population: int = setting(32, least=2, most=100_000)
    """Candidates per epoch. An antithetic pair counts as two. Under `meta-critic` it sizes the
    whole epoch."""
    repeats: int = setting(1, least=1, most=1000)
    """Lifetimes or episodes per candidate."""
    by_kind: bool = True
    """Rank scores separately for each task type, such as forward and backward, or for each
    family."""
    strategy: str = setting("es", choices=tuple(STRATEGIES), or_custom=True)
    """`es`, `ars`, `ga` or `cma`, or yours as `module:Name`."""
    strategy_kwargs: Keywords = setting(Keywords())
    """Keyword arguments for your own strategy."""

    def __post_init__(self) -> None:
        if self.strategy_kwargs and not is_custom(self.strategy):
            raise UsageError(
                f"evolution.strategy_kwargs is for a strategy of your own, not {self.strategy}.",
                "evolution.strategy_kwargs",
            )


class Scored(NamedTuple):
    scores: np.ndarray
    steps: int
    kinds: Sequence[Hashable]  # of each score's task
    metrics: Metrics
    jobs: Sequence[Any] = ()  # the driver's own record of each score

    @classmethod
    def of(cls, scores: np.ndarray, steps: int, tasks: Sequence[str], **metrics: float) -> "Scored":
        """`tasks` are names. A mirrored pair shares its task."""
        return cls(scores, steps, tasks if are_kinds(tasks, 2) else [""] * len(tasks), metrics)


def training_seed(run_seed: int, generation: int, seed_group: int) -> int:
    return job_seed(run_seed, Purpose.TRAINING, generation, seed_group)


@lru_cache(maxsize=2)
def _seeds_of(
    strategy: Strategy, indices: range, repeats: int, run_seed: int, generation: int
) -> tuple[int, ...]:
    """`repeats` seeds for each candidate."""
    seed_of = cache(partial(training_seed, run_seed, generation))
    seed_groups = map(strategy.seed_group, indices)
    return tuple(
        seed_of(seed_group * repeats + k) for seed_group in seed_groups for k in range(repeats)
    )


def fitness_of(scored: Scored, seeds: Sequence[int], by_kind: bool) -> np.ndarray:
    return ranks_within_kinds(scored.scores, scored.kinds, seeds) if by_kind else scored.scores


@blame("evolution.strategy")
def strategy_of(settings: Settings, seed: int) -> Strategy:
    config = settings[EvolutionSettings]
    if is_custom(config.strategy):
        return CustomStrategy(config.strategy, config.strategy_kwargs, config.population, seed)
    entry = STRATEGIES[config.strategy]
    return entry.build(settings[entry.settings], config.population, seed)


@dataclass(frozen=True)
class Evolution:
    """A driver calls `ask`, scores the candidates in its own way, and calls `rank` and `tell`."""

    strategy: Strategy
    settings: EvolutionSettings
    seed: int
    defer: Callable[[Callable[[], Any]], None]  # `Executor.defer`

    @classmethod
    def of(cls, settings: Settings, seed: int, executor: Executor) -> "Evolution":
        return cls(strategy_of(settings, seed), settings[EvolutionSettings], seed, executor.defer)

    def ask(self, state: State, epoch: int, more: range | None = None) -> Candidates:
        """The population, or `more` candidates beyond it."""
        indices = more or range(self.strategy.population)
        seeds = self._seeds(indices, epoch)
        if not more:
            self.defer(partial(self._seeds, indices, epoch + 1))
            self.defer(partial(self.strategy.prefetch, state))
        repeated = [index for index in indices for _ in range(self.settings.repeats)]
        return Candidates(self.strategy, state, repeated, seeds)

    def rank(self, scored: Scored, epoch: int) -> np.ndarray:
        """Each candidate's fitness: its rank within its kind of task, or else its score."""
        return self.by_candidate(
            fitness_of(scored, self._seeds_of(scored, epoch), self.settings.by_kind)
        )

    def failures_by_task(self, scored: Scored, epoch: int) -> np.ndarray:
        """The share of each task's jobs that failed. Jobs with one seed have one task."""
        numbers: dict[int, int] = {}
        task = [numbers.setdefault(seed, len(numbers)) for seed in self._seeds_of(scored, epoch)]
        return np.bincount(task, ~np.isfinite(scored.scores)) / np.bincount(task)

    def tell(
        self, state: State, scored: Scored, fitness: np.ndarray, progress: float
    ) -> tuple[State, Metrics]:
        returns = self.by_candidate(scored.scores)
        state, strategy_metrics = self.strategy.tell(state, fitness, progress, returns)
        metrics = return_metrics(scored.scores) | {"non_finite": int(np.isnan(scored.scores).sum())}
        return state, metrics | strategy_metrics | scored.metrics

    def by_candidate(self, scores: np.ndarray) -> np.ndarray:
        """The mean of each candidate's repeats."""
        return np.asarray(scores.reshape(-1, self.settings.repeats).mean(1))

    def _seeds_of(self, scored: Scored, epoch: int) -> tuple[int, ...]:
        return self._seeds(range(len(scored.scores) // self.settings.repeats), epoch)

    def _seeds(self, indices: range, epoch: int) -> tuple[int, ...]:
        return _seeds_of(self.strategy, indices, self.settings.repeats, self.seed, epoch)


def search_needs(settings: Settings, size: int, scatters: bool = False) -> Iterator[Need]:
    """For vectors of this size. Unless it `scatters` them, workers rebuild their own."""
    config, jobs = settings[EvolutionSettings], "evolution.population times evolution.repeats"
    if (count := config.population * config.repeats) > MOST_JOBS:
        problem = f"{jobs} is {count:,}, and the limit is {MOST_JOBS:,}."
        raise UsageError(problem, "evolution.population", "evolution.repeats")
    if scatters:
        yield f"{jobs} times theta's size", count * (JOB_BYTES + FLOAT * size)
    if (entry := STRATEGIES.get(config.strategy)) and entry.need:
        yield entry.need(settings[entry.settings], config.population, size)
