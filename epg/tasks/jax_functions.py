"""An environment in gymnax's form, as pure functions of a policy's flat vectors. This loads JAX."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array, ShapeDtypeStruct

from epg.core.custom_code import describe
from epg.core.errors import UsageError, show, unknown
from epg.core.seeds import global_generators_kept, seed_global_generators
from epg.jit.trace import Trace, by_path, from_paths, trace_trees
from epg.tasks.gym.lookup import construct
from epg.tasks.jax_env import RESET, STEP, JaxEnvSource, JaxFacts, leaves_of, tree_of
from epg.tasks.registry import GYMNAX, is_gymnax
from epg.tasks.spaces import box_table

KEY = ShapeDtypeStruct((2,), np.uint32)
GYMNAXS_INFO = ("terminated", "truncated", "final_observation", "discount")
PICTURE_SIZE = 240


class Transition(NamedTuple):
    state: Any  # after an episode's end, the next one's first
    seen: list[Array]  # what that state shows
    final: list[Array]  # what the step led to, even at an end
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]  # its numbers


class _Results(NamedTuple):
    """Of the functions behind a `JaxEnv`."""

    state: Any
    seen: list[Array]
    reward: Array
    terminated: Array
    truncated: Array
    info: list[Array]


class _Inputs(NamedTuple):
    action: list[Any]
    key: Any


def build(source: JaxEnvSource) -> "JaxFunctions":
    """Every worker must compile the same constants, whatever a constructor draws."""
    keywords = source.keywords.values()
    with global_generators_kept(), jax.enable_x64(False), jax.ensure_compile_time_eval():
        seed_global_generators(0)
        if is_gymnax(source.name):
            return JaxFunctions(source.name, *_make(source.name.removeprefix(GYMNAX), keywords))
        built = construct(source.name, keywords, {})
        env, params = built if isinstance(built, tuple) else (built, built.default_params)
        return JaxFunctions(source.name, env, params)


def _make(name: str, keywords: dict[str, Any]) -> tuple[Any, Any]:
    """A keyword is one of its parameters, or else its constructor's."""
    import gymnax

    names = {each.lower(): each for each in gymnax.registered_envs}
    if name.lower() not in names:
        raise unknown("environment", GYMNAX + name, [GYMNAX + each for each in names.values()])
    env, params = gymnax.make(names[name.lower()])
    changes = {key: keywords.pop(key) for key in vars(params) if key in keywords}
    try:
        env, params = gymnax.make(names[name.lower()], **keywords) if keywords else (env, params)
    except TypeError as error:
        advice = f"Its parameters are: {', '.join(vars(params))}."
        raise UsageError(f"{GYMNAX}{name}: {error}. {advice}", "task.kwargs") from error
    return env, changed(GYMNAX + name, params, changes)


def changed(name: str, params: Any, task: Any) -> Any:
    """`params` with the `task`'s values, which must keep their shapes and types."""
    try:
        if isinstance(task, Mapping) and isinstance(params, Mapping):
            task = {**params, **task}
        elif isinstance(task, Mapping):
            is_a_tuple = isinstance(params, tuple)
            task = params._replace(**task) if is_a_tuple else dataclasses.replace(params, **task)
        return jax.tree.map(_like, params, task)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{show(task)} does not fit the default_params of {name}: {error}", "task.env"
        ) from error


def _like(default: Any, value: Any) -> np.ndarray:
    kind = jax.dtypes.canonicalize_dtype(np.asarray(default).dtype)
    array = np.asarray(value, kind)
    if array.shape != np.shape(default) or (kind.kind != "f" and np.any(array != value)):
        raise ValueError(f"{show(value)} has not the shape and type of {show(default)}.")
    return array


