"""How long a run of `epg` would take, from lifetimes that all the workers live at once."""

import math
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.algorithms.evolution.driver import EvolutionSettings
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.learners.guided.spec import RehearsalSettings, random_rollout_steps
from epg.learners.meta_critic.spec import CHUNK, MetaCriticSettings, Workload
from epg.parallel.executor import Executor
from epg.runs.config.settings import RunSettings
from epg.tasks.facts import Finding

MEASURED_S = 1.0  # a lifetime that would take much longer is cut short
UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


class Pace(NamedTuple):
    opening_s: float  # to build the environment for a job
    step_s: float
    update_s: float
    episode_length: float  # NaN if a lifetime failed
    longest_episode: float  # its limit, where it has one of its own


def estimate(executor: Executor, settings: Settings, shapes: Shapes) -> list[Finding]:
    """A lifetime's time, and the run's."""
    spec, workers = deployed_spec(settings), sum(executor.workers)
    specs = [replace(spec, task=task) for task in spec.task.families()]
    executor.map(partial(_warm_up, shapes), specs)  # so that no compiler competes for the cores
    jobs = [(each, seed) for each in specs for seed in range(workers)]
    pace = Pace(*np.mean(executor.map(partial(_measure, shapes), jobs), 0))
    if math.isnan(pace.episode_length):
        advice = (
            "a lifetime met NaN or infinity, which random play did not. Such lifetimes rank last. "
            "Clip observations and rewards, or lower the step sizes."
        )
        return [Finding("A lifetime", "failed, so there is no estimate", advice)]
    epochs, seconds = run_length(settings, pace, workers)
    fact = f"about {in_words(seconds)} for {epochs:,} epochs, with workers {workers}"
    grown = pace._replace(episode_length=pace.longest_episode)
    if (longer := run_length(settings, grown, workers)[1]) > 1.2 * seconds:
        fact += f"; {in_words(longer)} if episodes grow to {grown.episode_length:,.0f} steps"
    step_s = pace.step_s or pace.update_s / spec.lifetime.batch
    lifetime = f"{_lifetime_s(spec, pace):.3g} s, at {1 / step_s:,.0f} steps a second"
    return [Finding("A lifetime", lifetime), Finding("Training", fact)]


def run_length(settings: Settings, pace: Pace, workers: int) -> tuple[int, float]:
    """The epochs, and their seconds."""
    run, config, spec = settings[RunSettings], settings[EvolutionSettings], deployed_spec(settings)
    jobs, lifetime = config.population * config.repeats, spec.lifetime
    learning_steps, lifetime_s = lifetime.updates * lifetime.batch, _lifetime_s(spec, pace)
    steps = jobs * (learning_steps + lifetime.final_episodes * pace.episode_length)
    epoch_s = math.ceil(jobs / workers) * lifetime_s
    if rehearsals := settings.get(RehearsalSettings):
        each = random_rollout_steps(learning_steps) + pace.episode_length
        steps += rehearsals.generations * config.population * each
        rounds = rehearsals.generations * math.ceil(config.population / workers)
        epoch_s += rounds * (pace.opening_s + each * pace.step_s)
    if meta := settings.get(MetaCriticSettings):
        work = Workload(config.population, learning_steps, meta.steps)
        each = max(pace.episode_length, CHUNK)
        searched = meta.evolve * meta.generations * work.episodes
        episodes = min(searched, work.most_steps_of_episodes / each) + 4 * work.episodes
        steps += episodes * each + work.trainers * work.trainer_steps
        # At the default rounds of both, a trainer's update takes about as long as a lifetime's.
        update_s = pace.update_s / lifetime.steps * meta.rounds / MetaCriticSettings.rounds
        trainer_s = work.trainer_steps * (pace.step_s + update_s)
        episodes_s = episodes * (pace.opening_s + each * pace.step_s)
        total_s = jobs * lifetime_s + episodes_s + work.trainers * trainer_s
        epoch_s = max(trainer_s, total_s / workers)
    epochs = min(filter(None, [run.epochs, math.ceil(run.total_steps / steps)]))
    tested = run.test_tasks * (2 + math.ceil(epochs / run.test_every))
    return epochs, epochs * epoch_s + tested / workers * lifetime_s


def in_words(seconds: float) -> str:
    unit, size = next((each for each in UNITS if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{max(2, round(seconds / size)):,} {unit}"


def _lifetime_s(spec: LifetimeSpec, pace: Pace) -> float:
    config = spec.lifetime
    steps = config.updates * config.batch + config.final_episodes * pace.episode_length
    return pace.opening_s + steps * pace.step_s + config.updates * pace.update_s


def _warm_up(shapes: Shapes, spec: LifetimeSpec) -> Pace:
    return _time_lifetime(shapes, spec, seed=0, updates=1)


def _measure(shapes: Shapes, job: tuple[LifetimeSpec, int]) -> Pace:
    from epg.tasks.environments import declared_episode_limit

    (spec, seed), config = job, job[0].lifetime
    first = _warm_up(shapes, spec)  # a lifetime that compiles whole has no time of a step
    affordable = 2 * MEASURED_S / (config.batch * first.step_s or first.update_s)
    updates, paces = int(min(config.updates, 1 + affordable)), list[Pace]()
    deadline = perf_counter() + MEASURED_S
    while not paces or perf_counter() < deadline:
        paces.append(_time_lifetime(shapes, spec, (seed << 16) + len(paces), updates))
    return Pace(*np.mean(paces, 0))._replace(longest_episode=declared_episode_limit(spec.task))


def _time_lifetime(shapes: Shapes, spec: LifetimeSpec, seed: int, updates: int) -> Pace:
    from epg.algorithms.epg.lifetime import run_lifetime

    spec = replace(spec, lifetime=replace(spec.lifetime, final_episodes=1))
    theta = spec.layout(shapes).draw(np.random.default_rng(0)).astype(np.float32)
    started = perf_counter()
    lived = run_lifetime(LifetimeJob(spec, seed, stops_after=updates), theta)
    opening_s = perf_counter() - started - lived.physics_s - lived.update_s
    step_s = lived.physics_s / max(lived.steps, 1)
    return Pace(opening_s, step_s, lived.update_s / updates, lived.episode_length, 0)
