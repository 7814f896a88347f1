"""An ES epoch of the `credit` loss: a real run of ours against evosax, gymnax and XLA.

Each side has one core, and the peer has the number of lifetimes under `vmap` that suits it best.
On the pendulum, the peer's update is our own JAX function, so both do the same arithmetic.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed import jax_peer
from benchmarks.speed.jobs import EPG, running
from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.shapes import Shapes
from epg.learners.protocol import Steps

ENV, SHAPES, POPULATION = "RandomPendulum", Shapes(3, 1), 32
SETTINGS = {"lifetime.learning_rate": 0.001, "lifetime.passes": 4, "lifetime.pooled": 1}
SETTINGS |= {"lifetime.scale_rewards": False, "lifetime.unit_free": False}
SETTINGS |= {"ppo.gamma": 0.9, "ppo.entropy_weight": 0.0, "run.test_tasks": 1}
ROUNDS = 5
EPISODE, MAX_TORQUE = 200, 2.0


def _lifetime(spec: LifetimeSpec, theta: jax.Array, key: jax.Array) -> jax.Array:
    """A fresh policy learns, and the mean return of its final episodes is returned."""
    own, (env, params) = spec.lifetime, gymnax.make("Pendulum-v1")
    source = spec.source(SHAPES)
    checked = source.build()
    learner, theta = checked.learner, checked.theta_of(jnp.append(theta, jnp.array(source.numbers)))

    def collect(state: Any, place: Any, key: jax.Array, steps: int) -> Any:
        policy = learner.policy(theta, state)

        def step(place: Any, drawn: Any) -> Any:
            (seen, inner), (key, noise) = place, drawn
            action = policy.output(seen) + policy.std * noise
            next_seen, inner, reward, over, cut, info = env.step(
                key, inner, MAX_TORQUE * action, params
            )
            return (next_seen, inner), Steps(
                seen, action, reward, info["final_observation"], over, cut
            )

        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(step, place, (keys[1:], jax.random.normal(keys[0], (steps, 1))))

    def learn(carry: Any, key: jax.Array) -> Any:
        (state, place), (for_steps, for_rows) = carry, jax.random.split(key)
        place, steps = collect(state, place, for_steps, own.steps)
        return (learner.update(theta, state, steps, for_rows), place), None

    keys = jax.random.split(key, own.updates + 4)
    carry = learner.init(theta, keys[3]), env.reset(keys[0], params)
    state = jax.lax.scan(learn, carry, keys[4:])[0][0]
    _, final = collect(state, env.reset(keys[1], params), keys[2], own.final_episodes * EPISODE)
    return final.reward.sum() / own.final_episodes


def _options(env: str, population: int, settings: dict[str, Any]) -> list[str]:
    options = [f"--env={env}", "--loss=credit", f"--population={population}", "--epochs=1000"]
    sets = [f"--set={key}={str(value).lower()}" for key, value in settings.items()]
    return [*EPG, *options, *sets, "--workers=1"]


def _race(
    title: str, command: list[str], population: int, peer: Callable[[int], Callable[[], float]]
) -> Generator[Figure, None, int]:
    """It returns the peer's best width."""
    peers = {width: peer(width) for width in (1, population // 4, population)}
    width = min(peers, key=lambda width: seconds_of(peers[width]))
    with running(command) as job:
        job.await_epoch()
        job.timed_epochs(1)
        rows = [[job.timed_epochs(1)[0], seconds_of(peers[width])] for _ in range(ROUNDS)]
    ours, theirs = np.transpose(rows)
    yield Figure(f"{title}: our lifetimes a second", population / ours)
    yield Figure(f"  over evosax's, with {width} under vmap", theirs / ours, least=2)
    yield Figure("  our mean return by then", [float(job.last_line.split("return")[1].split()[0])])
    yield Figure("  and the peer's", [peers[width]()])
    return width


def _starts(ours: list[str], theirs: list[str]) -> Iterator[Figure]:
    """From the command to the first epoch's end. Both keep their compiled code."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"XDG_CACHE_HOME": cache, "JAX_COMPILATION_CACHE_DIR": f"{cache}/peer"}
        variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for kind in ("an empty", "a warm"):
            started = perf_counter()
            with running(ours, variables) as job:
                job.await_epoch()
                seconds = perf_counter() - started
            run = partial(subprocess.run, check=True, capture_output=True)
            peers = seconds_of(partial(run, theirs, env=os.environ | variables))
            yield Figure(f"  to our first epoch's end, with {kind} cache", [seconds], " s")
            yield Figure("    the peer's time over that", [peers / seconds], least=1)


def measure() -> Iterator[Figure]:
    spec = default_plan(ENV, SETTINGS, loss="credit")
    theta = spec.layout(SHAPES).draw(np.random.default_rng(0))
    with on_one_core():
        peer = partial(jax_peer.generations, partial(_lifetime, spec), theta, POPULATION)
        yield from _race("Pendulum", _options(ENV, POPULATION, SETTINGS), POPULATION, peer)
        for name, job in jax_peer.JOBS.items():
            own = {"envs": job.envs, "steps": job.steps, "updates": job.updates}
            own |= {"minibatch": job.envs * job.steps // job.minibatches, "scale_rewards": True}
            settings = SETTINGS | {f"lifetime.{key}": value for key, value in own.items()}
            settings |= {"lifetime.learning_rate": job.learning_rate, "ppo.gamma": jax_peer.GAMMA}
            settings |= {"ppo.entropy_weight": jax_peer.ENTROPY_WEIGHT}
            command = _options(f"gymnax/{job.env}", job.population, settings)
            peer = partial(jax_peer.generations_of, job)
            width = yield from _race(name, command, job.population, peer)
            yield from _starts(command, [sys.executable, jax_peer.__file__, name, str(width)])
