"""Evolved Policy Gradients: evolution whose objective is the outcome of a lifetime."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from epg.algorithms.driver import Driver, Evaluation, Metrics
from epg.algorithms.evolution import Evolution, EvolutionSettings
from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.core.schedules import linear
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings, setting
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.learning.plan import Life, LifetimeSettings, Plan
from epg.losses.ppo_settings import PpoSettings
from epg.losses.registry import LOSSES
from epg.parallel.executor import Executor
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class PpoShareSettings(Section):
    NAME: ClassVar[str] = "ppo_share"

    start: float = setting(1.0, least=0, most=1)
    end: float = setting(0.0, least=0, most=1)
    span: float = setting(0.125, least=0, most=1)


def deployed_plan(settings: Settings) -> Plan:
    """The lifetime that a theta is tested and used in: the one that its evolution ends with."""
    lifetime = settings[LifetimeSettings]
    loss = settings[LOSSES[lifetime.loss].settings]
    share = settings[PpoShareSettings].end
    return Plan(settings[TaskSettings], lifetime, settings[PpoSettings], loss, share)


@dataclass(frozen=True)
class LifetimeObjective:
    executor: Executor
    plan: Plan
    share: PpoShareSettings
    env_shapes: Shapes
    initial_theta: np.ndarray

    def start(self) -> np.ndarray:
        return self.initial_theta

    def score(
        self, vectors: np.ndarray, seeds: Sequence[int], progress: float
    ) -> tuple[np.ndarray, int, Metrics]:
        share = linear(self.share.start, self.share.end, self.share.span, progress)
        plan, started = replace(self.plan, ppo_share=share), perf_counter()
        outcomes = live_all(self.executor, [Life(plan, seed) for seed in seeds], vectors)
        worker_s = (perf_counter() - started) * sum(self.executor.workers)
        physics_s = sum(outcome.physics_s for outcome in outcomes)
        update_s = sum(outcome.update_s for outcome in outcomes)
        metrics = {
            "ppo_share": share,
            "kl": float(finite_mean([outcome.kl for outcome in outcomes])),
            "episode_length": float(finite_mean([outcome.episode_length for outcome in outcomes])),
            "physics_s": physics_s,
            "update_s": update_s,
            "wait_s": worker_s - physics_s - update_s,
        }
        return scores_of(outcomes), sum(outcome.steps for outcome in outcomes), metrics

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Evaluation:
        outcomes = live_all(self.executor, lives_for_test(self.plan, seeds), vector)
        curve = finite_mean(np.stack([outcome.curve for outcome in outcomes]))
        return Evaluation(scores_of(outcomes), sum(outcome.steps for outcome in outcomes), curve)

    def shapes(self) -> dict[str, Any]:
        return asdict(self.env_shapes)


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: np.ndarray | None
) -> Driver:
    """`start` is a saved theta to begin from."""
    evolution, plan = settings[EvolutionSettings], deployed_plan(settings)
    strategy = AdamEs(settings[EsSettings], evolution.population, seed)
    if start is None:
        rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
        start = plan.initial_theta(shapes, rng)
    objective = LifetimeObjective(executor, plan, settings[PpoShareSettings], shapes, start)
    return Evolution(objective, strategy, evolution.repeats, seed)
