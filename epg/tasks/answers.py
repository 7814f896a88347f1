"""Checks what an environment's `reset` and `step` give, and which of its errors end a run."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from epg.core.custom_code import describe
from epg.core.errors import EpgError, show
from epg.core.messages import warn_from_job
from epg.tasks.mujoco_import import spoilt_physics

NUMBERS = "biuf"  # as kinds of dtype

# A wrong type of answer is wrong under every seed, and a machine's trouble is no policy's fault.
FATAL = (EpgError, OSError, MemoryError, ImportError)
SEEDS_TRIED = 16  # before failing is taken to be the rule
_noted: set[tuple[type, str, int | None]] = set()


class MisfitError(EpgError):
    """A value is of the wrong type, shape or space. One that is only not finite is a failure."""


def check_observation(space: spaces.Space[Any], value: Any) -> None:
    """The bounds of a Box are not read, so they are not checked."""
    try:
        fits = _fits(space, value)
    except (KeyError, IndexError, TypeError, ValueError):
        fits = False
    if not fits:
        shown = " ".join(show(value).split())
        raise MisfitError(
            f"the observation {shown} does not fit {space}. Change the observation, or "
            "observation_space."
        )


def reward_of(reward: Any, env: Any) -> float:
    """NaN if MuJoCo spoilt the step."""
    if spoilt_physics:
        spoilt_physics.clear()
        if warnings := getattr(getattr(env.unwrapped, "data", None), "warning", None):
            warnings.number[:] = 0  # MuJoCo reports only the first of each kind
        return math.nan
    return float(one_number("reward", reward))


def flag_of(name: str, flag: Any) -> bool:
    if flag is not None and one_number(name, flag) not in (0, 1):
        raise MisfitError(f"step gave {show(flag)} for {name}. Return True or False.")
    return bool(flag)


def one_number(name: str, value: Any) -> Any:
    try:
        number = np.asarray(value)  # some environments give an array of one
        if number.dtype.kind in NUMBERS:
            return number.item()
        if not isinstance(number.item(), str | bytes):
            return float(number.item())  # such as a Decimal
    except (TypeError, ValueError):
        pass
    raise MisfitError(f"step gave the {name} {' '.join(show(value).split())}. Return one number.")


def _fits(space: spaces.Space[Any], value: Any) -> bool:
    match space:
        case spaces.Dict():
            return all(_fits(part, value[name]) for name, part in space.spaces.items())
        case spaces.Tuple():
            return all(_fits(*pair) for pair in zip(space.spaces, value, strict=True))
        case spaces.OneOf():
            return 0 <= value[0] < len(space) and _fits(space[value[0]], value[1])
        case spaces.Discrete():
            return bool(np.size(value) == 1 and value % 1 == 0 <= value - space.start < space.n)
        case spaces.Box() | spaces.MultiDiscrete() | spaces.MultiBinary():
            numbers = np.asarray(value)
            if numbers.dtype.kind == "O":
                numbers = np.array([float(each) for each in numbers.flat])
            if numbers.dtype.kind not in NUMBERS or numbers.size != math.prod(space.shape):
                return False
            if isinstance(space, spaces.Box):
                return True
            index = numbers.reshape(space.shape) - getattr(space, "start", 0)
            return bool(
                ((index % 1 == 0) & (index >= 0) & (index < getattr(space, "nvec", 2))).all()
            )
    return not isinstance(space, spaces.Text) or space.contains(value)


def raise_if_fatal(error: Exception) -> None:
    if isinstance(error, FATAL):
        raise error


def note_failure(error: Exception) -> None:
    """Unless it is fatal, tell the user: once for each line that raises."""
    raise_if_fatal(error)
    last = traceback.extract_tb(error.__traceback__)[-1]
    if (place := (type(error), last.filename, last.lineno)) not in _noted:
        _noted.add(place)
        warn_from_job(f"an error of the environment counts as a failure: {describe(error)}")


@contextmanager
def errors_as_failures(quietly: bool = False) -> Iterator[None]:
    """An error that is not fatal ends the block."""
    try:
        yield
    except Exception as error:
        (raise_if_fatal if quietly else note_failure)(error)
