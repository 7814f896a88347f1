"""Evolved Policy Gradients: evolution whose objective is the outcome of a lifetime."""

from dataclasses import replace

import numpy as np

from epg.algorithms.driver import Driver, Export
from epg.algorithms.evolution import Evolution, EvolutionSettings, strategy_of
from epg.algorithms.guidance import Guidance, RehearsalSettings
from epg.algorithms.mixture import Mixture
from epg.algorithms.objective import LifetimeObjective, PpoShareSettings
from epg.core.errors import UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learning.plan import LifetimeSettings, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.losses.ppo_settings import PpoSettings
from epg.losses.registry import LOSSES
from epg.parallel.executor import Executor
from epg.strategies.adam_es import EsSettings
from epg.tasks.settings import TaskSettings

SECTIONS = (EvolutionSettings, LifetimeSettings, PpoShareSettings, PpoSettings)


def sections_of(loss: str) -> tuple[type[Section], ...]:
    """The sections that only this loss reads."""
    own = LOSSES[loss].settings
    return (own, RehearsalSettings) if own is GuidedSettings else (own,)


def deployed_plan(settings: Settings) -> Plan:
    """The lifetime that a theta is tested and used in: the one that its evolution ends with."""
    lifetime = settings[LifetimeSettings]
    loss = settings[LOSSES[lifetime.loss].settings]
    share = settings[PpoShareSettings].end
    return Plan(settings[TaskSettings], lifetime, settings[PpoSettings], loss, share)


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved theta to begin from."""
    own, plan = settings[EvolutionSettings], deployed_plan(settings)
    strategy = strategy_of(settings, seed)
    rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
    theta = start.theta if start else plan.initial_theta(shapes, rng).astype(np.float32)
    objective = LifetimeObjective(executor, plan, settings[PpoShareSettings], shapes, theta)
    evolution = Evolution(objective, strategy, own, seed, executor.defer)
    if len(families := plan.task.families()) > 1:
        if not plan.lifetime.is_portable:
            raise UsageError(
                "several families need a theta that fits them all. Use --loss credit, without "
                "lifetime.gpi, or give --env one family."
            )
        return Mixture(
            evolution, [replace(objective, plan=replace(plan, task=f)) for f in families]
        )
    if isinstance(plan.loss, GuidedSettings):
        rehearsal, places = settings[RehearsalSettings], plan.loss.places(shapes)
        has_survey = plan.loss.has_survey(theta, shapes)
        es = settings[EsSettings] if own.strategy == "es" else EsSettings()
        return Guidance(evolution, objective, es, rehearsal, places, has_survey)
    return evolution
