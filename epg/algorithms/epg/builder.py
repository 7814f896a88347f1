"""Puts EPG's driver together from a run's settings, and says what the run would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pkgutil import resolve_name
from typing import cast

import numpy as np

from epg.algorithms.epg.devices import vmap_width
from epg.algorithms.epg.driver import EpgDriver
from epg.algorithms.epg.jobs import run_lifetimes
from epg.algorithms.epg.mixture import Families, MixtureSettings
from epg.algorithms.epg.registry import LOSSES
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec, PpoShareSettings
from epg.algorithms.epg.state_size import refuse_large_states
from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, search_needs
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics, Sizes, StepBytes
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError, blame
from epg.core.memory import DOUBLE
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learners.critic.spec import CriticSettings
from epg.learners.custom import CustomSpec
from epg.learners.loss import LossSpec, SizedLoss
from epg.learners.theta import INITIAL_THETA
from epg.parallel.executor import Executor, Pending
from epg.parallel.settings import ParallelSettings
from epg.rl.settings import PpoSettings
from epg.strategies.protocol import State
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


@dataclass(frozen=True)
class WithInitialTheta:
    """The `Driver` that keeps the theta which `driver` starts from, as test mode's control."""

    driver: Driver

    def init(self) -> State:
        return self.driver.init()

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        stepped, steps, metrics = self.driver.step(state, epoch, progress)
        if epoch == 0:  # with what that epoch measured, such as a survey
            state = {INITIAL_THETA: self.driver.export(stepped | state).theta}
        return stepped | self._kept(state), steps, metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.driver.evaluate(state, tasks)

    def export(self, state: State) -> Export:
        return self.driver.export(state)._replace(arrays=self._kept(state))

    def _kept(self, state: State) -> State:
        """A stored checkpoint may lack it."""
        return {key: state[key] for key in state.keys() & {INITIAL_THETA}}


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
    vmap = vmap_width(executor, families.specs, settings[ParallelSettings].vmap)
    driver: Driver = EpgDriver(
        executor, evolution, families, settings[PpoShareSettings], shapes, theta, vmap=vmap
    )
    if (entry := LOSSES.get(spec.lifetime.loss)) and entry.wrapper:
        driver = resolve_name(entry.wrapper)(driver, settings)
    return WithInitialTheta(driver)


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
