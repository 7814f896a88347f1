"""Which tasks a run draws."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from epg.core.custom_code import is_custom, reduce_with_definitions
from epg.core.errors import UsageError, blame, unknown
from epg.core.settings import INTERNAL, Keywords, Section, flat_settings, no_effect, setting
from epg.tasks.registry import (
    COMPILED_GYM_ENVS,
    FAMILIES,
    GOAL_SPLITS,
    RANGES,
    keys_read_by,
    suite_of,
)

READ_BY_ALL = ("wrappers", "wrapper_kwargs")
READ_BY_CUSTOM = ("kwargs", "repeatable", "metrics", "reuse")
READ_BY_AGENTS = ("policies", "policy_of")
METRIC_NAME = re.compile(r"\w[\w ./-]*")  # it heads a column, and must not be a formula there
CODE_NAME = re.compile(r"[\w.]+:[\w<>]+")
OUR_METRICS = ("return", "step_size")


def key_of(wrapper: str) -> str:
    """In `task.wrapper_kwargs`."""
    return wrapper.rpartition(":")[2]


def _choices_read_by(env: str) -> tuple[str, ...]:
    """Only building a user's own tells whether it is a robot, or has splits."""
    return keys_read_by(env) or ("integrator", "split") * is_custom(env)


def code_among(keywords: Any) -> list[str]:
    """Each module:Name among the wrappers' keywords, which may stand for a function or a space."""
    values = flat_settings(keywords).values() if isinstance(keywords, dict) else ()
    return [each for each in values if isinstance(each, str) and CODE_NAME.fullmatch(each)]