@dataclass(frozen=True, eq=False)
class JaxFunctions:
    """The parameters are an argument, so one compiled function serves every task."""

    name: str
    env: Any
    params: Any  # the defaults, which fix the spaces

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        with self._blamed("observation_space"), jax.ensure_compile_time_eval():
            return _as_gymnasiums(self.env.observation_space(self.params))

    @cached_property
    def action_space(self) -> spaces.Space[Any]:
        with self._blamed("action_space"), jax.ensure_compile_time_eval():
            return _as_gymnasiums(self.env.action_space(self.params))

    def reset(self, params: Any, key: Array) -> tuple[Any, list[Array]]:
        """The state, and what it shows."""
        with self._blamed("reset"):
            observation, state = self.env.reset(key, params)
            return jax.tree.map(jnp.asarray, state), self._leaves(observation)

    def step(self, params: Any, state: Any, action: list[Array], key: Array) -> Transition:
        with self._blamed("step"):
            answer = self.env.step(key, state, tree_of(self.action_space, iter(action)), params)
            if len(answer) != 6 or "final_observation" not in answer[5]:
                raise ValueError(
                    "as in gymnax 1, it must return (observation, state, reward, terminated, "
                    "truncated, info), with info['final_observation']"
                )
            observation, new, reward, terminated, truncated, info = answer
            return Transition(
                jax.tree.map(_as_at_reset, state, new),
                self._leaves(observation),
                self._leaves(info["final_observation"]),
                jnp.float32(reward).reshape(()),
                jnp.bool(terminated).reshape(()),
                jnp.bool(truncated).reshape(()),
                {
                    key: jnp.float32(each).reshape(())
                    for key, each in info.items()
                    if key not in GYMNAXS_INFO and getattr(each, "size", None) == 1
                },
            )

    def flatten(self, seen: list[Array]) -> Array:
        """[O] as `FlatSpaces.flatten` gives it."""
        pairs = zip(leaves_of(self.observation_space, self.observation_space), seen, strict=True)
        parts = [x.ravel() if _is_a_box(of) else x == jnp.arange(of.n) for of, x in pairs]
        return jnp.concatenate(parts, dtype=jnp.float32)

    def decode(self, action: Array) -> list[Array]:
        """The arrays of what `FlatSpaces.decode` gives."""
        simple, parts = leaves_of(self.action_space, self.action_space), []
        number, option = 0, sum(space.low.size for space in simple if _is_a_box(space))
        for space in simple:
            if _is_a_box(space):
                centre, radius, low, high = box_table(space).astype(np.float32)
                part = (centre + radius * action[number : number + len(low)]).clip(low, high)
                part, number = part if space.dtype.kind == "f" else part.round(), number + len(low)
            else:
                part, option = action[option : option + space.n].argmax(), option + space.n
            parts.append(part.reshape(space.shape).astype(_form_of(space).dtype))
        return parts

    def arrays_of(self, task: Any) -> dict[str, np.ndarray]:
        return by_path(changed(self.name, self.params, task))

    def trace(self) -> tuple[dict[str, Trace], JaxFacts]:
        def reset(old: _Results, params: Any, given: _Inputs) -> _Results:
            state, seen = self.reset(params, jax.random.wrap_key_data(given.key))
            return old._replace(state=(state, jnp.int32(0)), seen=seen)

        def step(old: _Results, params: Any, given: _Inputs) -> _Results:
            (state, clock), key = old.state, jax.random.wrap_key_data(given.key)
            new = self.step(params, state, given.action, jax.random.fold_in(key, clock + 2))
            # A picture after an episode's end must not show the next one's start.
            ended = new.terminated | new.truncated
            state = jax.tree.map(lambda *both: jax.lax.select(ended, *both), state, new.state)
            info = [new.info[key] for key in sorted(new.info)]
            return _Results._make([(state, clock + 1), new.final, *new[3:6], info])

        forms, info = self._forms
        traces = {RESET: trace_trees(reset, *forms), STEP: trace_trees(step, *forms)}
        limit = int(getattr(self.params, "max_steps_in_episode", 0))
        facts = JaxFacts(
            self.observation_space,
            self.action_space,
            limit if limit > 1 else 0,  # gymnax's base class has 1
            hasattr(self.env, "render") or self._is_classic or self._shows_an_image,
            info,
            self.arrays_of({}),
            traces[STEP][1],
        )
        return {name: trace for name, (trace, _) in traces.items()}, facts

    def draw(self, results: dict[str, np.ndarray], params: dict[str, np.ndarray], seen: Any) -> Any:
        """An RGB picture, from the vectors of a `JaxEnv`."""
        from matplotlib import colormaps
        from matplotlib import pyplot as plt
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        forms = self._forms[0]
        state, values = from_paths(forms[0], results).state[0], from_paths(forms[1], params)
        if hasattr(self.env, "render"):
            picture = self.env.render(state, values)
            drawn = picture[-1] if isinstance(picture, tuple) else picture
            if not hasattr(drawn, "figure"):  # gymnax's give (figure, axes), or an image in those
                return picture
            plt.close(figure := drawn.figure)
            canvas: Any = FigureCanvasAgg(figure)
            canvas.draw()
            return np.asarray(canvas.buffer_rgba())
        if self._is_classic:
            from gymnax.visualize.vis_gym import render_gym_frame

            return render_gym_frame(self.env.name, state, values)
        channels = np.atleast_3d(seen) != 0  # each has a colour, and the last lies on top
        top = (channels * np.arange(1, channels.shape[2] + 1)).max(2)
        picture = colormaps["cubehelix"](top / (channels.shape[2] + 1), bytes=True)
        zoom = -(-PICTURE_SIZE // max(top.shape))
        return picture.repeat(zoom, 0).repeat(zoom, 1)

    @property
    def _is_classic(self) -> bool:
        """gymnax draws these with Gymnasium."""
        return any(".classic_control." in each.__module__ for each in type(self.env).__mro__)

    @property
    def _shows_an_image(self) -> bool:
        return len(self.observation_space.shape or ()) in (2, 3)

    @cached_property
    def _forms(self) -> tuple[tuple[_Results, Any, _Inputs], tuple[str, ...]]:
        """Also the keys of `info`."""
        action = list(map(_form_of, leaves_of(self.action_space, self.action_space)))

        def play(params: Any, action: list[Array]) -> tuple[Any, Transition]:
            state, _ = self.reset(params, key := jax.random.key(0))
            return params, self.step(params, state, action, key)

        with jax.enable_x64(False):
            params, new = jax.eval_shape(play, changed(self.name, self.params, {}), action)
        state, keys = (new.state, ShapeDtypeStruct((), np.int32)), tuple(sorted(new.info))
        results = _Results._make([state, new.seen, *new[3:6], [new.info[key] for key in keys]])
        return (results, params, _Inputs(action, KEY)), keys

    def _leaves(self, observation: Any) -> list[Array]:
        space = self.observation_space
        pairs = zip(leaves_of(space, space), leaves_of(space, observation), strict=True)
        kinds = {True: jnp.float32, False: jnp.int32}
        return [jnp.asarray(x, kinds[_is_a_box(of)]).reshape(of.shape) for of, x in pairs]

    @contextmanager
    def _blamed(self, method: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            cause = describe(error).replace(str(error), str(error).partition("\n")[0].rstrip("."))
            raise UsageError(f"{method} of {self.name} failed: {cause}.", "task.env") from error


def _as_at_reset(old: Array, new: Any) -> Array:
    if (new := jnp.asarray(new)).dtype != old.dtype or new.shape != old.shape:
        raise TypeError(
            f"its state has {new.dtype}{list(new.shape)} where reset gave "
            f"{old.dtype}{list(old.shape)}"
        )
    return jax.lax.convert_element_type(new, old.dtype) if new.weak_type else new


def _as_gymnasiums(space: Any) -> spaces.Space[Any]:
    """A space of gymnax's, or of Gymnasium's."""
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict({key: _as_gymnasiums(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_as_gymnasiums, parts))
    if hasattr(space, "n") and not (space.shape or getattr(space, "start", 0)):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise TypeError(f"{space} is no Box, Discrete from 0, Dict or Tuple")
    shape = tuple(map(int, np.atleast_1d(space.shape)))
    low, high = (np.broadcast_to(np.float32(end), shape) for end in (space.low, space.high))
    is_whole = np.dtype(space.dtype).kind in "iu" and np.isfinite([low, high]).all()
    return spaces.Box(low, high, shape, np.int32 if is_whole else np.float32)


def _is_a_box(space: Any) -> bool:
    return isinstance(space, spaces.Box)


def _form_of(space: Any) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(space.shape, space.dtype if _is_a_box(space) else np.int32)
