"""A whole lifetime in a JAX environment, as one pure function. This loads JAX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.lax import cond, scan

from epg.blocks import sample_action
from epg.core import flat
from epg.core.memory import FLOAT
from epg.jit.trace import Trace, trace_trees
from epg.learners import vectors
from epg.learners.checked import CheckedLearner
from epg.learners.protocol import Step, Steps
from epg.tasks.jax_functions import KEY, JaxFunctions, changed

COPIES_OF_STEPS = 8  # that an update may make

Carry = TypeVar("Carry")
Act = Callable[[list[Array], Step, Array], tuple[list[Array], Array]]


class Place(NamedTuple):
    """Where the environment stands. With several copies, each array has a leading axis."""

    state: Any
    observation: Array
    last_reward: Array
    clock: Array  # steps in this episode
    total: Array  # its return so far


class Faults(NamedTuple):
    not_finite: Array
    not_one_hot: Array


class Life(NamedTuple):
    """All that a lifetime carries, and all that it gives."""

    learner: dict[str, Array]  # its state, by each array's path
    place: Place
    faults: Faults
    returns: Array  # [updates] the sum over the episodes that ended in each
    episodes: Array  # [updates] their number
    kl: Array  # the sum over updates
    gates: Array | None
    steps: Steps | None  # [updates, ...] if they are kept
    score: Array
    scored_steps: Array


class Inputs(NamedTuple):
    theta: Any
    key: Any
    first: Any  # of the updates to take; at 0, the lifetime begins
    last: Any  # the one after them
    scores: Any


@dataclass(frozen=True, eq=False)
class JaxLifetime:
    env: JaxFunctions
    learner: CheckedLearner
    updates: int
    final_episodes: int
    limit: int  # of an episode's steps
    cuts_off: bool  # at that limit, since the environment may not
    keeps_steps: bool

    def __call__(self, life: Life, params: Any, given: Inputs) -> Life:
        """Learn from `first` to `last`. A test can stop on the way, and go on as if it had not."""
        theta, keys = given.theta, jax.random.split(jax.random.wrap_key_data(given.key), 3)
        life = cond(given.first == 0, lambda: self.begin(theta, params, keys[0]), lambda: life)

        def learn_if_due(life: Life, update: Array) -> tuple[Life, None]:
            learn = partial(self.learn, theta, params, update, jax.random.fold_in(keys[1], update))
            return cond((given.first <= update) & (update < given.last), learn, _same, life), None

        life = scan(learn_if_due, life, jnp.arange(self.updates, dtype=jnp.int32))[0]
        unscored = jnp.float32(jnp.nan), jnp.int32(0), life.faults
        score, steps, faults = cond(
            given.scores, lambda: self.score(theta, params, life, keys[2]), lambda: unscored
        )
        floats = [x for x in life.learner.values() if x.dtype == jnp.float32]
        has_nan = jnp.array([False, *(jnp.isnan(x).any() for x in floats)]).any()
        return life._replace(
            faults=faults._replace(not_finite=faults.not_finite | has_nan),
            gates=self._report("gates", theta, self._words(life)),
            score=score,
            scored_steps=steps,
        )

    def begin(self, theta: Array, params: Any, key: Array) -> Life:
        for_learner, for_env = jax.random.split(key)
        words, by_update = self.learner.init(theta, for_learner), jnp.zeros(self.updates)
        forms = list(vectors.steps_forms(self.learner.spec).values())[:-1]
        kept = (jnp.zeros((self.updates, *shape), kind) for shape, kind in forms)
        return Life(
            self._by_path(words),
            self._reset(params, for_env),
            Faults(jnp.bool(False), jnp.bool(False)),
            by_update,
            by_update,
            jnp.float32(0),
            self._report("gates", theta, words),
            Steps(*kept) if self.keeps_steps else None,
            jnp.float32(jnp.nan),
            jnp.int32(0),
        )

    def learn(self, theta: Array, params: Any, update: Array, key: Array, life: Life) -> Life:
        """Take an update's steps, and train on them."""
        spec, (for_steps, for_update) = self.learner.spec, jax.random.split(key)

        def step(carry: tuple[list[Array], Place], key: Array) -> Any:
            words, place, taken = self._step(partial(self._act, theta), params, *carry, key)
            return (words, place), (taken, carry[1].total + taken.reward)

        keys = jax.random.split(for_steps, spec.steps_per_update)
        (words, place), (steps, totals) = scan(step, (self._words(life), life.place), keys)
        life = life._replace(
            faults=self._with_faults(life.faults, steps),
            returns=life.returns.at[update].set(jnp.where(steps.ended, totals, 0).sum()),
            episodes=life.episodes.at[update].set(steps.ended.sum(dtype=jnp.float32)),
        )
        if spec.envs > 1:
            steps = Steps(*(each.swapaxes(0, 1) for each in steps))
        words = self.learner.update(theta, words, steps, for_update)
        kl = self._report("kl", theta, words)
        return life._replace(
            learner=self._by_path(words),
            place=place,
            kl=life.kl + (jnp.nan if kl is None else kl.mean()),
            steps=life.steps and jax.tree.map(lambda x, y: x.at[update].set(y), life.steps, steps),
        )

    def score(self, theta: Array, params: Any, life: Life, key: Array) -> tuple[Any, ...]:
        """The mean return of new episodes, their steps, and the faults. The copies share them."""
        envs, (for_reset, for_steps) = self.learner.spec.envs, jax.random.split(key)
        shares = np.bincount(np.arange(self.final_episodes) % envs, minlength=envs)
        has_a_policy = hasattr(self.learner.learner, "policy")
        act = partial(self._sample if has_a_policy else self._act, theta)

        def step(carry: Any) -> Any:
            words, place, left, total, steps, faults = carry
            key = jax.random.fold_in(for_steps, steps)
            words, place, taken = self._step(act, params, words, place, key, scoring=True)
            counts = left > 0
            total += jnp.where(counts, taken.reward, 0).sum()
            faults = self._with_faults(faults, taken)
            return words, place, left - (counts & taken.ended), total, steps + counts.sum(), faults

        start = self._words(life), self._reset(params, for_reset), jnp.asarray(shares)
        carry = (*start, jnp.float32(0), jnp.int32(0), life.faults)
        *_, total, steps, faults = _repeat(
            step, carry, lambda carry: carry[2].any(), int(shares[0]) * self.limit
        )
        return total / self.final_episodes, steps, faults

    def forms(self) -> tuple[Life, Any, Inputs]:
        """The shapes and types of its arguments."""
        theta = ShapeDtypeStruct((self.learner.theta_size,), np.float32)
        params, count = changed(self.env.name, self.env.params, {}), ShapeDtypeStruct((), np.int32)
        with jax.enable_x64(False):
            life = jax.eval_shape(self.begin, theta, params, jax.random.key(0))
            params = jax.eval_shape(_same, params)
        return life, params, Inputs(theta, KEY, count, count, ShapeDtypeStruct((), np.bool_))

    def trace(self) -> tuple[Trace, Any]:
        trace, forms = trace_trees(self, *self.forms())
        steps = flat.size([shape for shape, _ in vectors.steps_forms(self.learner.spec).values()])
        return trace._replace(spare_bytes=COPIES_OF_STEPS * FLOAT * steps), forms

    def _reset(self, params: Any, key: Array) -> Place:
        def reset(key: Array) -> Place:
            state, seen = self.env.reset(params, key)
            zero = jnp.float32(0)
            return Place(state, self.env.flatten(seen), zero, jnp.int32(0), zero)

        return self._each(reset, key)  # type: ignore[no-any-return]

    def _step(
        self, act: Act, params: Any, words: Any, place: Place, key: Array, scoring: bool = False
    ) -> tuple[list[Array], Place, Steps]:
        """One step of each copy."""

        def step(key: Array, place: Place, action: Array) -> tuple[Place, Steps]:
            new, clock = (
                self.env.step(params, place.state, self.env.decode(action), key),
                place.clock,
            )
            start, ended = (new.state, new.seen), new.terminated | new.truncated
            if self.cuts_off:
                is_cut = ~ended & (clock + 1 >= self.limit)
                reset = partial(self.env.reset, params, jax.random.fold_in(key, 2))
                start, ended = cond(is_cut, reset, partial(_same, start)), ended | is_cut
            episode = (
                jnp.where(ended, 0, x) for x in (new.reward, clock + 1, place.total + new.reward)
            )
            outcome = new.reward, self.env.flatten(new.final), new.terminated
            taken = Steps(place.observation, action, *outcome, ended & ~new.terminated)
            return Place(start[0], self.env.flatten(start[1]), *episode), taken

        (for_action, for_env), first = jax.random.split(key), place.clock == 0
        allowed = jnp.ones((*first.shape, sum(self.learner.spec.choices)), bool)
        flags = first, jnp.full(first.shape, scoring), allowed
        words, action = act(words, Step(place.observation, place.last_reward, *flags), for_action)
        return words, *self._each(step, for_env, place, action)

    def _act(self, theta: Array, words: Any, step: Step, key: Array) -> tuple[list[Array], Array]:
        *words, action = self.learner.act(vectors.ACT, theta, words, step, key)
        return words, action

    def _sample(self, theta: Array, words: Any, step: Step, key: Array) -> tuple[Any, Array]:
        """From the plain network that the learner offers."""
        policy = self.learner.policy(theta, words)
        return words, sample_action(
            self.learner.spec, policy.output(step.observation), policy.std, key
        )

    def _each(self, function: Callable[..., Any], key: Array, *arguments: Any) -> Any:
        """For each copy, with a key of its own."""
        if (envs := self.learner.spec.envs) == 1:
            return function(key, *arguments)
        return jax.vmap(function)(jax.random.split(key, envs), *arguments)

    def _with_faults(self, old: Faults, steps: Steps) -> Faults:
        not_finite = ~jnp.array([jnp.isfinite(x).all() for x in steps[:4]]).all()
        choices = [steps.action[..., at] for at in self.learner.spec.choice_columns]
        wrong = [((x * x != x).any(-1) | (x.sum(-1) != 1)).any() for x in choices]
        not_one_hot = jnp.array([False, *wrong]).any() & ~(old.not_finite | not_finite)
        return Faults(old.not_finite | not_finite, old.not_one_hot | not_one_hot)

    def _report(self, name: str, theta: Array, words: list[Array]) -> Array | None:
        return self.learner.outputs(theta, words).get(vectors.REPORT + name)

    def _words(self, life: Life) -> list[Array]:
        return [life.learner[path] for path in self.learner.state_form[0]]

    def _by_path(self, words: list[Array]) -> dict[str, Array]:
        return dict(zip(self.learner.state_form[0], words, strict=True))


def _same(x: Carry) -> Carry:
    return x


def _repeat(
    step: Callable[[Carry], Carry], carry: Carry, goes_on: Callable[[Carry], Array], most: int
) -> Carry:
    """A `while_loop` that the translator takes. It idles for at most 2 √`most` rounds."""

    def rounds(body: Callable[[Carry], Carry], carry: Carry) -> Carry:
        def once(carry: Carry, _: None) -> tuple[Carry, None]:
            return cond(goes_on(carry), body, _same, carry), None

        return scan(once, carry, length=math.isqrt(most) + 1)[0]

    return rounds(partial(rounds, step), carry)
