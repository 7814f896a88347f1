"""Works out, before a test starts, the lifetime that each theta is tested in."""

from collections.abc import Sequence
from dataclasses import dataclass

from epg.algorithms.epg import deployed_plan
from epg.algorithms.lifetimes import probe
from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.learning.plan import Plan
from epg.parallel.executor import Executor
from epg.parallel.settings import ParallelSettings
from epg.runs import shipped, theta_file
from epg.runs.config import resolve, tuned_layer
from epg.runs.theta_file import Theta
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class Subject:
    """A theta, and the lifetime that it is tested in."""

    theta: Theta
    plan: Plan

    @property
    def name(self) -> str:
        return shipped.label(self.theta.path)


def prepare(executor: Executor, thetas: Sequence[Theta], options: Table) -> list[Subject]:
    """Lay `options` over each theta's saved settings. There is a subject for each family."""
    parallel = resolve([options])[ParallelSettings]  # a misspelt key is not to pass for unused
    options = {name: values for name, values in options.items() if name != parallel.NAME}
    subjects = [_subjects(executor, theta, options) for theta in thetas]
    executor.settings = parallel
    if len({tuple(subject.plan.task for subject in each) for each in subjects}) > 1:
        raise UsageError(
            "these thetas were evolved on different tasks. Choose the same for all with --env, "
            "--split or --set task.KEY=VALUE."
        )
    return [subject for each in subjects for subject in each]


def _subjects(executor: Executor, theta: Theta, options: Table) -> list[Subject]:
    asked_env = options.get("task", {}).get("env")
    if not (env := asked_env or theta.meta["env"]):
        raise UsageError(f"{theta.path} does not record its environment. Give it with --env.")
    inherited = theta_file.inherited_layer(theta, options)
    inherited["task"]["integrator"] = "model"  # scores are for the model's own, unless asked
    _refuse_unused(options, inherited)
    settings, subjects = resolve([inherited, options], tuned_layer("epg", env)), []
    for task in settings[TaskSettings].families():
        fitted = theta_file.fitted(theta, settings.replacing(task), probe(executor, task))
        subjects.append(Subject(theta, deployed_plan(fitted)))
    return subjects


def _refuse_unused(options: Table, inherited: Table) -> None:
    for section, values in options.items():
        for key in values:
            if section not in inherited or (section == "ppo_share" and key != "end"):
                read = ", ".join(f"[{name}]" for name in inherited if name != "ppo_share")
                raise UsageError(
                    f"{section}.{key} has no effect in test mode, which reads {read}, "
                    "[parallel] and ppo_share.end."
                )
