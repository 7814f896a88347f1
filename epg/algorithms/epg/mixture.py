"""The families that a loss is evolved on. The returns of several are made comparable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from epg.algorithms.epg.jobs import Summary, start_test
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.algorithms.evolution.driver import Evolution, Scored
from epg.algorithms.protocol import Evaluation, Metrics
from epg.core.errors import UsageError
from epg.core.info_metrics import training_columns
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, setting
from epg.core.statistics import pessimistic_mean
from epg.parallel.executor import Executor, Pending
from epg.strategies.protocol import State

YARDSTICK = "yardstick"  # in a state
LEAST_YARDSTICK_TASKS = 2


@dataclass(frozen=True)
class MixtureSettings(Section):
    NAME: ClassVar[str] = "mixture"

    updates: tuple[int, ...] = setting((), least=1, most=1_000_000)
    """With several families, `lifetime.updates` for each, in their order."""

    def specs(self, spec: LifetimeSpec) -> list[LifetimeSpec]:
        """One for each family."""
        families = spec.task.families()
        if self.updates and (len(families) == 1 or len(self.updates) != len(families)):
            raise UsageError(
                f"mixture.updates gives a lifetime's length for each of several families. It has "
                f"{len(self.updates)}, and task.env names {len(families)}.",
                "mixture.updates",
            )
        if self.updates:
            spec.lifetime.refuse_changes(["updates"], "beside mixture.updates")
        lengths = self.updates or [spec.lifetime.updates] * len(families)
        return [
            replace(spec, task=task, lifetime=replace(spec.lifetime, updates=updates))
            for task, updates in zip(families, lengths, strict=True)
        ]


@dataclass(frozen=True)
class Families:
    """The lifetimes of a run, one for each of its families.

    Of several, a score is (return - mean) / std, by its family's row of the yardstick [F, 2].
    """

    specs: Sequence[LifetimeSpec]

    def measure_once(
        self, executor: Executor, evolution: Evolution, state: State
    ) -> tuple[State, int]:
        """Return the state's entry for the yardstick, if it needs one, and the steps taken."""
        if len(self.specs) == 1 or YARDSTICK in state:
            return {key: state[key] for key in state.keys() & {YARDSTICK}}, 0
        theta = evolution.strategy.estimate(state)
        count = max(LEAST_YARDSTICK_TASKS, evolution.strategy.population // len(self.specs))
        seeds = [job_seed(evolution.seed, Purpose.SURVEY, index=i) for i in range(count)]
        started = [start_test(executor, spec, theta, seeds) for spec in self.specs]
        tests = [test() for test in started]
        finite = [test.scores[np.isfinite(test.scores)] for test in tests]
        yardstick = [(x.mean(), x.std() or 1.0) if len(x) else (0.0, 1.0) for x in finite]
        return {YARDSTICK: np.array(yardstick)}, sum(test.steps for test in tests)

    def jobs(self, seeds: Sequence[int], ppo_share: float) -> list[LifetimeJob]:
        specs = [replace(spec, ppo_share=ppo_share) for spec in self.specs]
        pairs = zip(self._indices(seeds), seeds, strict=True)
        return [LifetimeJob(specs[index], seed) for index, seed in pairs]

    def normalise(self, raw: Scored, seeds: Sequence[int], state: State) -> Scored:
        if len(self.specs) == 1:
            return raw
        family = np.array(self._indices(seeds))
        mean, std = state[YARDSTICK][family].T
        returns = {
            f"return_{spec.task.env}": pessimistic_mean(raw.scores[family == index])
            for index, spec in enumerate(self.specs)
        }
        return Scored((raw.scores - mean) / std, raw.steps, list(family), raw.metrics | returns)

    def start_test(
        self, executor: Executor, theta: np.ndarray, seeds: Sequence[int], state: State
    ) -> Pending[Evaluation]:
        """Every family is tested with every seed."""
        tests = [
            start_test(executor, spec, theta, seeds, self._suffix(spec)) for spec in self.specs
        ]

        def in_common_units() -> Evaluation:
            scores, steps, curves, columns, *_ = zip(*(test() for test in tests), strict=True)
            mean, std = state[YARDSTICK].T[..., None]
            longest = max(map(len, curves))  # a shorter lifetime's curve is stretched
            stretched = [each[np.arange(longest) * len(each) // longest] for each in curves]
            curve = ((stretched - mean) / std).mean(0)
            joined = {name: value for each in columns for name, value in each.items()}
            return Evaluation(((scores - mean) / std).ravel(), sum(steps), curve, joined)

        return tests[0] if len(tests) == 1 else in_common_units

    def info_columns(self, lifetimes: Sequence[Summary], seeds: Sequence[int]) -> Metrics:
        columns: Metrics = {}
        pairs = list(zip(self._indices(seeds), lifetimes, strict=True))
        for index, spec in enumerate(self.specs):
            metrics = [lifetime.metrics for family, lifetime in pairs if family == index]
            columns |= training_columns(metrics, self._suffix(spec))
        return columns

    def _suffix(self, spec: LifetimeSpec) -> str:
        return f"_{spec.task.env}" if len(self.specs) > 1 else ""

    def _indices(self, seeds: Sequence[int]) -> list[int]:
        """Families take turns. Which goes first varies, as there may be few pairs."""
        if len(self.specs) == 1:
            return [0] * len(seeds)
        places = {seed: place for place, seed in enumerate(dict.fromkeys(seeds), seeds[0] >> 8)}
        return [places[seed] % len(self.specs) for seed in seeds]
