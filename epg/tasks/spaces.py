"""Any flattenable Gymnasium space as flat vectors, flat actions back in their space, and masks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numba import types

from epg.core.errors import UsageError, show
from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.tasks.answers import NUMBERS, MisfitError, check_observation

# Bounds further apart than this stand for "no limit", as the largest float32 often does.
WIDEST_RESCALED_RANGE = 1e6
MINIGRID_ADVICE = ", as in --set task.wrappers=[minigrid.wrappers:ImgObsWrapper]."
_NO_CHOICES = np.zeros(0, int)

Decoder = Callable[[np.ndarray, np.ndarray], Any]  # continuous numbers, chosen options -> action

MASK = "action_mask"  # as Gymnasium and PettingZoo name it
METHOD = "action_masks"  # as Stable-Baselines3 does


class FlatSpaces:
    """Translates between an environment's spaces and the policy's vectors."""

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> None:
        for role, space in (("observation", observation_space), ("action", action_space)):
            if not _is_flattenable(space):
                raise UsageError(
                    f"the {role} space {space} does not flatten to a vector of fixed size. "
                    "Use Box, Discrete, MultiDiscrete, MultiBinary or Text, alone or within "
                    "Tuple, Dict or OneOf. task.wrappers can change a space"
                    + (MINIGRID_ADVICE if "MissionSpace" in str(space) else ".")
                )
        self._observation_space = observation_space
        self._observes_a_box = isinstance(observation_space, spaces.Box)
        self._flattened_as = (
            observation_space if self._observes_a_box else _with_float_boxes(observation_space)
        )
        self.bounded: list[bool] = []  # for each continuous number: [-1, 1] spans its range
        self._continuous = 0
        self._choices: list[int] = []
        self._decode = self._decoder(action_space)
        observations = spaces.flatdim(observation_space)
        self.shapes = Shapes(observations, self._continuous, tuple(self._choices))
        self._one_hot_starts = np.cumsum([0, *self._choices])[:-1]  # after the continuous part

    def flatten(self, observation: Any) -> Any:
        """Raises `MisfitError`."""
        is_plain = type(observation) is np.ndarray and observation.dtype.kind in NUMBERS
        if not (self._observes_a_box and is_plain and observation.size == self.shapes.observations):
            check_observation(self._observation_space, observation)
        if self._observes_a_box:
            return np.asarray(observation).ravel()
        return spaces.flatten(self._flattened_as, observation)

    def decode(self, action: np.ndarray) -> Any:
        """Return the member of the action space that a finite flat action stands for."""
        if not self._choices:
            return self._decode(action, _NO_CHOICES)
        chosen = action[self._continuous :].nonzero()[0] - self._one_hot_starts
        return self._decode(action, chosen)

    def _decoder(self, space: spaces.Space[Any]) -> Decoder:
        """Claim the next outputs of the policy for `space`, and return how to read them."""
        match space:
            case spaces.Box():
                at = slice(self._continuous, self._continuous + space.low.size)
                self._continuous = at.stop
                self.bounded += _bounded(space).ravel().tolist()
                into_box = _box_mapping(space)
                return lambda numbers, _: into_box(numbers[at])
            case spaces.Discrete():
                index = self._claim_choices([space.n]).start
                return lambda _, chosen: space.dtype.type(space.start + chosen[index])
            case spaces.MultiDiscrete():
                return self._array_decoder(space, space.nvec, space.start)
            case spaces.MultiBinary():
                return self._array_decoder(space, np.full(space.shape, 2), 0)
            case spaces.Text():
                return self._text_decoder(space)
            case spaces.Tuple():
                parts = [self._decoder(part) for part in space.spaces]
                return lambda *flat: tuple(part(*flat) for part in parts)
            case spaces.Dict():
                named = {name: self._decoder(part) for name, part in space.spaces.items()}
                return lambda *flat: {name: part(*flat) for name, part in named.items()}
            case spaces.OneOf():
                index = self._claim_choices([len(space.spaces)]).start
                parts = [self._decoder(part) for part in space.spaces]
                return lambda numbers, chosen: (
                    chosen[index],
                    parts[chosen[index]](numbers, chosen),
                )
        raise UsageError(f"a policy cannot act in the space {space}. Use one of Gymnasium's own.")

    def _claim_choices(self, options: Any) -> slice:
        start = len(self._choices)
        self._choices += [int(count) for count in np.ravel(options)]
        return slice(start, len(self._choices))

    def _array_decoder(self, space: spaces.Space[Any], options: np.ndarray, first: Any) -> Decoder:
        at = self._claim_choices(options)
        return lambda _, chosen: (chosen[at].reshape(options.shape) + first).astype(space.dtype)

    def _text_decoder(self, space: spaces.Text) -> Decoder:
        alphabet = sorted(space.character_set)
        length = self._claim_choices([space.max_length - space.min_length + 1]).start
        letters = self._claim_choices([len(alphabet)] * space.max_length)

        def decode(_numbers: np.ndarray, chosen: np.ndarray) -> str:
            return "".join(
                alphabet[i] for i in chosen[letters][: space.min_length + chosen[length]]
            )

        return decode


def _with_float_boxes(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Gymnasium's `flatten` would cut a value down to its Box's type."""
    match space:
        case spaces.Box():
            return spaces.Box(-np.inf, np.inf, space.shape, np.float64)
        case spaces.Dict():
            return spaces.Dict([(key, _with_float_boxes(x)) for key, x in space.spaces.items()])
        case spaces.Tuple():
            return spaces.Tuple(map(_with_float_boxes, space.spaces))
    return space


def _is_flattenable(space: spaces.Space[Any]) -> bool:
    try:
        return bool(space.is_np_flattenable) and spaces.flatdim(space) > 0
    except (AttributeError, NotImplementedError, ValueError):
        return False


def _bounded(space: spaces.Box) -> np.ndarray:
    half_range = space.high.astype(np.float64) / 2 - space.low.astype(np.float64) / 2
    return np.asarray(half_range <= WIDEST_RESCALED_RANGE / 2)


def box_table(space: spaces.Box) -> np.ndarray:
    """[4, size] the centre and radius that [-1, 1] is mapped onto, and the ends to clip it to."""
    whole = not np.issubdtype(space.dtype, np.floating)
    # Past these limits a cast from float64 to the space's type would overflow.
    limit = 2.0**62 if whole else float(np.finfo(space.dtype.name).max)
    low, high = (np.clip(end.astype(np.float64), -limit, limit) for end in (space.low, space.high))
    bounded = _bounded(space)
    centre = np.where(bounded, low / 2 + high / 2, np.clip(0.0, low, high))
    radius = np.where(bounded, high / 2 - low / 2, 1.0)
    return np.array([centre, radius, low, high]).reshape(4, -1)


def _box_mapping(space: spaces.Box) -> Callable[[np.ndarray], np.ndarray]:
    """An integer box is rounded too."""
    table, whole = box_table(space), not np.issubdtype(space.dtype, np.floating)
    shape, dtype, clipped = space.shape, space.dtype, np.empty(space.low.size)

    def into_box(numbers: np.ndarray) -> np.ndarray:
        _rescale(numbers, table, clipped)
        return (np.rint(clipped) if whole else clipped).reshape(shape).astype(dtype)

    return into_box


@compiled((types.float32[::1], types.float64[:, ::1], types.float64[::1]))
def _rescale(numbers: np.ndarray, table: np.ndarray, clipped: np.ndarray) -> None:
    for i in range(len(numbers)):
        centre, radius, low, high = table[:, i]
        clipped[i] = min(max(centre + radius * numbers[i], low), high)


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
