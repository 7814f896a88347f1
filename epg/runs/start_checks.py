"""Refuses an environment that would give a wrong result, before a new run starts on it."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from epg.core.errors import UsageError
from epg.core.settings import Settings
from epg.parallel.executor import Executor
from epg.rollout.stream import SamplingSettings
from epg.tasks.facts import Finding
from epg.tasks.settings import TaskSettings


def run_start_checks(executor: Executor, settings: Settings) -> Settings:
    """Return the settings, with room for any episodes that were seen to outlast the limit."""
    refuse_idle_ranges(executor, settings[TaskSettings])
    custom = settings[TaskSettings].custom_families()
    foreign = [each for each in custom if not each.takes_the_compiled_loop]
    checked = check_environments(executor, foreign, SamplingSettings in settings, quick=True)
    for task, findings in zip(foreign, checked, strict=True):
        for finding in (each for each in findings if each.is_a_fault):
            way_out = (
                " If it cannot repeat, add --set task.repeatable=false." * finding.breaks_repeats
            )
            raise UsageError(f"{task.env}: {finding.advice}{way_out}", "task.env")
    if foreign:
        executor.map(_refuse_seen_test_tasks, foreign)
    limit = max((each.episode_limit for findings in checked for each in findings), default=0)
    return (
        settings.replacing(replace(settings[TaskSettings], episode_limit=limit))
        if limit
        else settings
    )


def check_environments(
    executor: Executor, families: list[TaskSettings], holds_several: bool, quick: bool
) -> list[list[Finding]]:
    return executor.map(partial(_findings, holds_several, quick), families) if families else []


def refuse_idle_ranges(executor: Executor, task: TaskSettings) -> None:
    """Tasks would be reported as different, and be equal."""
    if foreign := task.custom_families():
        executor.map(_refuse_idle_ranges, foreign)


def _findings(holds_several: bool, quick: bool, task: TaskSettings) -> list[Finding]:
    from epg.tasks.checks import env_checks  # only workers load MuJoCo

    return env_checks.findings(
        task, holds_several, env_checks.QUICK if quick else env_checks.THOROUGH
    )


def _refuse_seen_test_tasks(task: TaskSettings) -> None:
    from epg.tasks.environments import refuse_seen_test_tasks

    refuse_seen_test_tasks(task)


def _refuse_idle_ranges(task: TaskSettings) -> None:
    from epg.tasks.environments import compiled_family, make_any_env, mujoco_model_of
    from epg.tasks.gym.random_physics import has_an_effect

    family = compiled_family(task)
    if not (ranges := (family.ranges if family else {}) | task.ranges()):
        return
    with closing(make_any_env(task)) as env:
        for quantity, ends in ranges.items():
            if set(ends) == {1} and quantity not in (family.ranges if family else {}):
                raise UsageError(f"task.{quantity} changes nothing at [1, 1].", f"task.{quantity}")
            if not has_an_effect(mujoco_model_of(env), quantity):
                raise UsageError(
                    f"a range for {quantity} would change nothing, since no {quantity} acts on the "
                    f"model of {task.env}. Leave it out.",
                    f"task.{quantity}",
                )
