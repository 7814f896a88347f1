"""One lifetime on one core: against PPO, its physics and a Python env's steps, and made longer."""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np

import epg
from benchmarks.speed.floor import Recording
from benchmarks.speed.measuring import GUIDED_HOPPER, Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.lifetime import learn_task, run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import open_task
from epg.runs.config.layers import resolve
from epg.runs.thetas import shipped
from epg.tasks.families import hopper

LIFETIMES = 30
ONE_PASS = {"lifetime.passes": 1}


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield from _against_ppo()
        yield from _portable_updates()
        yield from _over_the_floor()
        yield from _python_env()
        yield from _ten_times_longer()
        yield from _ten_times_wider()


def first_theta(spec: LifetimeSpec, seed: int = 0) -> np.ndarray:
    return spec.layout(open_task(spec.task, 0)[1].shapes).draw(np.random.default_rng(seed))


def with_an_evolved_teacher(spec: LifetimeSpec) -> np.ndarray:
    """A first theta for `guided` on DirHopper, on either base."""
    source, shapes = epg.load(GUIDED_HOPPER), hopper.DIR_HOPPER.shapes
    theirs = deployed_spec(resolve([source.meta["settings"]])).layout(shapes)
    theta, ours = first_theta(spec), spec.layout(shapes)
    theta[ours.survey], theta[ours.teacher] = (
        source.theta[theirs.survey],
        source.theta[theirs.teacher],
    )
    if spec.critic:
        theta[ours.base] = epg.load("portable").theta
    return theta


def _against_ppo() -> Iterator[Figure]:
    """Half of the `guided` lifetimes have a first epoch's teacher, and half an evolved one."""
    spec = default_plan("DirHopper", loss="guided")
    evolved = with_an_evolved_teacher(spec)
    ppo, rng = shipped.tuning_for(spec).applied_to(spec), np.random.default_rng(0)
    young = evolved.copy()
    controllers = spec.loss.unpack(young, hopper.DIR_HOPPER.shapes).controllers
    controllers[:] = rng.normal(0, 0.1, controllers.shape)
    ratios = [
        seconds_of(run_lifetime, LifetimeJob(spec, seed), evolved if seed % 2 else young)
        / seconds_of(run_lifetime, LifetimeJob(ppo, seed), NO_THETA)
        for seed in range(1 + LIFETIMES)
    ]
    yield Figure("A guided DirHopper lifetime over tuned PPO's", ratios[1:], most=1.5)


def _portable_updates() -> Iterator[Figure]:
    """The longest of the usual lifetimes, the widest observation, and an ordinary body."""
    portable = epg.load("portable")
    rounds = {"critic.rounds": portable.meta["settings"]["critic"]["rounds"]}
    for env in ("GoalAnt", "Ant-v5", "HalfCheetah-v5"):
        spec = default_plan(env, rounds, loss="critic", integrator="implicitfast")
        seconds = [
            run_lifetime(LifetimeJob(spec, seed), portable.theta).update_s for seed in range(4)
        ]
        yield Figure(f"A lifetime of portable beyond its physics; {env}", seconds[1:], " s", most=2)


def _over_the_floor() -> Iterator[Figure]:
    credit = partial(default_plan, "DirHopper", ONE_PASS, loss="credit")
    cases = {
        "credit, model's integrator": (credit(integrator="model"), 1.3),
        "paper, model's integrator": (default_plan("DirHopper", loss="paper"), 1.8),
        "credit, implicitfast": (credit(integrator="implicitfast"), 2.0),
    }
    rows = {name: [] for name in cases}
    for seed in range(1 + LIFETIMES):
        for name, (spec, _) in cases.items():
            job, theta = LifetimeJob(spec, seed), first_theta(spec, seed)
            task, loop = open_task(spec.task, seed)
            recording = Recording(loop, hopper.DIR_HOPPER, hopper.FRAME_SKIP)
            with closing(recording):
                recorded = learn_task(recording, task, job, theta)
            started = perf_counter()
            outcome = run_lifetime(job, theta)
            seconds = perf_counter() - started
            if outcome.score != recorded.score:
                sys.exit("The recorded lifetime is not the one that was timed.")
            rows[name].append([seconds, recording.floor_seconds(), outcome.update_s])
    for name, (_, most) in cases.items():
        whole, floor, updates = 1e3 * np.transpose(rows[name][1:])  # the first may compile
        yield Figure(f"DirHopper lifetime over its floor; {name}", whole / floor, most=most)
        parts = {"floor": floor, "updates": updates, "the rest": whole - floor - updates}
        yield from (Figure(f"  {part}", values, " ms") for part, values in parts.items())


