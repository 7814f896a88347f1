"""Puts EPG's driver together from a run's settings, and says what the run would take."""

from collections.abc import Sequence
from itertools import chain
from pkgutil import resolve_name
from typing import cast

import numpy as np

from epg.algorithms.epg.devices import vmap_width
from epg.algorithms.epg.driver import EpgDriver
from epg.algorithms.epg.jobs import refuse_large_states, run_lifetimes
from epg.algorithms.epg.mixture import Families, MixtureSettings
from epg.algorithms.epg.search import Search
from epg.algorithms.epg.spec import (
    LOSSES,
    LifetimeJob,
    LifetimeSettings,
    LifetimeSpec,
    PpoShareSettings,
)
from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, search_needs
from epg.algorithms.protocol import Driver, Export, Sizes, StepBytes
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame
from epg.core.memory import DOUBLE
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learners.critic.spec import CriticSettings
from epg.learners.loss import LossSpec, SizedLoss
from epg.learners.source import CustomSpec
from epg.parallel.batch import ParallelSettings
from epg.parallel.executor import Executor
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

SECTIONS = (EvolutionSettings, LifetimeSettings, MixtureSettings, PpoShareSettings, PpoSettings)


def sections_of(loss: str) -> tuple[type[Section], ...]:
    """The sections that only this loss reads."""
    return () if is_custom(loss) else (LOSSES[loss].settings, *LOSSES[loss].more_sections)


def deployed_spec(settings: Settings) -> LifetimeSpec:
    """The lifetime that a theta is tested and used in: the one that its evolution ends with."""
    lifetime = settings[LifetimeSettings]
    loss, share = _loss_spec_of(settings), settings[PpoShareSettings].end
    critic = settings.get(CriticSettings)
    return LifetimeSpec(
        settings[TaskSettings], lifetime, settings[PpoSettings], loss, share, critic
    )


def _loss_spec_of(settings: Settings) -> LossSpec | None:
    config = settings[LifetimeSettings]
    if is_custom(config.loss):
        return CustomSpec(config.loss, config.loss_kwargs)
    if config.loss == "critic":
        return None
    return cast(LossSpec, settings[LOSSES[config.loss].settings])


def draw_theta(spec: LifetimeSpec, shapes: Shapes, seed: int) -> np.ndarray:
    """What a run with this seed starts from, unless it is given a theta."""
    rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
    return spec.layout(shapes).draw(rng).astype(np.float32)


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved theta to begin from."""
    spec, evolution = deployed_spec(settings), Evolution.of(settings, seed, executor)
    theta = start.theta if start else draw_theta(spec, shapes, seed)
    families = Families(settings[MixtureSettings].specs(spec))
    if len(families.specs) > 1 and not spec.lifetime.is_portable:
        raise UsageError(
            "several families need a theta that fits them all. Use --loss critic, or "
            "--loss credit without lifetime.gpi, or give --env one family."
        )
    if is_custom(spec.lifetime.loss):
        _try_out(executor, families.specs, theta)
    elif spec.lifetime.envs > 1:  # which an environment may refuse
        run_lifetimes(
            executor, [LifetimeJob(each, 0, stops_after=0) for each in families.specs], theta
        )
    entry = LOSSES.get(spec.lifetime.loss)
    kind = resolve_name(entry.search) if entry and entry.search else Search
    search = kind(executor, evolution, families, shapes, theta, settings)
    vmap = vmap_width(executor, families.specs, settings[ParallelSettings].vmap)
    return EpgDriver(executor, search, settings[PpoShareSettings], vmap)


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    config = settings[LifetimeSettings].with_pooled_batches().in_one_env()
    net, sections = config.policy_net(shapes), (entry.settings for entry in LOSSES.values())
    losses = [cast(SizedLoss, settings[each]) for each in sections if each in settings]
    theta = net.size * config.gpi + sum(loss.least_size(shapes) for loss in losses)
    step, minibatch = StepBytes.of(net, shapes), config.steps // config.minibatches
    of_a_lifetime = [
        ("lifetime.steps times lifetime.hidden", config.steps * (step.stored + step.forward)),
        ("lifetime.minibatch times lifetime.hidden", minibatch * step.backward),
        ("lifetime.passes times lifetime.steps", 2 * DOUBLE * config.passes * config.steps),
        *(need for loss in losses for need in loss.needs(shapes, config.steps, config.updates)),
    ]
    needs = chain(search_needs(settings, theta, scatters=True), of_a_lifetime)
    return Sizes(net, "lifetime.hidden", theta, needs, curve_length=config.updates)


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return settings[EvolutionSettings].population * settings[EvolutionSettings].repeats, "lifetimes"


@blame("lifetime.loss")
def _try_out(executor: Executor, specs: Sequence[LifetimeSpec], theta: np.ndarray) -> None:
    """One update in each worker, so that a mistake in a user's code shows before the run starts."""
    if not theta.size:
        raise UsageError(f"initial_theta of {specs[0].lifetime.loss} gives no number to evolve.")
    refuse_large_states(executor, specs)
    jobs = [LifetimeJob(each, 0, stops_after=each.lifetime.batches_pooled) for each in specs]
    run_lifetimes(executor, jobs * sum(executor.workers), theta)
