"""Evolving the `credit` loss on a pendulum: a real run of ours against evosax, gymnax and XLA.

The peer's update is our own JAX function, so both sides do the same arithmetic. Its whole
generation is compiled, with the number of lifetimes under `vmap` that suits it best.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax.algorithms import Open_ES

from benchmarks.speed.jobs import EPG, running
from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.shapes import Shapes
from epg.learners.protocol import Steps

ENV, SHAPES, POPULATION = "RandomPendulum", Shapes(3, 1), 32
SETTINGS = {"lifetime.learning_rate": 0.001, "lifetime.passes": 4, "lifetime.pooled": 1}
SETTINGS |= {"lifetime.scale_rewards": False, "lifetime.unit_free": False}
SETTINGS |= {"ppo.gamma": 0.9, "ppo.entropy_weight": 0.0, "run.test_tasks": 1}
WIDTHS, ROUNDS = (1, 8, 32), 5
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


def _peer(spec: LifetimeSpec, width: int) -> Callable[[], float]:
    """Each call runs a generation, and gives its mean return."""
    theta = spec.layout(SHAPES).draw(np.random.default_rng(0))
    es = Open_ES(POPULATION, theta, optimizer=optax.adam(0.05), std_schedule=lambda _: 0.1)
    lifetime, params = partial(_lifetime, spec), es.default_params

    @jax.jit
    def generation(state: Any, key: jax.Array) -> Any:
        keys = jax.random.split(key, POPULATION + 3)
        thetas, state = es.ask(keys[0], state, params)
        batch = None if width == 1 else width
        returns = jax.lax.map(lambda pair: lifetime(*pair), (thetas, keys[3:]), batch_size=batch)
        return es.tell(keys[1], thetas, -returns, state, params)[0], keys[2], returns.mean()

    carry = [es.init(jax.random.key(0), theta, params), jax.random.key(1)]
    compiled = generation.lower(*carry).compile()

    def run() -> float:
        *carry[:], mean = compiled(*carry)
        return float(mean)

    return run


def measure() -> Iterator[Figure]:
    options = [f"--env={ENV}", "--loss=credit", f"--population={POPULATION}", "--epochs=1000"]
    options += [f"--set={key}={str(value).lower()}" for key, value in SETTINGS.items()]
    with on_one_core():
        spec = default_plan(ENV, SETTINGS, loss="credit")
        peers = {width: _peer(spec, width) for width in WIDTHS}
        width = min(WIDTHS, key=lambda width: seconds_of(peers[width]))
        with running([*EPG, *options, "--workers=1"]) as job:
            job.await_epoch()
            job.timed_epochs(1)
            rows = [[job.timed_epochs(1)[0], seconds_of(peers[width])] for _ in range(ROUNDS)]
    ours, theirs = np.transpose(rows)
    yield Figure("Our lifetimes a second", POPULATION / ours)
    yield Figure(f"Over evosax's, with {width} under vmap", theirs / ours, least=3)
    yield Figure("  our mean return by then", [float(job.last_line.split("return")[1].split()[0])])
    yield Figure("  and the peer's", [peers[width]()])
