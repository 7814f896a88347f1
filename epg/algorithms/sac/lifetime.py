"""SAC as a learner, which trains on all of its lifetime's steps so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.off_policy import spec as off_policy
from epg.algorithms.sac.losses import SacLosses
from epg.algorithms.sac.spec import CRITICS, Hyperparams, ModelSpec, SacSettings
from epg.blocks import Adam, Buffer, EpisodeLengths, Moments, to_action
from epg.core.adam import AdamState
from epg.learners.protocol import Spec, Step, Steps
from epg.learners.scaling import KeyGenerator, reward_normaliser
from epg.rl.network import Network

BATCH, CAPACITY = 64, 1_000_000
SAC = SacSettings(tau=0.02)  # a lifetime is too short for the usual 0.005
OBSERVATION_CLIP = 10.0
TAIL = 1e-20  # keeps a Gumbel draw finite


class Theta(NamedTuple):
    """It is tuned, not evolved."""

    learning_rate: Any
    gamma: Any
    target_entropy: Any
    warm_up: Any  # steps in which actions are random
    hold: Any  # steps for which a random action lasts, on average
    samples: Any  # 1 if it does in the episodes that score it, and otherwise 0


class Networks(NamedTuple):
    policy: AdamState
    critics: AdamState
    targets: Array


class State(NamedTuple):
    networks: Networks
    replay: Buffer  # of `Transitions`
    observations: Moments
    rewards: Moments
    lengths: EpisodeLengths
    random_action: Array


@dataclass(frozen=True)
class SacLearner:
    spec: Spec
    hidden: tuple[int, ...]
    rounds: int  # in each update

    @cached_property
    def losses(self) -> SacLosses:
        net = Network((self.spec.observations, *self.hidden, self.spec.actions), relu=True)
        return SacLosses(ModelSpec(self.spec, net, SAC.layer_norm, SAC.interactions))

    def initial_theta(self, rng: np.random.Generator) -> Theta:
        return Theta(SAC.learning_rate, SAC.gamma, SAC.target_entropy(self.spec), 0.0, 1.0, 0.0)

    def init(self, theta: Theta, key: Array) -> State:
        spec, model, rng = self.spec, self.losses.model, KeyGenerator(key)
        policy = [
            *model.net.initial_tensors(rng),
            np.zeros(model.head_size),
            np.log(SAC.temperature),
        ]
        critics = [x for _ in range(CRITICS) for x in model.critic.initial_tensors(rng)]
        both = [
            jnp.concatenate([jnp.float32(x).ravel() for x in each]) for each in (policy, critics)
        ]
        seen, action, number = jnp.zeros(spec.observations), jnp.zeros(spec.actions), jnp.zeros(())
        row = off_policy.Transitions(seen, action, number, seen, number)
        optimisers = [AdamState(*Adam.of(each), skipped=number) for each in both]
        return State(
            Networks(optimisers[0], optimisers[1], targets=both[1]),
            Buffer.empty(min(spec.steps, max(CAPACITY, spec.steps_per_update)), row),
            Moments.empty(spec.observations),
            Moments.empty(),
            EpisodeLengths.empty(),
            action,
        )

    def act(self, theta: Theta, state: State, step: Step, key: Array) -> tuple[State, Array]:
        spec, keys = self.spec, jax.random.split(key)
        draws = jax.random.uniform(keys[0], (spec.actions + 1,))
        # Actions that change at every step cancel out, and may never come near a goal.
        redraws = step.first | (draws[-1] * theta.hold < 1)
        random_action = jnp.where(redraws, 2 * draws[:-1] - 1, state.random_action)
        noise = jnp.where(step.scoring, theta.samples, 1)
        normal = noise * jax.random.normal(keys[1], (spec.continuous,))
        gumbel = -noise * jnp.log(-jnp.log(draws[spec.continuous : -1] + TAIL))
        warms_up = (state.replay.added < theta.warm_up) & ~step.scoring
        output = jnp.where(warms_up, random_action, self._output(state, step, normal, gumbel))
        return state._replace(random_action=random_action), to_action(spec, output)

    def best_action(self, theta: Theta, state: State, step: Step) -> tuple[State, Array]:
        output = self._output(state, step, jnp.zeros(self.spec.continuous), 0)
        return state, to_action(self.spec, output)

    def update(self, theta: Theta, state: State, steps: Steps, key: Array) -> State:
        action, is_over = steps.action.clip(-1, 1), steps.terminated.astype(jnp.float32)
        new = off_policy.Transitions(
            steps.observation, action, steps.reward, steps.next_observation, is_over
        )
        state = state._replace(
            replay=state.replay.add(new),
            observations=state.observations.add(steps.observation),
            rewards=state.rewards.add(steps.reward),
            lengths=state.lengths.add(steps.ended, steps.terminated),
        )
        hyper = Hyperparams(theta.learning_rate, 0.0, theta.gamma, theta.target_entropy)

        def one_round(old: Networks, key: Array) -> tuple[Networks, None]:
            keys, ones = jax.random.split(key), jnp.ones(BATCH)
            table = self._table(state, state.replay.sample(keys[0], BATCH))
            noise = jax.random.normal(keys[1], (2, BATCH, self.spec.continuous))
            first, known = (
                off_policy.Step(old.critics, 0.0, 0.0, ones),
                (old.policy.weights, old.targets),
            )
            critics = self.losses.critic_step(
                first, hyper, table, ones, noise[0], (None, None), *known
            ).optimiser
            policy = self.losses.policy_step(
                old.policy, hyper, table, noise[1], None, critics.weights
            )
            return Networks(
                policy, critics, old.targets + SAC.tau * (critics.weights - old.targets)
            ), None

        def train(networks: Networks) -> Networks:
            return jax.lax.scan(one_round, networks, jax.random.split(key, self.rounds))[0]

        is_warm = state.replay.added >= theta.warm_up
        return state._replace(
            networks=jax.lax.cond(is_warm, train, lambda same: same, state.networks)
        )

    def _output(self, state: State, step: Step, normal: Array, gumbel: Any) -> Array:
        seen, weights = _normalise(state, step.observation), state.networks.policy.weights
        sample = self.losses.sample(weights, seen[None], normal[None])
        return jnp.concatenate([sample.continuous[0], jnp.log(sample.probabilities[0]) + gumbel])

    def _table(self, state: State, batch: off_policy.Transitions) -> Array:
        """Once episodes differ in length, a shift of the rewards would change the task."""
        shift, scale = reward_normaliser(state.rewards, ~state.lengths.vary)
        batch = batch._replace(
            observation=_normalise(state, batch.observation),
            reward=(batch.reward - shift) / scale,
            next_observation=_normalise(state, batch.next_observation),
        )
        return jnp.column_stack(batch)


def _normalise(state: State, observation: Array) -> Array:
    return state.observations.normalise(observation).clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
