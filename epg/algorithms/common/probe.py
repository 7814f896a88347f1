"""Builds an environment in the workers before a run, to learn its shapes and meet its errors."""

import sys
from contextlib import ExitStack, closing
from importlib import import_module
from itertools import product
from time import monotonic

import numpy as np

from epg.core.errors import blame
from epg.core.imports import gc_frozen
from epg.core.seeds import Purpose
from epg.core.shapes import JointShapes, Shapes
from epg.core.task_data import name_of, to_plain
from epg.parallel.executor import Executor
from epg.tasks.facts import EnvFacts
from epg.tasks.registry import FAMILIES, is_gymnax
from epg.tasks.settings import TaskSettings

SAMPLER = "epg.rollout.sampler"
MOST_DRAWS, DRAWING_S = 2000, 1.0  # a repeat is likely among up to 3 million tasks


@blame("task.env")
def probe(executor: Executor, task: TaskSettings) -> Shapes:
    """Build the environment on every rank, so that trouble shows before any work starts.

    There is a job a worker, so that they all import at once. The shapes are the first family's, or
    those of one with several agents, which no algorithm for several families takes.
    """
    workers = sum(executor.workers)
    found = executor.map(_shapes_of, list(product(task.families(), range(workers))))
    return next((each for each in found if isinstance(each, JointShapes)), found[0])


def facts_by_family(executor: Executor, task: TaskSettings) -> dict[str, EnvFacts]:
    """A built-in family need not be built for them."""
    entries = {each.env: FAMILIES[each.env] for each in task.families() if each.env in FAMILIES}
    known = {name: EnvFacts(True, each.splits, 0.0, False, None) for name, each in entries.items()}
    others = [each for each in task.families() if each.env not in FAMILIES]
    facts = executor.map(_facts_of, others) if others else []
    return known | {each.env: answer for each, answer in zip(others, facts, strict=True)}


def bounded_actions(executor: Executor, task: TaskSettings) -> list[bool]:
    """For each continuous action, whether it has bounds."""
    return executor.map(_bounded_actions, [task])[0]


def _bounded_actions(task: TaskSettings) -> list[bool]:
    from epg.rollout.sampler import open_task

    with closing(open_task(task, seed=0)[1]) as loop:
        return loop.bounded


def tasks_recur(executor: Executor, task: TaskSettings) -> bool:
    """Whether the family has so few tasks that training may well have met those of a test."""
    return executor.map(_tasks_recur, [task])[0]


def _tasks_recur(settings: TaskSettings) -> bool:
    from epg.rollout.python_loop import PythonLoop
    from epg.rollout.sampler import open_task
    from epg.tasks.answers import errors_as_failures
    from epg.tasks.environments import draw_task, make_any_env

    names, rng, deadline = set[str](), np.random.default_rng(0), monotonic() + DRAWING_S
    with ExitStack() as stack:
        loop = stack.enter_context(closing(open_task(settings, seed=0)[1]))
        if isinstance(loop, PythonLoop):
            env = loop.env
        else:
            env = stack.enter_context(closing(make_any_env(settings)))
        if not env.has_wrapper_attr("sample_task"):
            return True
        for _ in range(MOST_DRAWS):
            with errors_as_failures(quietly=True):
                name = name_of(to_plain(draw_task(env, settings, rng, None, Purpose.TEST)))
                if name in names:
                    return True
                names.add(name)
            if monotonic() > deadline:
                break
    return False


def _shapes_of(job: tuple[TaskSettings, int]) -> Shapes:
    task, number = job
    _import_simulation(task, family_first=number % 2 == 1)
    from epg.rollout.sampler import open_task
    from epg.tasks.environments import facts_of, refuse_unbuildable

    refuse_unbuildable(task)
    if not task.takes_the_compiled_loop and (joint := facts_of(task).joint_shapes):
        return joint
    _, loop = open_task(task, seed=0)
    loop.close()
    return loop.shapes


def _import_simulation(task: TaskSettings, family_first: bool) -> None:
    """With an empty cache, some workers compile the family while the others compile the loop."""
    if SAMPLER not in sys.modules:
        with gc_frozen():
            from epg.tasks.environments import compiled_family

            if family_first and task.takes_the_compiled_loop:
                compiled_family(task)
            import_module(SAMPLER)
            if not is_gymnax(task.env):
                import_module("epg.rollout.compiled_loop")


def _facts_of(task: TaskSettings) -> EnvFacts:
    from epg.tasks.environments import facts_of

    return facts_of(task)
