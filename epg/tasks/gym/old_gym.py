"""An environment that was written for old gym or older meta-RL code, as one of Gymnasium's."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from epg.core.messages import warn_from_job
from epg.core.seeds import seed_global_generators, small_seed

BATCH = 16  # `sample_tasks` may spread a batch evenly, so that a batch of one is always the same

Method = Callable[..., Any]

# What `make` puts round an environment. Each works with the conventions of one version only.
_MADE_WRAPPERS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "StepAPICompatibility")
_MOST_LAYERS = 32  # an attribute `env` may lead in a circle

Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class TaskMethods(NamedTuple):
    sample_task: Callable[[np.random.Generator], Any]
    set_task: Callable[[Any], Any]


def old_task_methods(
    find: Callable[[str], Method | None], reseed: Callable[[int], None]
) -> TaskMethods | None:
    """`find` looks up an environment's method, and `reseed` seeds all that it may draw from.

    None if it has no tasks, or today's methods.
    """
    one, many, indices = find("sample_task"), find("sample_tasks"), find("get_all_task_idx")
    reset_task = find("reset_task")
    setter = find("set_task") or reset_task

    def seeded(draw: Callable[[np.random.Generator], Any]) -> Callable[[np.random.Generator], Any]:
        def sample_task(rng: np.random.Generator) -> Any:
            reseed(small_seed(rng))
            return draw(rng)

        return sample_task

    if one and takes_arguments(one, 2) and not any(takes_arguments(one, n) for n in (0, 1)):
        return None  # it takes a split too
    if one and takes_arguments(one, 1):
        return TaskMethods(seeded(one), setter) if setter and setter is reset_task else None
    if indices and reset_task:  # PEARL's takes an index into the tasks that the constructor drew
        return TaskMethods(lambda rng: _one_of(indices(), rng), reset_task)
    if many and setter:
        return TaskMethods(seeded(lambda rng: _one_of(many(BATCH), rng)), setter)
    if one and setter:
        return TaskMethods(seeded(lambda _rng: one()), setter)
    if meta_reset := find("meta_reset"):
        return _known_by_their_seeds(meta_reset, reseed, passes_it=takes_arguments(meta_reset, 1))
    if reset_task and takes_arguments(reset_task, 0):
        return _known_by_their_seeds(reset_task, reseed, passes_it=False)
    return None


def _known_by_their_seeds(
    draw_and_set: Method, reseed: Callable[[int], None], passes_it: bool
) -> TaskMethods:
    def set_task(task: dict[str, int]) -> Any:
        reseed(task["seed"])
        return draw_and_set(task["seed"]) if passes_it else draw_and_set()

    return TaskMethods(lambda rng: {"seed": small_seed(rng)}, set_task)


def _one_of(tasks: Any, rng: np.random.Generator) -> Any:
    listed = list(tasks)
    return listed[rng.integers(len(listed))]


def takes_arguments(method: Method, arguments: int) -> bool:
    try:
        inspect.signature(method).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        return arguments > 0
    return True


def modernise(name: str, env: Any) -> Any:
    """Return `env` itself unless it looks old. It has `reset` and `step`."""
    layers = layers_of(env)
    if isinstance(env, gymnasium.Env) and not _looks_old(layers):
        return env
    limits = [each._max_episode_steps for each in layers if _is_made(each, ("TimeLimit",))]
    while _is_made(env, _MADE_WRAPPERS):
        env = env.env
    adapted = OldGym(name, env)
    if not any(limits):
        return adapted
    adapted.spec = EnvSpec("Adapted")  # which then tells of the limit
    return gymnasium.wrappers.TimeLimit(adapted, int(min(filter(None, limits))))


def warn_of_adapting(name: str) -> None:
    warn_from_job(f"{name} follows the conventions of old gym, and is adapted to Gymnasium's.")


def five_values(observation: Any, reward: Any, done: Any, info: Any) -> Step:
    info = dict(info) if isinstance(info, Mapping) else {}
    truncated = bool(done and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info


class OldGym(gymnasium.Env[Any, Any]):
    """Methods are looked up at each call, since a `meta_reset` may put others in their place."""

    def __init__(self, name: str, old: Any) -> None:
        self._name, self._old = name, old
        self.observation_space = modern_space(getattr(old, "observation_space", None))
        self.action_space = modern_space(getattr(old, "action_space", None))
        if methods := old_task_methods(lambda name: getattr(self, name, None), self._reseed):
            self.sample_task, self.set_task = methods
        told, layers = dict(getattr(old, "metadata", None) or {}), layers_of(old)
        modes = list(told.get("render_modes") or told.get("render.modes") or [])
        # Many never declared their modes.
        self._draws = _takes(layers, "render", "mode") and (not modes or "rgb_array" in modes)
        self.render_mode = "rgb_array" if self._draws else getattr(old, "render_mode", None)
        fps = told.get("render_fps") or told.get("video.frames_per_second")
        self.metadata = {"render_modes": ["rgb_array"] if self._draws else modes, "render_fps": fps}
        for checker in layers:  # gym's uses names that NumPy 2 has dropped
            if _is_made(checker, ("PassiveEnvChecker",)):
                checker.checked_reset = checker.checked_step = checker.checked_render = True

    def __getattr__(self, name: str) -> Any:
        for layer in [] if name.startswith("_") else layers_of(self._old):
            if hasattr(layer, name):
                return getattr(layer, name)
        raise AttributeError(name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        warn_of_adapting(self._name)
        if seed is not None:
            self._reseed(seed)
        passes_it = seed is not None and _takes(layers_of(self._old), "reset", "seed")
        answer = self._old.reset(seed=seed) if passes_it else self._old.reset()
        return answer if _has_info(answer, self.observation_space) else (answer, {})

    def step(self, action: Any) -> Any:
        answer = self._old.step(action)
        return five_values(*answer) if len(answer) == 4 else answer

    def render(self) -> Any:
        picture = self._old.render(mode="rgb_array") if self._draws else self._old.render()
        if picture is None:
            raise ValueError("its render method returns no picture in the mode 'rgb_array'.")
        return picture

    def close(self) -> None:
        if hasattr(self._old, "close"):
            self._old.close()

    def _reseed(self, seed: int) -> None:
        """Old code draws from anywhere, and its `seed`, if it has one, may do nothing."""
        seed_global_generators(seed)
        layers = layers_of(self._old)
        for rng in {getattr(layer, "np_random", None) for layer in layers}:
            if isinstance(rng, np.random.RandomState):
                rng.seed(seed)
            elif isinstance(rng, np.random.Generator):
                kind: Any = type(rng.bit_generator)
                rng.bit_generator.state = kind(seed).state
        for offset, space in enumerate((self._old.observation_space, self._old.action_space), 1):
            if hasattr(space, "seed"):
                space.seed(seed + offset)
        with warnings.catch_warnings(action="ignore"):  # gym's later versions call it deprecated
            for layer in reversed(layers):
                if callable(method := getattr(layer, "seed", None)):
                    method(seed)


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper inwards."""
    layers = [env]
    while hasattr(inner := getattr(layers[-1], "env", None), "step") and len(layers) < _MOST_LAYERS:
        layers.append(inner)
    return layers


