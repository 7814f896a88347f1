"""An environment in gymnax's form, as a Gymnasium environment. This loads no JAX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from epg.core.custom_code import reduce_with_definitions
from epg.core.flat import Forms
from epg.core.info_metrics import FINAL_SUCCESS, SUCCESS
from epg.core.settings import Keywords
from epg.jit import library
from epg.tasks.registry import is_gymnax

RESET, STEP = "an environment's reset", "an environment's step"
FAMILY_ATTRIBUTES = ("sample_task", "splits", "tasks")


@dataclass(frozen=True)
class JaxEnvSource:
    """The `jit.library.Source` of an environment's two functions."""

    name: str
    keywords: Keywords
    version: str = ""  # gymnax's

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_definitions(self, self.name)

    @property
    def has_users_code(self) -> bool:
        return not is_gymnax(self.name) or bool(self.keywords.variables)

    def build(self) -> Any:
        """Its `JaxFunctions`."""
        return resolve_name("epg.tasks.jax_functions:build")(self)

    def trace(self) -> Any:
        return self.build().trace()


class JaxFacts(NamedTuple):
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    limit: int  # of an episode's steps, as its parameters give it; 0 if they do not
    can_render: bool
    info: tuple[str, ...]  # the keys of the numbers in it
    params: dict[str, np.ndarray]  # the defaults, by each array's path
    forms: list[Forms]  # of the functions' three vectors: the results, the parameters, the inputs


def has_gymnaxs_form(built: Any) -> bool:
    """With its parameters, as `gymnax.make` returns it, or without."""
    env = built[0] if isinstance(built, tuple) and built else built
    return not isinstance(env, gymnasium.Env) and "default_params" in dir(env)


class JaxEnv(gymnasium.Env[Any, Any]):
    """A task is the environment's parameters, or a dict of some of them."""

    def __init__(self, source: JaxEnvSource, built: Any = None) -> None:
        """`built` is a user's environment, which may draw tasks."""
        programs, facts = library.load(source)
        self.source, self.facts = source, facts
        self.observation_space, self.action_space = facts.observation_space, facts.action_space
        vectors, views = zip(*map(library.allocate, facts.forms), strict=True)
        self._results, self.params, self._inputs = views
        self._reset, self._step = (programs[name].bound_to(*vectors) for name in (RESET, STEP))
        self._seen, self._action = _under(".seen", self._results), _under(".action", self._inputs)
        self._info = dict(zip(facts.info, _under(".info", self._results), strict=True))
        self._set_params(facts.params)
        self.render_mode = "rgb_array" if facts.can_render else None
        self.metadata = {"render_modes": ["rgb_array"] * facts.can_render}
        env = built[0] if isinstance(built, tuple) else built
        vars(self).update({x: getattr(env, x) for x in FAMILY_ATTRIBUTES if hasattr(env, x)})
        if hasattr(env, "sample_task") or hasattr(env, "tasks"):
            self.set_task = lambda task: self._set_params(self._functions.arrays_of(task))
        elif facts.limit:  # which a task could change
            self.spec = EnvSpec("gymnax", max_episode_steps=facts.limit)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._inputs[".key"][:] = self.np_random.integers(2**32, size=2)
        self._reset()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        for place, part in zip(self._action, leaves_of(self.action_space, action), strict=True):
            place[...] = part
        self._step()
        results, info = self._results, {key: float(each) for key, each in self._info.items()}
        ends = bool(results[".terminated"]), bool(results[".truncated"])
        return self._observation(), float(results[".reward"]), *ends, info

    def render(self) -> Any:
        return self._functions.draw(self._results, self.params, self._observation())

    def has_metrics(self, named: Sequence[str]) -> bool:
        """Whether its `info` is to be read."""
        return bool(named or {SUCCESS, FINAL_SUCCESS} & set(self.facts.info))

    @cached_property
    def _functions(self) -> Any:
        return self.source.build()

    def _set_params(self, arrays: dict[str, np.ndarray]) -> None:
        for path, array in arrays.items():
            self.params[path][...] = array

    def _observation(self) -> Any:
        return tree_of(self.observation_space, (each.copy()[()] for each in self._seen))


def leaves_of(space: spaces.Space[Any], value: Any) -> list[Any]:
    """The arrays in a member of the space, or the simple spaces in the space itself."""
    if isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in leaves_of(part, value[key])]
    if isinstance(space, spaces.Tuple):
        return [x for at, part in enumerate(space) for x in leaves_of(part, value[at])]
    return [value]


def tree_of(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    """Undo `leaves_of`."""
    if isinstance(space, spaces.Dict):
        return {key: tree_of(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(tree_of(part, leaves) for part in space)
    return next(leaves)


def _under(field: str, views: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The items of a field that is a list."""
    count = sum(path.startswith(f"{field}[") for path in views)
    return [views[f"{field}[{at}]"] for at in range(count)]
