"""Evolved Policy Gradients: evolution whose objective is the outcome of a lifetime."""

from dataclasses import replace
from typing import cast

import numpy as np

from epg.algorithms.driver import Driver, Export
from epg.algorithms.evolution import Evolution, EvolutionSettings, strategy_of
from epg.algorithms.guidance import Guidance, RehearsalSettings
from epg.algorithms.lifetimes import live_all
from epg.algorithms.mixture import Mixture
from epg.algorithms.objective import LifetimeObjective, PpoShareSettings
from epg.core.errors import UsageError
from epg.core.own_code import is_own
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learning.plan import Life, LifetimeSettings, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.losses.own_recipe import OwnRecipe
from epg.losses.ppo_settings import PpoSettings
from epg.losses.protocol import LossRecipe
from epg.losses.registry import LOSSES
from epg.parallel.executor import Executor
from epg.strategies.adam_es import EsSettings
from epg.tasks.settings import TaskSettings

SECTIONS = (EvolutionSettings, LifetimeSettings, PpoShareSettings, PpoSettings)


def sections_of(loss: str) -> tuple[type[Section], ...]:
    """The sections that only this loss reads."""
    if is_own(loss):
        return ()
    own = LOSSES[loss].settings
    return (own, RehearsalSettings) if own is GuidedSettings else (own,)


def deployed_plan(settings: Settings) -> Plan:
    """The lifetime that a theta is tested and used in: the one that its evolution ends with."""
    lifetime = settings[LifetimeSettings]
    loss, share = _recipe_of(settings), settings[PpoShareSettings].end
    return Plan(settings[TaskSettings], lifetime, settings[PpoSettings], loss, share)


def _recipe_of(settings: Settings) -> LossRecipe:
    own = settings[LifetimeSettings]
    if is_own(own.loss):
        return OwnRecipe(own.loss, own.loss_kwargs)
    return cast(LossRecipe, settings[LOSSES[own.loss].settings])


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved theta to begin from."""
    own, plan = settings[EvolutionSettings], deployed_plan(settings)
    strategy = strategy_of(settings, seed)
    rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
    theta = start.theta if start else plan.initial_theta(shapes, rng).astype(np.float32)
    if isinstance(plan.loss, OwnRecipe):
        _try_out(executor, plan, theta)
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


def _try_out(executor: Executor, plan: Plan, theta: np.ndarray) -> None:
    """One update in each worker, so that a mistake in a user's loss shows before the run starts."""
    short = replace(plan, lifetime=replace(plan.lifetime, updates=1, final_episodes=1))
    lives = [Life(replace(short, task=task), seed=0) for task in plan.task.families()]
    live_all(executor, lives * sum(executor.workers), theta)
