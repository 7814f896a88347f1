"""Typed, checked settings. Each section is a frozen dataclass beside the code that reads it."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date, time
from functools import cache
from typing import Any, ClassVar, Self, TypeVar, cast, get_args, get_origin

import numpy as np

from epg.core import redaction
from epg.core.errors import UsageError, blame, show, unknown
from epg.core.secrets import expand, secrets_in, variables_in
from epg.core.worker_status import in_a_worker


@dataclass(frozen=True)
class Keywords:
    """Kept as JSON text, so that settings stay hashable and no callee can change them."""

    text: str = "{}"
    # The environment variables that it names. They go to every worker, and into no file.
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @classmethod
    def read(cls, name: str, table: Any) -> "Keywords":
        if not isinstance(table, Mapping):
            raise UsageError(
                f"{name} must be a table, as in --set {name}.size=3, not {show(table)}."
            )
        table = _storable(name, table)
        variables = tuple((each, os.environ.get(each, "")) for each in sorted(variables_in(table)))
        _guard_output(keywords := cls(json.dumps(table, sort_keys=True), variables))
        return keywords

    def stored(self) -> dict[str, Any]:
        return dict(json.loads(self.text))

    def values(self) -> dict[str, Any]:
        """For the user's code, which may print them."""
        for name, value in self.variables:
            if not value:
                raise UsageError(
                    f"a setting has {{env:{name}}}, but the environment variable {name} is not set."
                )
        _guard_output(self)
        return dict(expand(self.stored(), dict(self.variables)))

    def __bool__(self) -> bool:
        return self != Keywords()

    def __str__(self) -> str:
        return self.text


@cache
def _guard_output(keywords: Keywords) -> None:
    if redaction.learn(secrets_in(keywords.stored(), dict(keywords.variables))) and in_a_worker():
        redaction.filter_output()


def _storable(name: str, value: Any) -> Any:
    """What both config.toml and a theta's JSON can hold."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date | time):  # which is how TOML reads 2024-05-01
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_storable(name, item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(f"{name}.{key}", item) for key, item in value.items()}
    raise UsageError(
        f"{name} must be a number, text, true or false, or a list or table of those, not "
        f"{'None' if value is None else 'of type ' + type(value).__name__}."
    )


Table = dict[str, dict[str, Any]]  # section -> key -> value, as in a TOML file


def flat_settings(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flat_settings(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat


def as_text(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


@dataclass(frozen=True)
class Bounds:
    """The values that a setting, or each item of a list setting, may take."""

    least: float | None = None
    above: float | None = None
    most: float | None = None
    choices: Sequence[str] = ()
    or_custom: bool = False  # beside the choices, a user's module:Name

    def check(self, name: str, value: Any) -> None:
        if self.choices and value not in self.choices and not (self.or_custom and ":" in value):
            raise unknown(name, value, self.choices)
        if self.least is not None and value < self.least:
            raise UsageError(f"{name} must be at least {self.least:,}, not {value}.")
        if self.above is not None and value <= self.above:
            raise UsageError(f"{name} must be above {self.above:,}, not {value}.")
        if self.most is not None and value > self.most:
            raise UsageError(f"{name} must be at most {self.most:,}, not {value}.")


INTERNAL = {"internal": True}  # the metadata of a field that only epg sets, and no file holds


def setting(default: Any, **bounds: Any) -> Any:
    """Declare a field of a section, with the keywords of `Bounds`."""
    return field(default=default, metadata={"bounds": Bounds(**bounds)})


def no_effect(key: str, circumstance: str, advice: str = "") -> UsageError:
    return UsageError(f"{key} has no effect {circumstance}. Leave it out{advice}.", key)


Idle = Iterator[tuple[str, Sequence[str]]]  # circumstances, each with its keys as section.key


@dataclass(frozen=True)
class Section:
    """One table of a config file. Rules that span several keys go in `__post_init__`."""

    NAME: ClassVar[str]

    @classmethod
    def keys(cls) -> list[str]:
        return [spec.name for spec in fields(cls) if spec.metadata != INTERNAL]

    @classmethod
    def choices(cls) -> list[tuple[str, Sequence[str]]]:
        """The keys that take one of a few names, with those."""
        bounds = {spec.name: spec.metadata.get("bounds", Bounds()) for spec in fields(cls)}
        return [(key, each.choices) for key, each in bounds.items() if each.choices]

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """Build the section from those of `values` that are its own, checking each."""
        checked = {}
        for spec in (each for each in fields(cls) if each.name in values.keys() & cls.keys()):
            with blame(name := f"{cls.NAME}.{spec.name}"):
                bounds = spec.metadata.get("bounds", Bounds())
                checked[spec.name] = check_value(name, values[spec.name], spec.type, bounds)
        return cls(**checked)

    def values(self) -> dict[str, Any]:
        """What `read` takes. An empty table of keywords is left out."""
        given = {key: getattr(self, key) for key in self.keys()}
        return {
            key: value.stored() if isinstance(value, Keywords) else value
            for key, value in given.items()
            if value != Keywords()
        }

    def idle(self, values: Mapping[str, Any]) -> Idle:
        """The keys that this section leaves without effect. `values` are the whole run's."""
        return iter(())

    def refuse_changes(self, keys: Iterable[str], circumstance: str) -> None:
        """Refuse any of these keys that is not at its default, wherever it came from."""
        for key in keys:
            if getattr(self, key) != (default := getattr(type(self), key)):
                name, usual = (
                    f"{self.NAME}.{key}",
                    list(default) if isinstance(default, tuple) else default,
                )
                undo = f", or if a preset or file sets it, add --set {name}={str(usual).lower()}"
                raise no_effect(name, circumstance, undo)

    def refuse_unchosen(self, choice: str, keys_of: Mapping[str, Sequence[str]]) -> None:
        """`keys_of` has the keys that only some values of the key `choice` read."""
        chosen = getattr(self, choice)
        unread = [
            key for keys in keys_of.values() for key in keys if key not in keys_of.get(chosen, ())
        ]
        self.refuse_changes(unread, f"when {self.NAME}.{choice} is {chosen!r}")


