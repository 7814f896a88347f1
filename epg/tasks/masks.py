"""Reads an environment's action mask: which options of its discrete actions it forbids now."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from epg.core.errors import show
from epg.core.shapes import Shapes
from epg.tasks.answers import NUMBERS, MisfitError
from epg.tasks.spaces import FlatSpaces

MASK = "action_mask"  # as Gymnasium and PettingZoo name it
METHOD = "action_masks"  # as Stable-Baselines3 does


def mask_in(observation: Any, info: Any) -> Any:
    """As the environment gave it. None if it gave none."""
    for holder in (info, observation):
        if hasattr(holder, "keys") and holder.get(MASK) is not None:  # quicker than isinstance
            return holder[MASK]
    return None


class ActionMasks:
    """A mask is one array over all the options, or is nested as for `Space.sample`."""

    def __init__(self, action_space: spaces.Space[Any], env: Any = None) -> None:
        """`env` is asked for its masks, if it has a method for them."""
        self._space, self._shapes = action_space, _shapes_of(action_space)
        self._ask: Callable[[], Any] | None = None
        with suppress(AttributeError):
            self._ask = method if callable(method := env.get_wrapper_attr(METHOD)) else None

    def given(self, observation: Any, info: Any) -> Any:
        """The mask as the environment gave it, or None."""
        if not self._shapes.choices:
            return None
        mask = mask_in(observation, info)
        return self._ask() if mask is None and self._ask else mask

    def forbidden(self, observation: Any, info: Any) -> np.ndarray | None:
        """[A] in the columns of a flat action. None if there is no mask.

        Where a choice has no option left, its first is allowed, as in `Space.sample`.
        """
        if (mask := self.given(observation, info)) is None:
            return None
        forbidden = np.zeros(self._shapes.actions, bool)
        forbidden[self._shapes.continuous :] = ~self._allowed(mask)
        for at in self._shapes.choice_columns:
            forbidden[at.start] &= not forbidden[at].all()
        return forbidden

    def _allowed(self, mask: Any) -> np.ndarray:
        options = sum(self._shapes.choices)
        if mask is None or not options:
            return np.ones(options, bool)
        with suppress(ValueError):  # ragged
            if (flat := np.asarray(mask).ravel()).dtype.kind in NUMBERS:
                if flat.size == options:
                    return np.asarray(flat > 0)
                if isinstance(self._space, spaces.MultiBinary) and 2 * flat.size == options:
                    return np.column_stack([flat != 1, flat != 0]).ravel()  # 2 leaves it free
        if isinstance(self._space, spaces.Dict) and isinstance(mask, Mapping):
            mask = [mask.get(name) for name in self._space.spaces]
        if isinstance(mask, tuple | list) and 0 < len(mask) == len(self._parts):
            pairs = zip(self._parts, mask, strict=True)
            return np.concatenate([part._allowed(each) for part, each in pairs])
        raise MisfitError(
            f"the {MASK} {' '.join(show(mask).split())} does not fit {self._space}. Give a 0 or a "
            f"1 for each of its {options} options."
        )

    @cached_property
    def _parts(self) -> list["ActionMasks"]:
        match space := self._space:
            case spaces.Dict():
                return list(map(ActionMasks, space.spaces.values()))
            case spaces.Tuple():
                return list(map(ActionMasks, space.spaces))
            case spaces.MultiDiscrete():
                return [ActionMasks(space[i]) for i in range(len(space.nvec))]
        return []


def _shapes_of(action_space: spaces.Space[Any]) -> Shapes:
    return FlatSpaces(spaces.Discrete(1), action_space).shapes
