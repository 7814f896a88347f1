"""The PPO that a theta is compared with: the same lifetime, tuned on tasks of its own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import TUNING_TASKS, Search
from epg.parallel.executor import Executor
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

LEARNING_RATES = (3e-4, 1e-3, 3e-3, 1e-2)
# The first round's step sizes, by passes and discount. Many passes may pay only with a low
# discount, whose advantages are less noisy, so no change of a single setting would lead there.
STARTS = {
    (1, 0.99): (3e-3, 3e-2),
    (4, 0.99): LEARNING_RATES,
    (10, 0.8): (1e-3, 1e-2),
    (20, 0.5): (1e-3, 3e-3),
}
# Then one setting at a time, in this order. A negative entropy weight narrows the policy, which
# pays when it is scored with sampled actions.
REFINEMENTS: dict[str, Sequence[Any]] = {
    "gamma": (0.99, 0.95, 0.8),
    "entropy_weight": (0.0, 0.01, -0.1),
    "scale_rewards": (True, False),
    "unit_free": (True, False),
    "passes": (1, 4, 10),
    "learning_rate": LEARNING_RATES,
}
# Last, a setting that won at the end of its range is tried one step further.
BEYOND: dict[str, dict[Any, Any]] = {
    "gamma": {0.8: 0.5},
    "entropy_weight": {-0.1: -0.3},
    "passes": {10: 20},
    "learning_rate": {3e-4: 1e-4},
}
# Then the same steps are spent on fewer and larger batches, which bear more passes.
POOLINGS, POOLED_PASSES, LEAST_UPDATES = (2, 3, 4, 6, 8), 10, 8


class Tuning(NamedTuple):
    """The settings that are searched."""

    learning_rate: float = 3e-3
    passes: int = 1
    scale_rewards: bool = True
    entropy_weight: float = 0.0
    gamma: float = 0.99
    pooled: int = 1  # how many of the lifetime's batches make one of PPO's
    unit_free: bool = True

    def applied_to(self, spec: LifetimeSpec) -> LifetimeSpec:
        """Plain PPO, with the networks and steps of `spec`."""
        lifetime = replace(
            spec.lifetime,
            loss=LifetimeSettings.loss,
            loss_kwargs=LifetimeSettings.loss_kwargs,
            updates=spec.lifetime.updates // self.pooled,
            steps=spec.lifetime.steps * self.pooled,
            pooled=1,
            gpi=False,
            evolve_rate=False,
            learning_rate=self.learning_rate,
            passes=self.passes,
            scale_rewards=self.scale_rewards,
            unit_free=self.unit_free,
        )
        ppo = replace(spec.ppo, entropy_weight=self.entropy_weight, gamma=self.gamma)
        return LifetimeSpec(spec.task, lifetime, ppo, loss=None, ppo_share=1.0)

    def describe(self) -> str:
        return (
            f"step size {self.learning_rate:g}, passes {self.passes}, "
            f"entropy weight {self.entropy_weight:g}, discount {self.gamma:g}, "
            f"{'scaled' if self.scale_rewards else 'raw'} rewards"
            + ("" if self.unit_free else ", a floor on the observations' variance")
        )


def spec_of_about(steps: int, task: TaskSettings) -> LifetimeSpec:
    """Untuned PPO in the shortest lifetime that has at least these steps."""
    lifetime = LifetimeSettings(updates=-(-steps // LifetimeSettings.steps))
    return Tuning().applied_to(
        LifetimeSpec(task, lifetime, PpoSettings(), loss=None, ppo_share=1.0)
    )


def tune(
    executor: Executor,
    spec: LifetimeSpec,
    seed: int,
    tasks: int = TUNING_TASKS,
    known: Sequence[Tuning] = (),
) -> Tuning:
    """Choose a start, refine each setting in turn, try larger batches, and hold a final.

    The `known` tunings start too: in a short lifetime the first round may be mostly noise.
    """
    search = Search[Tuning](executor, spec, seed, tasks)
    grid = [
        Tuning(x, passes, gamma=gamma) for (passes, gamma), rates in STARTS.items() for x in rates
    ]
    known = [tuning._replace(pooled=1) for tuning in known]  # their lifetimes were of other lengths
    best = search.refine(search.best_of([*grid, *known]), REFINEMENTS, BEYOND)
    return search.final(_with_pooling(search, best))


def _with_pooling(search: Search[Tuning], best: Tuning) -> Tuning:
    """The two largest batches that fit are tried. If one wins, the rest is refined for it."""
    updates = search.spec.lifetime.updates
    fitting = [n for n in POOLINGS if updates % n == 0 and updates // n >= LEAST_UPDATES]
    choices = product(fitting[-2:], (best.passes, POOLED_PASSES))
    best = search.best_of([best, *(best._replace(pooled=n, passes=k) for n, k in choices)])
    return search.refine(best, REFINEMENTS, BEYOND) if best.pooled > 1 else best
