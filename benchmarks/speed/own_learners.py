"""What a user's learner costs: in a lifetime against `jax.jit`, and through `load_loss`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any
from unittest.mock import patch

import gymnasium
import jax
import numpy as np

import epg
from benchmarks.speed.lifetimes import first_theta, with_an_evolved_teacher
from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.jit.translator.machine import Program
from epg.learners.protocol import Step, Steps
from epg.rollout import compiled_loop
from epg.tasks.environments import open_env
from epg.tasks.spaces import FlatSpaces

EXAMPLES = {
    "examples.lpg:Lpg": "GridGoal",
    "examples.recurrent:Recurrent": "examples.recurrent:RepeatFirst",
}
REPEATS, EARLY, LATE = 7, 1000, 100_000


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield _pythons_share()
        for loss, env in EXAMPLES.items():
            yield from _against_jit(loss, env)
        yield from _late_against_early()


def _pythons_share() -> Figure:
    """All but the calls of machine code: the rollouts, `init`, `update` and `report`."""
    spec, inside = default_plan("DirHopper", loss="guided"), [0.0]

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = perf_counter()
            answer = function(*arguments)
            inside[0] += perf_counter() - started
            return answer

        return call

    theta, bound_to, shares = with_an_evolved_teacher(spec), Program.bound_to, []
    rolls = {name: timed(getattr(compiled_loop, name)) for name in ("_roll_actor", "_roll_learner")}
    with (
        patch.multiple(compiled_loop, **rolls),
        patch.object(Program, "bound_to", lambda *given: timed(bound_to(*given))),
    ):
        for seed in range(1 + 2 * REPEATS):
            inside[0] = 0.0
            seconds = seconds_of(run_lifetime, LifetimeJob(spec, seed), theta)
            shares.append(100 * (1 - inside[0] / seconds))
    return Figure("Python's share of a guided DirHopper lifetime", shares[1:], "%", most=5)


def _against_jit(loss: str, env: str) -> Iterator[Figure]:
    """Both sides step the same Python environment."""
    spec = default_plan(env, {"task.compiled": False} if ":" not in env else {}, loss=loss)
    theta, job = first_theta(spec), LifetimeJob(spec, 0)
    under_jit = _lifetime_under_jit(spec, theta)
    rows = []
    for _ in range(1 + REPEATS):
        started = perf_counter()
        updates_s = run_lifetime(job, theta).update_s
        ours, started = perf_counter() - started, perf_counter()
        their_updates_s = under_jit()
        rows.append([(perf_counter() - started) / ours, their_updates_s / updates_s])
    whole, updates = np.transpose(rows[1:])  # the first compiles
    yield Figure(f"{loss}: a lifetime's time under jax.jit over ours", whole, least=2)
    yield Figure("  its updates alone", updates)


def _lifetime_under_jit(spec: LifetimeSpec, vector: np.ndarray) -> Callable[[], float]:
    """Each call returns the updates' time. The state is donated, and keys are split within."""
    with closing(open_env(spec.task, 0)[1]) as env:
        spaces = FlatSpaces(env.observation_space, env.action_space)
    checked = spec.source(spaces.shapes, spaces.bounded).build()
    learner, theta = checked.learner, checked.theta_of(vector)

    @partial(jax.jit, donate_argnums=(0, 1))
    def act(state: Any, key: Any, seen: Any, reward: Any, first: Any) -> Any:
        key, own = jax.random.split(key)
        step = Step(seen, reward, first, False, np.ones(sum(spaces.shapes.choices), bool))
        return key, *learner.act(theta, state, step, own)

    update = jax.jit(partial(learner.update, theta), donate_argnums=0)
    init = jax.jit(partial(learner.init, theta))

    def lifetime() -> float:
        state, key, updates_s = init(jax.random.key(0)), jax.random.key(1), 0.0
        with closing(open_env(spec.task, 0)[1]) as env:
            seen, reward, ended = np.float32(spaces.flatten(env.reset(seed=0)[0])), 0.0, True
            for _ in range(spec.lifetime.updates):
                rows = []
                for _ in range(spec.lifetime.steps):
                    key, state, action = act(state, key, seen, 0.0 if ended else reward, ended)
                    after, reward, *ends, _ = env.step(spaces.decode(action := np.array(action)))
                    after, ended = np.float32(spaces.flatten(after)), any(ends)
                    rows.append((seen, action, np.float32(reward), after, *ends))
                    seen = np.float32(spaces.flatten(env.reset()[0])) if ended else after
                steps, started = Steps(*map(np.array, zip(*rows, strict=True))), perf_counter()
                state = jax.block_until_ready(update(state, steps, key))
                updates_s += perf_counter() - started
        return updates_s

    return lifetime


def _late_against_early() -> Iterator[Figure]:
    """Each learner is at the end of its lifetime, with a full history of HalfCheetah's size."""
    seen, action = (gymnasium.spaces.Box(-1, 1, (width,)) for width in (17, 6))
    rng, loss = np.random.default_rng(0), epg.load_loss("portable")

    def batch(count: int) -> list[np.ndarray]:
        shapes = [(count, 17), (count, 6), (count,), (count, 17)]
        return [*(rng.standard_normal(x, np.float32) for x in shapes), *np.zeros((2, count), bool)]

    def timer(steps: int) -> Callable[[], tuple[float, float]]:
        learner, new = loss.learner(seen, action, steps), batch(64)
        state = learner.init(jax.random.key(0))
        filling = loss.learner(seen, action, steps, rounds=1)
        for _ in range(steps // EARLY):
            state = filling.update(state, *batch(EARLY))

        def seconds() -> tuple[float, float]:
            acting = seconds_of(lambda: [np.array(learner.act(state, x)[1]) for x in new[0]])
            return acting, seconds_of(lambda: jax.block_until_ready(learner.update(state, *new)))

        return seconds

    timers = timer(EARLY), timer(LATE)
    early, late = np.array([[each() for each in timers] for _ in range(1 + 3 * REPEATS)])[
        1:
    ].swapaxes(0, 1)
    yield Figure(f"load_loss: act at step {LATE:,}", 1e3 * late[:, 0] / 64, " ms")
    yield Figure(f"  over that at step {EARLY:,}", late[:, 0] / early[:, 0], most=1.1)
    yield Figure("  the same with its share of an update", late.sum(1) / early.sum(1), most=1.1)
