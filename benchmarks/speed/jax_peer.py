"""The JAX stack: evosax evolves a PPO in PureJaxRL's form, and a whole generation is compiled.

As a program, it runs one generation of the job that is named, with so many lifetimes under `vmap`.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax.algorithms import Open_ES

PASSES, FINAL_EPISODES, GAMMA, GAE_LAMBDA, CLIP, ENTROPY_WEIGHT = 4, 3, 0.99, 0.95, 0.2, 0.01


class Job(NamedTuple):
    """The batches are those of PureJaxRL's own scripts."""

    env: str
    population: int
    envs: int
    steps: int
    minibatches: int
    updates: int
    learning_rate: float


JOBS = {
    "CartPole": Job("CartPole-v1", 8, 4, 128, 4, 128, 1e-3),
    "Breakout": Job("Breakout-MinAtar", 4, 64, 128, 8, 8, 5e-3),
}


class ActorCritic(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        def net(outputs: int, gain: float) -> jax.Array:
            hidden = x
            for _ in range(2):
                layer = nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))
                hidden = nn.tanh(layer(hidden))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(hidden)

        return jax.nn.log_softmax(net(self.actions, 0.01)), net(1, 1.0)[..., 0]


def ppo_lifetime(job: Job, theta: jax.Array, key: jax.Array) -> jax.Array:
    """Theta only scales the step size and the entropy bonus, which costs no arithmetic."""
    env, params = gymnax.make(job.env)
    net, rows = ActorCritic(env.num_actions), job.envs * job.steps
    rate, entropy_weight = jnp.array([job.learning_rate, ENTROPY_WEIGHT]) * jnp.exp(theta)
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def reset(key: jax.Array, count: int) -> Any:
        seen, state = jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)
        return seen.reshape(count, -1), state

    def step(weights: Any, place: Any, key: jax.Array) -> Any:
        (seen, state), keys = place, jax.random.split(key, len(place[0]) + 1)
        log_p, value = net.apply(weights, seen)
        action = jax.random.categorical(keys[0], log_p)
        after, state, reward, over, cut, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys[1:], state, action, params
        )
        taken = (seen, action, _chosen(log_p, action), value, reward, over | cut)
        return (after.reshape(seen.shape), state), taken

    def loss(weights: Any, batch: Any) -> jax.Array:
        seen, action, old_log_p, advantage, target = batch
        log_p, value = net.apply(weights, seen)
        ratio = jnp.exp(_chosen(log_p, action) - old_log_p)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage).mean()
        entropy = -(jnp.exp(log_p) * log_p).sum(1).mean()
        return 0.25 * ((value - target) ** 2).mean() - gain - entropy_weight * entropy

    def descend(carry: Any, batch: Any) -> Any:
        change, moments = adam.update(jax.grad(loss)(carry[0], batch), carry[1])
        return (optax.apply_updates(carry[0], change), moments), None

    def earlier(later: Any, now: Any) -> Any:
        (advantage, next_value), (value, reward, ended) = later, now
        advantage = reward - value + GAMMA * ~ended * (next_value + GAE_LAMBDA * advantage)
        return (advantage, value), advantage

    def update(carry: Any, key: jax.Array) -> Any:
        (learner, place), keys = carry, jax.random.split(key, job.steps + PASSES)
        place, taken = jax.lax.scan(partial(step, learner[0]), place, keys[PASSES:])
        last = net.apply(learner[0], place[0])[1]
        advantage = jax.lax.scan(earlier, (0 * last, last), taken[3:], reverse=True)[1]
        table = [
            x.reshape(rows, *x.shape[2:]) for x in (*taken[:3], advantage, advantage + taken[3])
        ]

        def one_pass(learner: Any, key: jax.Array) -> Any:
            order = jax.random.permutation(key, rows).reshape(job.minibatches, -1)
            return jax.lax.scan(lambda x, at: descend(x, [y[at] for y in table]), learner, order)

        return (jax.lax.scan(one_pass, learner, keys[:PASSES])[0], place), None

    def play(carry: Any) -> Any:
        place, key, total, goes_on = carry
        place, (*_, reward, ended) = step(weights, place, key)
        return place, jax.random.fold_in(key, 0), total + goes_on * reward, goes_on & ~ended

    keys = jax.random.split(key, job.updates + 4)
    place = reset(keys[0], job.envs)
    weights = net.init(keys[1], place[0])
    weights = jax.lax.scan(update, ((weights, adam.init(weights)), place), keys[4:])[0][0][0]
    start = reset(keys[2], FINAL_EPISODES), keys[3], jnp.zeros(FINAL_EPISODES)
    end = jax.lax.while_loop(lambda x: x[3].any(), play, (*start, jnp.ones(FINAL_EPISODES, bool)))
    return end[2].mean()


def _chosen(log_p: jax.Array, action: jax.Array) -> jax.Array:
    return (log_p * jax.nn.one_hot(action, log_p.shape[1])).sum(1)


def generations(
    lifetime: Callable[..., jax.Array], theta: np.ndarray, population: int, width: int
) -> Callable[[], float]:
    """Each call runs a generation, and gives its mean return."""
    es = Open_ES(population, theta, optimizer=optax.adam(0.05), std_schedule=lambda _: 0.1)
    params = es.default_params

    @jax.jit
    def generation(state: Any, key: jax.Array) -> Any:
        keys = jax.random.split(key, population + 3)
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


def generations_of(job: Job, width: int) -> Callable[[], float]:
    return generations(partial(ppo_lifetime, job), np.zeros(2, np.float32), job.population, width)


if __name__ == "__main__":
    print(generations_of(JOBS[sys.argv[1]], int(sys.argv[2]))())
