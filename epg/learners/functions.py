"""A learner with its theta, as JAX functions for a training loop of a user's. This loads JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import to_action
from epg.core.errors import UsageError
from epg.learners.checked import CheckedLearner
from epg.learners.protocol import Step, Steps, not_one_hot
from epg.learners.source import CustomSpec, LearnerSource
from epg.tasks.spaces import FlatSpaces

_built_once = cache(LearnerSource.build)  # so that other thetas need no compiling


class LoopState(NamedTuple):
    theta: Array
    arrays: list[Array]  # the learner's own
    key: Array


@dataclass(frozen=True, eq=False)
class LearnerFunctions:
    """What `load_loss(theta).learner(...)` returns. Each JAX function is compiled already."""

    _learner: CheckedLearner
    _theta: np.ndarray
    _spaces: FlatSpaces
    _lengths: range  # that an update may have
    _is_users: bool  # whether a user wrote `act`

    @classmethod
    def of(
        cls, source: LearnerSource, theta: np.ndarray, spaces: FlatSpaces, lengths: range
    ) -> "LearnerFunctions":
        if source.has_users_code:
            source.trace()  # so that a mistake shows before the user's loop starts
        learner = source.build() if source.has_users_code else _built_once(source)
        theta = source.whole_theta(theta, learner.theta_size)
        return cls(learner, theta, spaces, lengths, isinstance(source.kind, CustomSpec))

    def init(self, key: Array) -> LoopState:
        with jax.enable_x64(False):
            return LoopState(*_init(self._learner, self._theta, key))

    def act(
        self, state: LoopState, observation: Any, last_reward: Any = 0.0, first: Any = False
    ) -> tuple[LoopState, Array]:
        """Sample an action for one flat observation."""
        return self._call(_act, state, observation, last_reward, first)

    def best_action(self, state: LoopState, observation: Any) -> Array:
        """The most likely one. A learner that has none acts as it does when it is scored."""
        action: Array = self._call(_best_action, state, observation)[1]
        return action

    def update(
        self,
        state: LoopState,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
    ) -> LoopState:
        """Train on T more consecutive steps."""
        given = (observation, action, reward, next_observation, terminated, truncated)
        steps = Steps(*(x if isinstance(x, Array) else np.asarray(x) for x in given))  # type: ignore[arg-type]
        spec, count, lengths = self._learner.spec, steps.reward.size, self._lengths
        seen, flags = (count, spec.observations), (count,)
        wanted = [seen, (count, spec.actions), flags, seen, flags, flags]
        if (shapes := [each.shape for each in steps]) != wanted or count not in lengths:
            allowed = f"{lengths[0]:,} to " * (len(lengths) > 1) + f"{lengths[-1]:,}"
            raise UsageError(
                f"update takes {allowed} steps, in arrays of the shapes {wanted}, not {shapes}."
            )
        return self._call(_update, state, steps)[0]

    def flatten(self, observation: Any) -> np.ndarray:
        return np.array(self._spaces.flatten(observation), np.float32)

    def decode(self, action: Any) -> Any:
        vector, spec = np.array(action, np.float32), self._learner.spec
        if self._is_users:
            choices = np.split(vector, np.cumsum([spec.continuous, *spec.choices]))[1:-1]
            if any(each[each != 0].tolist() != [1] for each in choices):
                raise not_one_hot(self._learner.place("act"), spec)
        return self._spaces.decode(vector)

    def _call(self, function: Any, state: LoopState, *given: Any) -> tuple[LoopState, Any]:
        with jax.enable_x64(False):
            changes, key, result = _changes_by(function, self._learner, state, *given)
        arrays = [changes.get(at, old) for at, old in enumerate(state.arrays)]
        return LoopState(state.theta, arrays, key), result


@partial(jax.jit, static_argnums=0)
def _init(learner: CheckedLearner, theta: Array, key: Array) -> tuple[Any, ...]:
    # A learner may keep its key, so one from `PRNGKey` must get the type that lifetimes give.
    key, own = jax.random.split(jax.random.wrap_key_data(key) if key.dtype == np.uint32 else key)
    return theta, learner.init(theta, own), key


@partial(jax.jit, static_argnums=(0, 1))
def _changes_by(
    function: Callable[..., Any], learner: CheckedLearner, state: LoopState, *given: Any
) -> tuple[dict[int, Array], Array, Any]:
    """Only what has changed is returned, since XLA would copy the rest: a whole buffer a step."""
    key, own = jax.random.split(state.key)
    arrays, result = function(learner, state._replace(key=own), *given)
    return {at: new for at, new in enumerate(arrays) if new is not state.arrays[at]}, key, result


def _act(learner: CheckedLearner, state: LoopState, *seen: Any) -> tuple[list[Array], Array]:
    *arrays, action = learner.act(
        "act", state.theta, state.arrays, _step(learner, *seen), state.key
    )
    return arrays, action


def _best_action(learner: CheckedLearner, state: LoopState, observation: Any) -> tuple[Any, Array]:
    step, given = _step(learner, observation, 0, False, scoring=True), state[:2]
    if hasattr(learner.learner, "policy"):
        action = to_action(learner.spec, learner.policy(*given).output(step.observation))
    elif hasattr(learner.learner, "best_action"):
        action = learner.act("best_action", *given, step)[-1]
    else:
        action = learner.act("act", *given, step, state.key)[-1]
    limits = learner.spec.action_limits
    return [], action.clip(-limits, limits)


def _update(learner: CheckedLearner, state: LoopState, steps: Steps) -> tuple[list[Array], None]:
    steps = Steps(*map(jnp.float32, steps[:4]), *map(jnp.bool, steps[4:]))
    return learner.update(state.theta, state.arrays, steps, state.key), None


def _step(
    learner: CheckedLearner, observation: Any, reward: Any, first: Any, scoring: bool = False
) -> Step:
    seen, options = jnp.float32(observation), sum(learner.spec.choices)
    flags = jnp.bool(first), jnp.bool(scoring), jnp.ones(options, bool)
    return Step(seen.reshape(learner.spec.observations), jnp.float32(reward), *flags)
