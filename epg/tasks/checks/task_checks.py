"""Checks a family's `sample_task` and `set_task`. For workers only."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np

from epg.core.errors import show
from epg.core.seeds import seed_global_generators
from epg.core.task_data import to_plain
from epg.tasks.answers import errors_as_failures
from epg.tasks.checks.traces import trace
from epg.tasks.environments import Env, seed_spaces
from epg.tasks.facts import Finding, fault, unrepeatable

DRAWS, PLAYED = 64, 6


def drawing(env: Env) -> Finding:
    if not env.has_wrapper_attr("sample_task"):
        return Finding("Tasks", "one; sample_task(rng) and set_task(task) would make it a family")
    tasks = _drawn(env)
    # In another order, or tasks that take turns would pass.
    if to_plain(_drawn(env, order=-1)) != to_plain(tasks):
        return unrepeatable(
            "Tasks",
            "do not follow from the rng",
            "sample_task gave other tasks for the same rng, so a run would not repeat. Draw only "
            "from its argument, not from self.np_random or a generator of your own.",
        )
    if to_plain(_drawn(env, global_seed=DRAWS)) != to_plain(tasks):
        return Finding(
            "Tasks",
            "come from a global generator",
            "sample_task draws from random or numpy.random. epg seeds those, but any other use of "
            "them changes the tasks. Draw from its argument, as in rng.uniform(-1, 1).",
        )
    if odd := [task for task in tasks if not _is_plain(task)]:
        return Finding(
            "Tasks",
            "are not plain data",
            f"sample_task gave {show(to_plain(odd[0]))}, which reports cannot hold or tell from "
            "another task. Return numbers, text, arrays, and lists or dicts of those.",
        )
    if (count := len(_different(tasks))) > 1:
        return Finding(
            "Tasks", f"{count} different in {DRAWS} draws, as {show(to_plain(tasks[0]))}"
        )
    if to_plain(tasks[0]) == {}:  # which is how a family says so
        return Finding("Tasks", "one")
    return Finding(
        "Tasks",
        "are all the same",
        f"sample_task gave {show(to_plain(tasks[0]))} in all of {DRAWS} draws. Draw the task from "
        "rng, and return it. For a single task, leave out sample_task and set_task.",
    )


def effects(env: Env, steps: int) -> Iterator[Finding]:
    """All plays have the same seed and actions. The environment is known to repeat under a seed."""
    if not env.has_wrapper_attr("sample_task") or len(tasks := _different(_drawn(env))) < 2:
        return
    set_task, first_plays = env.get_wrapper_attr("set_task"), []
    for task in tasks[:PLAYED]:
        if not _is_taken(set_task, task):
            continue
        first_plays.append(trace(env, 0, steps))
        if trace(env, 0, steps) != first_plays[-1]:
            yield _lost("the task changed between episodes")
            return
    if any(play != first_plays[0] for play in first_plays):
        yield Finding("set_task", "changes what happens, and lasts through resets")
    elif _works_after_reset(env, tasks[:PLAYED], steps):
        yield _lost("a task has an effect only if it is set after reset")
    else:  # no fault, since random actions may never come upon a rare reward
        yield Finding(
            "set_task",
            "has no effect on random play",
            f"{len(first_plays)} tasks gave the same observations and rewards for {steps:,} random "
            "steps. Have set_task store the task and step use it. If only a rare reward tells "
            "tasks apart, a lifetime may never find it: add a denser one.",
        )


def _is_taken(set_task: Callable[[Any], Any], task: Any) -> bool:
    with errors_as_failures(quietly=True):
        set_task(deepcopy(task) if _is_plain(task) else task)
        return True
    return False


def _lost(symptom: str) -> Finding:
    advice = "Let only set_task change it: reset and step must not draw, clear or alter it."
    return fault("set_task", "does not survive a reset", f"{symptom}. {advice}")


def _works_after_reset(env: Env, tasks: list[Any], steps: int) -> bool:
    set_task = env.get_wrapper_attr("set_task")
    with suppress(Exception):  # a family need not allow this
        plays = [trace(env, 0, steps, partial(set_task, task)) for task in tasks]
        return any(play != plays[0] for play in plays)
    return False


def _drawn(env: Env, global_seed: int = 0, order: int = 1) -> list[Any]:
    sample_task, tasks = env.get_wrapper_attr("sample_task"), []
    for seed in range(DRAWS)[::order]:
        seed_global_generators(global_seed + seed)
        seed_spaces(env, seed)
        with errors_as_failures(quietly=True):
            tasks.append(sample_task(np.random.default_rng(seed)))
    return tasks[::order]


def _different(tasks: list[Any]) -> list[Any]:
    """What is not plain data may differ unseen."""
    return list(
        {repr(to_plain(task)) if _is_plain(task) else id(task): task for task in tasks}.values()
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return _is_plain(value.tolist())
    if is_dataclass(value) and not isinstance(value, type):
        return _is_plain(vars(value) if hasattr(value, "__dict__") else to_plain(value))
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)
