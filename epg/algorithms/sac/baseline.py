"""The SAC that a theta is compared with: the same lifetime, tuned on tasks of its own."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import TUNING_TASKS, Search
from epg.algorithms.sac.spec import SacSettings
from epg.core.errors import UsageError
from epg.learners.protocol import Spec
from epg.learners.source import LearnerSource
from epg.parallel.executor import Executor
from epg.rl.settings import PpoSettings

LEARNING_RATES, GAMMAS = (3e-4, 1e-3, 3e-3), (0.8, 0.95, 0.99)
REFINEMENTS: dict[str, Sequence[Any]] = {
    "hold": (1, 8),
    "warm_up": (0.0, 1 / 32, 1 / 8),
    "entropy": (-3.0, -1.0, 0.0),
    "updates_per_step": (0.5, 1.0, 2.0),
    "gamma": GAMMAS,
    "learning_rate": LEARNING_RATES,
    "samples": (False, True),
}
BEYOND: dict[str, dict[Any, Any]] = {
    "gamma": {0.8: 0.5},
    "warm_up": {1 / 8: 1 / 4},
    "entropy": {-3.0: -5.0},
    "learning_rate": {3e-4: 1e-4, 3e-3: 1e-2},
    "updates_per_step": {2.0: 4.0},
}


class Tuning(NamedTuple):
    """The settings that are searched."""

    learning_rate: float = 1e-3
    gamma: float = 0.99
    warm_up: float = 1 / 8  # the share of the lifetime in which actions are random
    updates_per_step: float = 0.5
    hold: int = 8  # steps for which a random action lasts, on average
    entropy: float = -1.0  # the target for each continuous action
    samples: bool = False  # the finished policy does; otherwise it takes its most likely action

    def applied_to(self, spec: LifetimeSpec) -> LifetimeSpec:
        """SAC, with the networks' sizes and the steps of `spec`."""
        kept = {
            x: getattr(spec.lifetime, x) for x in ("steps", "hidden", "final_episodes", "episodes")
        }
        lifetime = LifetimeSettings(updates=spec.lifetime.updates * spec.lifetime.envs, **kept)
        return LifetimeSpec(spec.task, lifetime, PpoSettings(), None, 0.0, baseline=self)

    def describe(self) -> str:
        return (
            f"step size {self.learning_rate:g}, discount {self.gamma:g}, warm-up "
            f"{self.warm_up:.0%} of the lifetime with actions held for {self.hold}, "
            f"{self.updates_per_step:g} gradient steps a step, entropy target {self.entropy:g}, "
            f"{'sampled' if self.samples else 'most likely'} final actions"
        )

    def source(self, spec: Spec, hidden: tuple[int, ...]) -> LearnerSource:
        if spec.unbounded:
            raise UsageError(
                "SAC needs bounded actions. Give their Box a low and a high, or use --against ppo."
            )
        rounds = math.ceil(self.updates_per_step * spec.steps_per_update)
        # A choice's target moves with it, from a tenth of its highest entropy at -3 to 0.8 at 0.
        share = SacSettings.choice_entropy * 2 ** (self.entropy + 1)
        target = SacSettings(entropy=self.entropy, choice_entropy=share).target_entropy(spec)
        warm_up = self.warm_up * spec.steps
        numbers = (self.learning_rate, self.gamma, target, warm_up, self.hold, self.samples)
        return LearnerSource(
            "epg.algorithms.sac.lifetime:SacLearner", spec, (hidden, rounds), numbers
        )


def tune(
    executor: Executor,
    spec: LifetimeSpec,
    seed: int,
    tasks: int = TUNING_TASKS,
    known: Sequence[Tuning] = (),
) -> Tuning:
    """Search step size and discount together, refine each setting in turn, and hold a final."""
    search = Search[Tuning](executor, spec, seed, tasks)
    grid = [Tuning(*pair) for pair in product(LEARNING_RATES, GAMMAS)]
    return search.final(search.refine(search.best_of([*grid, *known]), REFINEMENTS, BEYOND))
