"""Draws from a family that names its splits, or lists the tasks of each."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import gymnasium
import numpy as np

from epg.core.errors import UsageError, show
from epg.core.seeds import Purpose
from epg.core.task_data import identity_of, name_of, to_plain
from epg.tasks.facts import NOT_CHOSEN, TEST, TRAIN, VALIDATION, split_for, split_uses
from epg.tasks.gym.old_gym import takes_arguments

FIXED_TASKS = (Purpose.SURVEY, Purpose.PERIODIC_TEST, Purpose.TUNING, Purpose.TEST)
GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def spread_index(turn: int, size: int) -> int:
    """Any first few turns are spread evenly over a list, and `size` turns visit all of it."""
    stride = next(n for n in count(round(GOLDEN_SECTION * size)) if math.gcd(n, size) == 1)
    return turn * stride % size


@dataclass(frozen=True)
class Splits:
    """Either `listed` has the tasks of each name, or `sample(rng, name)` draws one."""

    names: tuple[str, ...]
    listed: Mapping[str, Any] | None = None
    sample: Any = None

    @classmethod
    def of_lists(cls, family: str, listed: Mapping[str, Any]) -> Self:
        for split, tasks in listed.items():
            if isinstance(tasks, str) or not (
                isinstance(tasks, Sequence | np.ndarray) and len(tasks)
            ):
                raise UsageError(
                    f"tasks[{split!r}] of {family} must be a list of tasks, not {show(tasks)}."
                )
        return cls(_checked(family, list(listed)), listed)

    @classmethod
    def of_draws(cls, family: str, names: Any, sample: Callable[..., Any]) -> Self:
        return cls(_checked(family, names), sample=sample)

    def draw(
        self, rng: np.random.Generator, chosen: str, purpose: int, task_index: int | None
    ) -> Any:
        split = split_for(self.names, chosen, purpose)
        if self.listed is None:
            return self.sample(rng, split)
        tasks = self.listed[split]
        if task_index is not None and purpose in FIXED_TASKS:
            return deepcopy(tasks[spread_index(task_index, len(tasks))])
        return deepcopy(tasks[int(rng.integers(len(tasks)))])

    def refuse_overlap(self, name: str, chosen: str, draws: int = 0) -> None:
        """Of `test` with a split that a run learns from. Unlisted tasks are drawn `draws` times."""
        if TEST not in self.names:
            return
        uses = split_uses(self.names, chosen)
        tests = {identity_of(task): task for task in self._tasks_of(TEST, draws)}
        for split in sorted({uses.training, uses.choosing, uses.tuning} - {TEST}):
            for task in self._tasks_of(split, draws):
                if identity_of(task) in tests:
                    raise UsageError(
                        f"{name} has the task {name_of(to_plain(task))[:100]} under both {split!r} "
                        f"and {TEST!r}, so its test would not be of unseen tasks. Keep it in one.",
                        "task.env",
                    )

    def _tasks_of(self, split: str, draws: int) -> Iterable[Any]:
        if self.listed is not None:
            return list(self.listed[split])
        rng = np.random.default_rng(self.names.index(split))
        return (self.sample(rng, split) for _ in range(draws))


class SplitEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives a family that has `splits` or `tasks` the usual `sample_task`, for its training."""

    def __init__(self, env: gymnasium.Env[Any, Any], splits: Splits) -> None:
        super().__init__(env)
        self.task_splits = splits

    def sample_task(self, rng: np.random.Generator) -> Any:
        return self.task_splits.draw(rng, NOT_CHOSEN, Purpose.TRAINING, None)


def with_splits(name: str, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Return `env` itself if it has none. It may use those two attributes for something else."""
    sample_task, names, listed = (
        env.get_wrapper_attr(key) if env.has_wrapper_attr(key) else None
        for key in ("sample_task", "splits", "tasks")
    )
    is_a_family = env.has_wrapper_attr("set_task")
    if isinstance(listed, Mapping) and is_a_family and (TRAIN in listed or not sample_task):
        return SplitEnv(env, Splits.of_lists(name, listed))
    if not sample_task:
        return env
    has_names = isinstance(names, tuple | list | str)
    if takes_arguments(sample_task, 2) and (has_names or not takes_arguments(sample_task, 1)):
        return SplitEnv(env, Splits.of_draws(name, names, sample_task))
    if isinstance(names, tuple | list) and TEST in map(str, names):
        raise UsageError(f"{name} has splits, so its method must be sample_task(rng, split).")
    return env


def _checked(name: str, names: Any) -> tuple[str, ...]:
    are_names = isinstance(names, tuple | list) and all(isinstance(each, str) for each in names)
    if not (are_names and set(names) - {VALIDATION, TEST}):
        raise UsageError(
            f"the splits of {name} must be names, with one to train on, as in "
            f"('train', 'test'), not {show(names)}."
        )
    for each in names:
        if each.lower() in (TRAIN, VALIDATION, TEST) and not each.islower():
            raise UsageError(f"{name} has the split {each!r}. Name it {each.lower()!r}.")
    return tuple(names)
