"""Draws from a family that names its splits, or lists the tasks of each."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import gymnasium
import numpy as np

from epg.core.errors import UsageError, show
from epg.core.seeds import Purpose
from epg.core.task_data import identity_of, name_of, to_plain
from epg.tasks.gym.old_tasks import takes_arguments
from epg.tasks.split_names import NOT_CHOSEN, TEST, TRAIN, VALIDATION, split_for, split_uses

FIXED_TASKS = (Purpose.PERIODIC_TEST, Purpose.TUNING, Purpose.TEST)
GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def spread_index(turn: int, size: int) -> int:
    """Any first few turns are spread evenly over a list, and `size` turns visit all of it."""
    stride = next(n for n in count(round(GOLDEN_SECTION * size)) if math.gcd(n, size) == 1)
    return turn * stride % size


class Splits(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives a family that has `splits` or `tasks` the usual `sample_task`, for its training."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], names: Sequence[str], listed: Mapping[str, Any] | None
    ) -> None:
        super().__init__(env)
        self.names, self._listed = tuple(names), listed

    def sample_task(
        self,
        rng: np.random.Generator,
        chosen: str = NOT_CHOSEN,
        purpose: int = Purpose.TRAINING,
        task_index: int | None = None,
    ) -> Any:
        split = split_for(self.names, chosen, purpose)
        if self._listed is None:
            return self.env.get_wrapper_attr("sample_task")(rng, split)
        tasks = self._listed[split]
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
        if self._listed is not None:
            return list(self._listed[split])
        sample_task = self.env.get_wrapper_attr("sample_task")
        rng = np.random.default_rng(self.names.index(split))
        return (sample_task(rng, split) for _ in range(draws))


def with_splits(name: str, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Return `env` itself if it has none. It may use those two attributes for something else."""
    sample_task, names, listed = (
        env.get_wrapper_attr(key) if env.has_wrapper_attr(key) else None
        for key in ("sample_task", "splits", "tasks")
    )
    is_a_family = env.has_wrapper_attr("set_task")
    if isinstance(listed, Mapping) and is_a_family and (TRAIN in listed or not sample_task):
        for split, tasks in listed.items():
            if isinstance(tasks, str) or not (
                isinstance(tasks, Sequence | np.ndarray) and len(tasks)
            ):
                raise UsageError(
                    f"tasks[{split!r}] of {name} must be a list of tasks, not {show(tasks)}."
                )
        return Splits(env, _checked(name, list(listed)), listed)
    if not sample_task:
        return env
    has_names = isinstance(names, tuple | list | str)
    if takes_arguments(sample_task, 2) and (has_names or not takes_arguments(sample_task, 1)):
        return Splits(env, _checked(name, names), None)
    if isinstance(names, tuple | list) and TEST in map(str, names):
        raise UsageError(f"{name} has splits, so its method must be sample_task(rng, split).")
    return env


def _checked(name: str, names: Any) -> Sequence[str]:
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
