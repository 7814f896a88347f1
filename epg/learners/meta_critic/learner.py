"""The `meta-critic` loss as a learner: the family teaches a policy for as long as that pays."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Policy
from epg.learners.critic import learner as critic
from epg.learners.critic.history import History
from epg.learners.critic.learner import Networks, step_critic, step_policy
from epg.learners.critic.losses import policy_outputs
from epg.learners.critic.schedules import moved
from epg.learners.critic.spec import CriticSettings
from epg.learners.meta_critic import context, losses
from epg.learners.meta_critic.context import Belief
from epg.learners.meta_critic.spec import PARAMETERS, MetaCriticSettings, MetaTheta
from epg.learners.protocol import Spec, Step, Steps
from epg.learners.teacher_trial import FIRST_LOG_ODDS, MOST_LOG_ODDS, Trial

MARGINS, MARGINS_BY_TRUST = np.array([[-2, 0.5], [1, 0.25]], np.float32)  # first and last
SHARPNESS = 1.75  # so that the family's weight can come as near to 1 as 0.999
NEGLIGIBLE = 0.01  # a loss with less weight is not computed
FAMILIAR_ERROR, UNFAMILIAR_ERROR = 2.0, 4.0
LEAST_TRUST, MOST_TRUST = -3.0, 4.0
STEPS_TO_CATCH_UP = 1024  # for which a trusted teacher acts, at least
LEAST_TEACHER_STEPS = 256  # in fewer, a policy learns too little to take over from any teacher
MOST_SEARCH = 0.75  # of the lifetime
MINIBATCHES, BATCH = 8, 64  # that the family labels in an update


class State(NamedTuple):
    student: critic.State
    belief: Belief
    trial: Trial
    last: tuple[Array, Array]  # observation and action


class Labels(NamedTuple):
    """What the family says of some observations."""

    observation: Array  # [O, B] as the policy reads it
    taught: Array  # [A, B] the actor's outputs
    ascent: Array  # [A, B] the critic's


@dataclass(frozen=True)
class MetaCriticLearner:
    spec: Spec
    settings: MetaCriticSettings
    critic_settings: CriticSettings
    hidden: tuple[int, ...]

    @cached_property
    def student(self) -> critic.CriticLearner:
        return critic.CriticLearner(self.spec, self.critic_settings, self.hidden)

    def initial_theta(self, rng: np.random.Generator) -> MetaTheta:
        return self.settings.unpack(self.settings.initial_theta(self.spec, rng), self.spec)

    def init(self, theta: MetaTheta, key: Array) -> State:
        family = theta.family
        trial = Trial.starting_at(jnp.where(family.known.any(), 0, jnp.inf), self.spec.steps)
        return State(
            self.student.init(theta.base, key),
            Belief.empty(self.settings.tasks),
            self._while_teaching(trial, _values(theta)["trust"]),
            (jnp.zeros(self.spec.observations), jnp.zeros(self.spec.actions)),
        )

    def teacher_acts(self, theta: MetaTheta, state: State, step: Step) -> Array:
        return state.trial.teacher_acts

    def act(self, theta: MetaTheta, state: State, step: Step, key: Array) -> tuple[State, Array]:
        family, keys, old = theta.family, jax.random.split(key), state.belief
        weight = _values(theta)["evidence_weight"]

        def redraw() -> Array:
            return jax.random.gumbel(keys[0], old.gumbel.shape)

        def teach(belief: Belief) -> tuple[Belief, Array, Array]:
            last = *state.last, step.last_reward, step.observation
            belief = belief.after_step(family, last, ~step.first).drawn(family, weight)
            seen = context.normalised(family.units, step.observation[None])
            inputs = losses.with_context(seen, belief.context[:, None])
            output = losses.actor_outputs(family.actor, inputs, family.horizon)[:, 0]
            std = self._narrowed(theta, state.student.std, weight_of(state.trial))
            return belief, losses.sharpened(self.spec, output), std

        def own(belief: Belief) -> tuple[Belief, Array, Array]:
            return belief, self.policy(theta, state).output(step.observation), state.student.std

        belief = old._replace(gumbel=jax.lax.cond(step.first, redraw, lambda: old.gumbel))
        belief, output, std = jax.lax.cond(
            self.teacher_acts(theta, state, step), teach, own, belief
        )
        student, action = self.student.explore(state.student, keys[1], output, std)
        return State(student, belief, state.trial, (step.observation, action)), action

    def update(self, theta: MetaTheta, state: State, steps: Steps, key: Array) -> State:
        old, family = state.student, theta.family
        history = self.student.remember(theta.base, old.history, steps)
        belief = state.belief.after_update(family, steps, history)
        belief = belief.drawn(family, _values(theta)["evidence_weight"])

        trust = trust_in(theta, belief, state.trial)
        trial = state.trial.after(steps, history.lengths, MARGINS + trust * MARGINS_BY_TRUST)
        # While the teacher searches for a sparse reward, there is nothing to weigh it by.
        left = self.spec.steps - history.steps.added.astype(jnp.float32)
        waiting = state.trial._replace(length=jnp.maximum(left, 1))
        is_searching = ~belief.is_paid & (left > (1 - MOST_SEARCH) * self.spec.steps)
        trial = self._while_teaching(_choose(is_searching, waiting, trial), trust)
        weight = weight_of(trial)
        networks = self._train(theta, old, history, belief.context, weight, key)
        student = self.student.conclude(theta.base, old, history, networks, steps)
        student = student._replace(std=self._narrowed(theta, student.std, weight))
        return State(student, belief, trial, state.last)

    def labels(
        self, theta: MetaTheta, student: critic.State, observation: Array, z: Array
    ) -> Labels:
        """Of observations [B, O] in the environment's units."""
        family, seen = theta.family, student.history.observations.normalise(observation).T
        inputs = losses.with_context(context.normalised(family.units, observation), z[:, None])
        output = policy_outputs(student.networks.policy.weights, seen)
        ascent, _ = losses.ascent(self.spec, family.critic, inputs, output, family.horizon)
        return Labels(seen, losses.actor_outputs(family.actor, inputs, family.horizon), ascent)

    def push(self, theta: MetaTheta, labels: Labels, output: Array) -> Array:
        """[A, B] the negative gradient of the family's loss by the policy's `output`."""
        pull = losses.pull(self.spec, output, labels.taught)
        return _values(theta)["critic_weight"] * labels.ascent + pull

    def policy(self, theta: MetaTheta, state: State) -> Policy:
        return self.student.policy(theta.base, state.student)

    def report(self, theta: MetaTheta, state: State) -> dict[str, Array]:
        undrawn = state.belief._replace(gumbel=0 * state.belief.gumbel)
        likeliest = undrawn.drawn(theta.family, _values(theta)["evidence_weight"]).context
        return {"kl": state.student.kl, "gates": likeliest, "weight": weight_of(state.trial)}

    def _train(
        self,
        theta: MetaTheta,
        old: critic.State,
        history: History,
        z: Array,
        weight: Array,
        key: Array,
    ) -> Networks:
        """The policy descends `weight` times the family's loss, and the rest times its own."""
        values, keys = _values(theta), jax.random.split(key)
        hyper = self.student.hyperparams(theta.base, old, history)
        # Imitation is only as exact as its last steps are small.
        settling = values["rate"] * jnp.minimum(1, 3.05 - 3 * hyper.age)
        hyper = hyper._replace(policy_rate=hyper.policy_rate * settling**weight)
        draw = self.student.batches(theta.base, history, hyper.age)
        zeros = jax.tree.map(jnp.zeros_like, old.networks.policy.weights)

        def label(key: Array) -> Labels:
            """Near the lifetime's observations, so that the policy learns to come back to them."""
            noise = jax.random.uniform(key, (BATCH, 1 + self.spec.observations))
            seen = history.steps.take(history.numbers(noise[:, 0])).observation
            spread = history.observations.varies * history.observations.std
            seen += values["jitter"] * spread * 12**0.5 * (noise[:, 1:] - 0.5)
            return self.labels(theta, old._replace(history=history), seen, z)

        def label_all() -> Labels:
            labels: Labels = jax.lax.map(label, jax.random.split(keys[0], MINIBATCHES))
            return labels

        def own_round(networks: Networks, key: Array) -> tuple[Networks, Any]:
            return step_critic(self.spec, networks, hyper, draw(key))

        def family_gradient(networks: Networks, number: Array) -> Any:
            given = jax.tree.map(lambda x: x[number % MINIBATCHES], labels)
            layers = networks.policy.weights
            output, backward = jax.vjp(lambda x: policy_outputs(x, given.observation), layers)
            return backward(-self.push(theta, given, output))[0]

        def one_round(networks: Networks, given: tuple[Array, Array]) -> tuple[Networks, None]:
            number, key = given
            taught = jax.lax.cond(is_taught, family_gradient, lambda *_: zeros, networks, number)
            networks, own = jax.lax.cond(is_own, own_round, lambda x, _: (x, zeros), networks, key)
            gradient = jax.tree.map(lambda x, y: x + weight * (y - x), own, taught)
            return step_policy(networks, hyper, gradient), None

        is_taught, is_own = weight > NEGLIGIBLE, weight < 1 - NEGLIGIBLE
        rounds = self.student.rounds_for(self.spec.steps_per_update)
        forms = jax.eval_shape(label_all)
        labels = jax.lax.cond(is_taught, label_all, lambda: jax.tree.map(jnp.zeros_like, forms))
        numbered = jnp.arange(rounds), jax.random.split(keys[1], rounds)
        return jax.lax.scan(one_round, old.networks, numbered)[0]

    def _while_teaching(self, trial: Trial, trust: Array) -> Trial:
        """Until the policy has acted, only trust weighs the family."""
        log_odds = jnp.minimum(FIRST_LOG_ODDS + trust, MOST_LOG_ODDS)
        first = trial._replace(log_odds=log_odds)
        budget = jnp.maximum(self.spec.steps / 8, STEPS_TO_CATCH_UP) * weight_of(first) ** 2
        least = max(self.spec.steps / 32, LEAST_TEACHER_STEPS)
        first = first._replace(budget=jnp.maximum(budget, least))
        return _choose(trial.teacher.steps >= trial.lifetime.steps, first, trial)

    def _narrowed(self, theta: MetaTheta, std: Array, weight: Array) -> Array:
        """Whoever follows the family explores no more widely than theta says."""
        return std * jnp.minimum(1, _values(theta)["noise"] / std) ** weight