class _Timed(gymnasium.Wrapper):
    """Adds up the time that the environment itself takes."""

    steps_s = resets_s = 0.0

    def step(self, action: np.ndarray) -> Any:
        started = perf_counter()
        result = self.env.step(action)
        self.steps_s += perf_counter() - started
        return result

    def reset(self, **keywords: Any) -> Any:
        started = perf_counter()
        result = self.env.reset(**keywords)
        self.resets_s += perf_counter() - started
        return result


def _python_env() -> Iterator[Figure]:
    """Updates count as our cost, and so does the timer."""
    spec, rows = default_plan("Hopper-v5", ONE_PASS, loss="credit"), []
    theta = first_theta(spec)
    for seed in range(1 + LIFETIMES // 3):
        env = _Timed(gymnasium.make("Hopper-v5", disable_env_checker=True))
        outcome = learn_task(PythonLoop(env), {}, LifetimeJob(spec, seed), theta)
        acting = outcome.physics_s - env.steps_s - env.resets_s
        rows.append(np.array([env.steps_s, acting, outcome.update_s]) / outcome.steps)
    step, acting, updates = 1e6 * np.transpose(rows[1:])
    yield Figure("Our cost a step, of Hopper-v5's", 100 * (acting + updates) / step, "%", most=25)
    parts = {"Hopper-v5's step": step, "acting": acting, "updates": updates}
    yield from (Figure(f"  {part}", values, " µs") for part, values in parts.items())


def _ten_times_longer() -> Iterator[Figure]:
    """PointGoal's steps cost next to nothing, so they hide no growth of ours."""
    for loss in ("guided", "paper"):
        short, long = (default_plan("PointGoal", loss=loss, updates=n) for n in (128, 1280))
        theta, ratios = first_theta(short), []
        run_lifetime(LifetimeJob(short, 0), theta)
        for seed in range(7):
            before = sum(
                seconds_of(run_lifetime, LifetimeJob(short, seed), theta) for _ in range(5)
            )
            between = seconds_of(run_lifetime, LifetimeJob(long, seed), theta)
            after = sum(seconds_of(run_lifetime, LifetimeJob(short, seed), theta) for _ in range(5))
            ratios.append(10 * between / (before + after))
        yield Figure(f"Time for ten times the lifetime; {loss}", ratios, most=11)


class Wide(gymnasium.Env):
    """Its steps cost next to nothing, whatever the size of its observation."""

    def __init__(self, size: int) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self._rows, self._step = (
            np.random.default_rng(0).standard_normal((101, size), np.float32),
            0,
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._step = 0
        return self._rows[0], {}

    def step(self, action: np.ndarray) -> Any:
        self._step += 1
        reward = float(action[0] * self._rows[self._step - 1, 0])
        return self._rows[self._step], reward, False, self._step == 100, {}


def _ten_times_wider() -> Iterator[Figure]:
    for loss in ("guided", "paper"):
        specs = [
            default_plan(f"{__name__}:Wide", {"task.kwargs.size": size}, loss=loss, updates=32)
            for size in (100, 1000)
        ]
        narrow, wide = np.transpose(
            [
                [seconds_of(run_lifetime, LifetimeJob(x, seed), first_theta(x)) for x in specs]
                for seed in range(6)
            ][1:]
        )
        yield Figure(f"Time for ten times the observation; {loss}", wide / narrow, most=11)
