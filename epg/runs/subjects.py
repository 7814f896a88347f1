"""Works out, before a test starts, how each theta is tested."""

from collections.abc import Sequence
from dataclasses import dataclass

from epg.algorithms.epg import deployed_plan
from epg.algorithms.lifetimes import probe
from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.learning.plan import Plan
from epg.parallel.executor import Executor
from epg.parallel.settings import ParallelSettings
from epg.runs import fitting, shipped, theta_file
from epg.runs.config import resolve, tuned_layer
from epg.runs.sections import is_a_setting
from epg.runs.theta_file import Theta
from epg.sampling.episode import Policy
from epg.tasks.registry import TWINS
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class Subject:
    """A theta, and the lifetime that it is tested in or the policy that it is the weights of."""

    theta: Theta
    plan: Plan | Policy

    @property
    def name(self) -> str:
        return shipped.label(self.theta.path)


def prepare(executor: Executor, thetas: Sequence[Theta], options: Table) -> list[Subject]:
    """Lay `options` over each theta's saved settings. There is a subject for each family."""
    misspelt = {  # which are not to pass for unused
        name: {key: value for key, value in values.items() if not is_a_setting(name, key)}
        for name, values in options.items()
    }
    resolve([misspelt, {"run": {"algo": thetas[0].meta["algorithm"]}}])
    parallel = ParallelSettings.read(options.get(ParallelSettings.NAME, {}))
    options = {name: values for name, values in options.items() if name != parallel.NAME}
    subjects = [_subjects(executor, theta, options) for theta in thetas]
    executor.settings = parallel
    if len({tuple(subject.plan.task for subject in each) for each in subjects}) > 1:
        raise UsageError(
            "these thetas were made on different tasks. Choose the same for all with --env, "
            "--split or --set task.KEY=VALUE."
        )
    return [subject for each in subjects for subject in each]


def _subjects(executor: Executor, theta: Theta, options: Table) -> list[Subject]:
    asked_env = options.get("task", {}).get("env")
    if not (env := asked_env or theta.meta["env"]):
        raise UsageError(f"{theta.path} does not record its environment. Give it with --env.")
    inherited = fitting.inherited_layer(theta, options)
    inherited["task"]["integrator"] = "model"  # scores are for the model's own, unless asked
    # And they are for Gymnasium's own environments.
    names = [each.env for each in TaskSettings.read({"env": env}).families()]
    inherited["task"]["compiled"] = TWINS.keys().isdisjoint(names)
    _refuse_unused(options, inherited)
    is_a_loss = theta_file.is_a_loss(theta.meta["settings"])
    settings = resolve([inherited, options], tuned_layer("epg", env) if is_a_loss else None)
    subjects = []
    for task in settings[TaskSettings].families():
        own, shapes = settings.replacing(task), probe(executor, task)
        if is_a_loss:
            subjects.append(Subject(theta, deployed_plan(fitting.fitted(theta, own, shapes))))
        else:
            subjects.append(Subject(theta, fitting.policy_of(theta, own, shapes)))
    return subjects


def _refuse_unused(options: Table, inherited: Table) -> None:
    sections = [*(name for name in inherited if name not in ("run", "ppo_share")), "parallel"]
    keys = ["ppo_share.end"] if "ppo_share" in inherited else []
    for section, values in options.items():
        for key in values:
            if section not in sections and f"{section}.{key}" not in keys:
                *some, last = [*(f"[{name}]" for name in sections), *keys]
                raise UsageError(
                    f"{section}.{key} has no effect in test mode, which reads {', '.join(some)} "
                    f"and {last}."
                )
