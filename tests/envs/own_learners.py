"""Learners as users write them, right and wrong."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from epg import blocks
from epg.core.memory import host_bytes


class Bandit(gymnasium.Env):
    """Each arm pays its number, in episodes of 4 steps. It shows the time, and may mask arm 2."""

    observation_space = gymnasium.spaces.Box(0, 4, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, masked=False):
        self.info = {"action_mask": np.array([1, 1, 0], np.int8)} if masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        assert action != 2 or not self.info
        self.time += 1
        return np.full(1, self.time, np.float32), float(action), False, self.time == 4, self.info


class Climber:
    """REINFORCE on a policy that sees nothing. Theta's size depends on no environment."""

    def __init__(self, spec, rate=1.0):
        self.spec, self.rate = spec, rate

    def initial_theta(self, rng):
        return {"rate": np.array([self.rate, 0.0]), "noise": (0.0,)}

    def init(self, theta, key):
        return {"output": jnp.zeros(self.spec.actions), "updates": 0, "key": key}

    def act(self, theta, state, step, key):
        std = jnp.exp(theta["noise"][0])
        return state, blocks.sample_action(self.spec, state["output"], std, key)

    def update(self, theta, state, steps, key):
        advantage = steps.reward - steps.reward.mean()
        moved = theta["rate"].sum() * advantage @ steps.action / len(advantage)
        return state | {"output": state["output"] + moved, "updates": state["updates"] + 1}


class Decisive(Climber):
    def best_action(self, theta, state, step):
        return state, blocks.to_action(self.spec, state["output"])


class Recorder(Climber):
    """Keeps all that it is given, and always chooses the last option."""

    def init(self, theta, key):
        spec, count = self.spec, self.spec.steps_per_update
        seen, options = jnp.zeros(spec.observations), jnp.zeros(sum(spec.choices), bool)
        step = (seen, 0.0, False, False, options, jax.random.key_data(key))
        steps = (seen, jnp.zeros(spec.actions), 0.0, seen, False, False)
        return blocks.Buffer.empty(count, step), blocks.Buffer.empty(count, steps)

    def act(self, theta, state, step, key):
        row = jax.tree.map(lambda x: x[None], (*step, jax.random.key_data(key)))
        output = jnp.arange(2.0, 2 + self.spec.actions)
        return (state[0].add(row), state[1]), blocks.to_action(self.spec, output)

    def update(self, theta, state, steps, key):
        return state[0], state[1].add(tuple(steps))


class Sorting(Climber):
    """Only XLA can run it."""

    def act(self, theta, state, step, key):
        same = jax.lax.while_loop(lambda x: x.sum() > jnp.inf, jnp.negative, state["output"])
        return super().act(theta, state | {"output": same}, step, key)

    def update(self, theta, state, steps, key):
        order = jnp.argsort(steps.reward)
        return super().update(theta, state, jax.tree.map(lambda x: x[order], steps), key)


class Overflowing(Climber):
    """Its actions stay finite."""

    def init(self, theta, key):
        return super().init(theta, key) | {"sum": 1.0}

    def update(self, theta, state, steps, key):
        return state | {"sum": jnp.log(-state["sum"])}


class WrongShape(Climber):
    def act(self, theta, state, step, key):
        return state, jnp.argmax(state["output"])


class NoState(Climber):
    def act(self, theta, state, step, key):
        return state["output"]


class Logits(Climber):
    def act(self, theta, state, step, key):
        return state, jax.nn.softmax(state["output"])


class Growing(Climber):
    def update(self, theta, state, steps, key):
        return state | {"rewards": steps.reward}


class Retyped(Climber):
    def update(self, theta, state, steps, key):
        return state | {"updates": state["updates"] + 0.5}


class Branching(Climber):
    def update(self, theta, state, steps, key):
        if steps.reward.sum() > 0:
            return state
        return super().update(theta, state, steps, key)


class Mismatched(Climber):
    def update(self, theta, state, steps, key):
        return state | {"output": steps.action @ steps.reward}


class Named(Climber):
    def init(self, theta, key):
        return {"name": "mine"}


class Huge(Climber):
    def init(self, theta, key):
        return jnp.zeros((10**6, 10**6))


class Large(Climber):
    """Its state takes half of the memory."""

    def init(self, theta, key):
        return jnp.zeros((host_bytes() // 8000, 1000))


class Swapped(Climber):
    def act(self, theta, state, step, key):
        return state["output"], state


class Relisted(Climber):
    def init(self, theta, key):
        return super().init(theta, key) | {"pair": (0, 0)}

    def update(self, theta, state, steps, key):
        return state | {"pair": list(state["pair"])}


class Keyless(Climber):
    def act(self, theta, state, step):
        return state, jnp.zeros(self.spec.actions)


class Drawing(Climber):
    def __init__(self, spec):
        super().__init__(spec)
        self.features = np.random.default_rng().normal(size=spec.actions)

    def act(self, theta, state, step, key):
        return state, blocks.to_action(self.spec, state["output"] + self.features)


class Counting(Climber):
    def update(self, theta, state, steps, key):
        self.rate *= 0.99
        return state | {"output": self.rate * state["output"]}


class Remembering(Climber):
    def act(self, theta, state, step, key):
        self.last = state["output"]
        return super().act(theta, state, step, key)

    def update(self, theta, state, steps, key):
        return state | {"output": self.last + 1}


class KeyInTheta(Climber):
    def initial_theta(self, rng):
        return {"key": jax.random.key(0)}


class Thetaless(Climber):
    def initial_theta(self, rng):
        return {"rate": np.nan}


class WrongPolicy(Climber):
    def policy(self, theta, state):
        layers = ((jnp.zeros((7, 3)), jnp.zeros(3)),)
        return blocks.Policy(layers, jnp.zeros(1), jnp.ones(1), jnp.zeros(0))


class Unfinished:
    def init(self, theta, key): ...

    def act(self, theta, state, step, key): ...


class WithLibraries(Climber):
    """Its network is flax's or equinox's, and its optimiser optax's."""

    def __init__(self, spec, library):
        import equinox
        import flax.linen
        import optax

        super().__init__(spec)
        self.optax, self.equinox = optax, equinox
        self.optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.1))
        self.net = flax.linen.Dense(spec.actions) if library == "flax" else None

    def init(self, theta, key):
        if self.net:
            weights = self.net.init(key, jnp.zeros(self.spec.observations))
        else:
            weights = self.equinox.nn.MLP(self.spec.observations, self.spec.actions, 8, 1, key=key)
        return weights, self.optimiser.init(self.equinox.filter(weights, self.equinox.is_array))

    def output(self, weights, observation):
        return self.net.apply(weights, observation) if self.net else weights(observation)

    def act(self, theta, state, step, key):
        output = self.output(state[0], step.observation)
        return state, blocks.sample_action(self.spec, output, 1.0, key)

    def update(self, theta, state, steps, key):
        def loss(weights):
            logits = jax.vmap(lambda seen: self.output(weights, seen))(steps.observation)
            log_prob = (jax.nn.log_softmax(logits) * steps.action).sum(1)
            return -(log_prob * (steps.reward - steps.reward.mean())).mean()

        changes, moments = self.optimiser.update(self.equinox.filter_grad(loss)(state[0]), state[1])
        return self.equinox.apply_updates(state[0], changes), moments