def _is_made(layer: Any, names: tuple[str, ...]) -> bool:
    kind = type(layer)
    return kind.__name__ in names and kind.__module__.startswith(("gym.", "gymnasium."))


def _looks_old(layers: list[Any]) -> bool:
    """Of a subclass of Gymnasium's `Env`, which may have been ported by its import alone."""
    env = layers[0]

    def find(name: str) -> Any:
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    has_old_tasks = old_task_methods(find, seed_global_generators) is not None
    return has_old_tasks or not all(_takes(layers, "reset", key) for key in ("seed", "options"))


def _takes(layers: list[Any], method: str, keyword: str) -> bool:
    """Whether the innermost layer that the keyword would reach takes it."""
    for layer in layers:
        try:
            parameters = inspect.signature(getattr(layer, method)).parameters
        except (AttributeError, TypeError):
            return False
        except ValueError:  # compiled code may have no signature
            return isinstance(layer, gymnasium.Env) and method == "reset"
        is_named = keyword in parameters
        if not (is_named or any(each.kind is each.VAR_KEYWORD for each in parameters.values())):
            return False
        is_own = not str(getattr(layer, method).__module__).startswith(("gym.", "gymnasium."))
        is_whole = isinstance(layer, gymnasium.Env) and not isinstance(layer, gymnasium.Wrapper)
        if (is_named and is_own) or is_whole:
            return True  # it need not pass the keyword on
    return True


def _has_info(answer: Any, space: spaces.Space[Any]) -> bool:
    """An observation may itself be a pair that ends in a dict."""
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
        return False
    last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return not (isinstance(last, spaces.Dict) and set(last) == set(answer[1]))


def modern_space(space: Any) -> Any:
    """What is not one of gym's is returned as it is."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(space, spaces.Space):
        return space
    if "Box" in kinds:
        dtype: Any = np.dtype(getattr(space, "dtype", np.float32))
        return spaces.Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Text" in kinds:
        letters = "".join(sorted(space.character_set))
        return spaces.Text(space.max_length, min_length=space.min_length, charset=letters)
    if "Tuple" in kinds:
        return spaces.Tuple(map(modern_space, space.spaces))
    if "Dict" in kinds:
        return spaces.Dict([(name, modern_space(part)) for name, part in space.spaces.items()])
    return space
