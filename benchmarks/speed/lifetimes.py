"""One lifetime on one core: against its physics, against a Python env's steps, and made longer."""

import sys
from collections.abc import Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np

import epg
from benchmarks.speed.floor import Recording
from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.learning.lifetime import live, live_in
from epg.learning.plan import Life, Plan
from epg.sampling.python_loop import PythonLoop
from epg.sampling.sampler import open_task
from epg.tasks import hopper

LIFETIMES = 30


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield from _over_the_floor()
        yield from _python_env()
        yield from _ten_times_longer()


def first_theta(plan: Plan, seed: int = 0) -> np.ndarray:
    return plan.initial_theta(open_task(plan.task, 0)[1].shapes, np.random.default_rng(seed))


def _over_the_floor() -> Iterator[Figure]:
    """Half of the `guided` lifetimes have a first epoch's theta, and half the shipped one."""
    cases = {
        "guided, model's integrator": (default_plan("DirHopper", integrator="model"), 1.3),
        "paper, model's integrator": (default_plan("DirHopper", loss="paper"), 1.8),
        "guided, implicitfast": (default_plan("DirHopper", integrator="implicitfast"), 2.0),
    }
    shipped, rows = epg.load("DirHopper").theta, {name: [] for name in cases}
    for seed in range(1 + LIFETIMES):
        for name, (plan, _) in cases.items():
            is_evolved = seed % 2 and plan.lifetime.loss == "guided"
            life, theta = Life(plan, seed), shipped if is_evolved else first_theta(plan, seed)
            task, loop = open_task(plan.task, seed)
            recording = Recording(loop, hopper.DIR_HOPPER, hopper.FRAME_SKIP)
            with closing(recording):
                recorded = live_in(recording, task, life, theta)
            started = perf_counter()
            outcome = live(life, theta)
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
    """Updates count as our cost, and so does the timer. The defaults make 4 passes."""
    plan, rows = default_plan("Hopper-v5"), []
    theta = first_theta(plan)
    for seed in range(1 + LIFETIMES // 3):
        env = _Timed(gymnasium.make("Hopper-v5", disable_env_checker=True))
        outcome = live_in(PythonLoop(env), {}, Life(plan, seed), theta)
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
        live(Life(short, 0), theta)
        for seed in range(7):
            before = sum(seconds_of(live, Life(short, seed), theta) for _ in range(5))
            between = seconds_of(live, Life(long, seed), theta)
            after = sum(seconds_of(live, Life(short, seed), theta) for _ in range(5))
            ratios.append(10 * between / (before + after))
        yield Figure(f"Time for ten times the lifetime; {loss}", ratios, most=11)