@dataclass(frozen=True)
class TaskSettings(Section):
    NAME: ClassVar[str] = "task"

    env: str = "DirHopper"
    """A family, a Gymnasium id, `gymnax/NAME` or `module:Name`. Commas join several."""
    kwargs: Keywords = setting(Keywords())
    """Keyword arguments for a Gymnasium id or your own environment, as in `--set
    task.kwargs.size=3`."""
    integrator: str = setting("model", choices=("model", "implicitfast"))
    """For the MuJoCo families and compiled Gymnasium environments: `model` or `implicitfast`."""
    split: str = "all"
    """For `GoalAnt`, `PointGoal`, `Navigation2D` and `GridGoal`: `all`, `right` or `left`. For a
    family that names its splits, one of those; `all` then trains on `train`."""
    hold: tuple[str, ...] = setting((), choices=("gravity", "mass", "thickness", "friction"))
    """For `RandomHopper` and `RandomWalker`: which of `"gravity"`, `"mass"`, `"thickness"` and
    `"friction"` stay fixed."""
    episode_limit: int = setting(10_000, least=1)
    """The step limit for an environment that declares none."""
    compiled: bool = True
    """If false, step Gymnasium's own environment in place of its compiled copy, as test mode does
    by default, or a JAX environment from Python."""
    repeatable: bool = True
    """If false, train even though a seed does not fix what the environment does."""
    mass: tuple[float, ...] = setting((), above=0)
    """For random physics: the range of the factor on each body's mass, as in `[0.5, 2]`."""
    friction: tuple[float, ...] = setting((), above=0)
    """The same for all friction."""
    damping: tuple[float, ...] = setting((), least=0)
    """The same for all damping."""
    gravity: tuple[float, ...] = setting((), least=0)
    """The same for gravity."""
    metrics: tuple[str, ...] = ()
    """Keys of `info` to track, beside `success`."""
    wrappers: tuple[str, ...] = ()
    """Wrappers to apply, each as `module:Name`."""
    wrapper_kwargs: Keywords = setting(Keywords())
    """A table of keywords for each wrapper's `Name`."""
    reuse: bool = True
    """If false, build even a slow environment anew for each job."""
    policies: str = setting("by_name", choices=("by_name", "shared", "separate"))
    """Which of several agents share a policy: `by_name`, `shared` or `separate`."""
    policy_of: Keywords = setting(Keywords())
    """A policy's name for an agent's name or pattern."""
    trial: int = field(default=0, metadata=INTERNAL)  # episodes that are played as one; 0 is off
    first_reward: float = field(default=0.0, metadata=INTERNAL)  # shown as a trial begins

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """A wrong value gets no list of choices, if the environment would refuse them all."""
        try:
            return super().read(values)
        except UsageError as error:
            env = str(values.get("env", cls.env))
            reads = {key for name in env.split(",") for key in _choices_read_by(name.strip())}
            for key in {"integrator", "split", "hold"} - reads:
                if f"task.{key}" in error.keys:
                    raise no_effect(f"task.{key}", f"on {env}") from None
            raise

    def __post_init__(self) -> None:
        if entry := FAMILIES.get(self.env):
            splits = entry.splits or GOAL_SPLITS
            if self.split not in (TaskSettings.split, *splits):
                with blame("task.split"):
                    raise unknown("task.split", self.split, splits)
        for key in self.metrics:
            if key.lower() in OUR_METRICS or not METRIC_NAME.fullmatch(key):
                raise UsageError(
                    f"task.metrics cannot track {key!r}. A key is made of letters, digits, spaces "
                    f"and _ . / -, and is not {' or '.join(OUR_METRICS)}.",
                    "task.metrics",
                )
        self._check_wrappers()
        if not all(isinstance(name, str) and name for name in self.policy_of.stored().values()):
            raise UsageError(
                "task.policy_of gives each agent its policy's name, as in "
                "task.policy_of.agent_0=red.",
                "task.policy_of",
            )
        for key, ends in self.ranges().items():
            if len(ends) != 2 or ends[0] > ends[1]:
                raise UsageError(
                    f"task.{key} must be the lowest and the highest factor, as in [0.5, 2], "
                    f"not {list(ends)}.",
                    f"task.{key}",
                )

    def __reduce__(self) -> tuple[Any, ...]:
        named = code_among(self.wrapper_kwargs.stored()) if self.wrappers else ()
        return reduce_with_definitions(self, *self.env.split(","), *self.wrappers, *named)

    @property
    def takes_the_compiled_loop(self) -> bool:
        is_plain = self.compiled and not (self.kwargs or self.metrics)
        is_compiled = self.env in FAMILIES or (self.env in COMPILED_GYM_ENVS and is_plain)
        return is_compiled and not (self.wrappers or self.trial)

    @property
    def is_built_in(self) -> bool:
        return bool(self.env in FAMILIES or suite_of(self.env)) and not self.wrappers

    def custom_families(self) -> list["TaskSettings"]:
        return [each for each in self.families() if not each.is_built_in]

    def for_building(self) -> "TaskSettings":
        """One environment serves all its splits."""
        return self if self.env in FAMILIES else replace(self, split=TaskSettings.split)

    def ranges(self) -> dict[str, tuple[float, ...]]:
        """Those that are given."""
        return {key: getattr(self, key) for key in RANGES if getattr(self, key)}

    def families(self) -> list["TaskSettings"]:
        """Split `env` at its commas. Of several families, each gets the keys that it can read."""
        names = [name.strip() for name in self.env.split(",")]
        if len(names) == 1:
            return [self]
        if len(set(names) - {""}) < len(names):
            raise UsageError(
                f"--env must name each family once, as in A,B, not {self.env!r}.", "task.env"
            )
        known = [keys_read_by(name) for name in names]
        reads = [
            (*self._read_by_all, *((*READ_BY_CUSTOM, "episode_limit") if keys is None else keys))
            for keys in known
        ]
        self.refuse_unread(sum(reads, ()))
        return [
            TaskSettings(name, **{key: getattr(self, key) for key in keys})
            for name, keys in zip(names, reads, strict=True)
        ]

    def refuse_unread(self, read: tuple[str, ...]) -> None:
        """Refuse a key that is not at its default, unless the environment reads it."""
        unread = [key for key in self.keys() if key not in ("env", *self._read_by_all, *read)]
        self.refuse_changes(unread, f"on {self.env}")

    @property
    def _read_by_all(self) -> tuple[str, ...]:
        """A wrapper may give any environment an info."""
        return (*READ_BY_ALL, "metrics") if self.wrappers else READ_BY_ALL

    def _check_wrappers(self) -> None:
        for name in self.wrappers:
            if not is_custom(name):
                raise UsageError(
                    "task.wrappers takes module:Name, as in gymnasium.wrappers:FlattenObservation, "
                    f"not {name!r}.",
                    "task.wrappers",
                )
        names = list(map(key_of, self.wrappers))
        for name, keywords in self.wrapper_kwargs.stored().items():
            if name not in names or not isinstance(keywords, dict):
                raise UsageError(
                    f"task.wrapper_kwargs.{name} must be a table of keywords for a Name in "
                    "task.wrappers, as in task.wrapper_kwargs.TimeLimit.max_episode_steps=100.",
                    "task.wrapper_kwargs",
                )