S = TypeVar("S", bound=Section)


class Settings:
    """The sections of one run, looked up by class: `settings[TaskSettings].env`."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self._sections = {type(section): section for section in sections}

    def __getitem__(self, kind: type[S]) -> S:
        return cast(S, self._sections[kind])

    def get(self, kind: type[S]) -> S | None:
        return cast(S | None, self._sections.get(kind))

    def __contains__(self, kind: type[Section]) -> bool:
        return kind in self._sections

    def __iter__(self) -> Iterator[Section]:
        return iter(self._sections.values())

    def replacing(self, *sections: Section) -> "Settings":
        return Settings([*self._sections.values(), *sections])

    def table(self) -> Table:
        return {section.NAME: section.values() for section in self._sections.values()}


def check_value(name: str, value: Any, kind: Any, bounds: Bounds) -> Any:
    """Return `value` as a `kind` within `bounds`, or say what is wrong with it."""
    if kind is Keywords:
        return Keywords.read(name, value)
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            raise UsageError(f"{name} must be a list in square brackets, not {show(value)}.")
        if len(value) > LONGEST_LIST:
            raise UsageError(f"{name} may have {LONGEST_LIST:,} items, not {len(value):,}.")
        return tuple(check_value(name, item, get_args(kind)[0], bounds) for item in value)
    converted = _convert(value, kind)
    if converted is None:
        raise UsageError(f"{name} must be {_KIND_NAMES[kind]}, not {show(value)}.")
    bounds.check(name, converted)
    return converted


LONGEST_LIST = 100_000
LARGEST_NUMBER = 1e38  # about the largest float32
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def _convert(value: Any, kind: type) -> Any:
    if kind is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if kind is bool or isinstance(value, bool):
        return value if kind is type(value) else None
    value = value.item() if isinstance(value, np.generic) else value
    if not (isinstance(value, int | float) and abs(value) < LARGEST_NUMBER):
        return None
    # A count may be written 1e6.
    return kind(value) if kind is float or value == math.floor(value) else None


def linear(start: float, end: float, span: float, progress: float) -> float:
    """Go from `start` to `end` over the first `span` of a run, then stay. Both are fractions."""
    if progress >= span:
        return end
    return start + (end - start) * progress / span


def schedule_length(run: Mapping[str, Any]) -> tuple[int, int]:
    """The epochs and steps that schedules are laid over: the length that [run] had at first."""
    first = run["schedule_epochs"], run["schedule_steps"]
    return first if any(first) else (run["epochs"], run["total_steps"])