def trust_in(theta: MetaTheta, belief: Belief, trial: Trial) -> Array:
    """Theta's, unless no context explains the task, or the actor has done badly in it."""
    trust, (_, usual, untaught) = _values(theta)["trust"], theta.record
    # Beyond the training range no stored context fits, but the fitted one may serve.
    fitted = belief.paid.mean_error(theta.family, belief.context)
    error = jnp.minimum(belief.paid.mean_errors(theta.family).min(), fitted)
    strangeness = (error - FAMILIAR_ERROR) / (UNFAMILIAR_ERROR - FAMILIAR_ERROR)
    earned = trial.teacher.rewards / trial.teacher.steps
    shortfall = 1 - 2 * (earned - untaught) / (usual - untaught)
    is_tried = (trial.teacher.steps >= trial.budget) & (usual > untaught)
    doubt = jnp.maximum(strangeness, jnp.where(is_tried, shortfall, 0)).clip(0, 1)
    return trust + doubt * jnp.minimum(LEAST_TRUST - trust, 0)


def weight_of(trial: Trial) -> Array:
    """The family's share of the policy's loss."""
    return jnp.where(trial.start < jnp.inf, jax.nn.sigmoid(SHARPNESS * trial.log_odds), 0)


def _values(theta: MetaTheta) -> dict[str, Array]:
    """Evolution corrects a trust that rises with the actor's wins."""
    values = moved(PARAMETERS, theta.parameters)
    by_wins = LEAST_TRUST + (MOST_TRUST - LEAST_TRUST) * theta.record.wins**2
    return values | {"trust": values["trust"] + by_wins}


def _choose(condition: Array, if_so: Trial, otherwise: Trial) -> Trial:
    chosen: Trial = jax.tree.map(partial(jnp.where, condition), if_so, otherwise)
    return chosen
