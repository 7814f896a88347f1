"""Test mode's entry: works out how each saved theta is tested, and then tests them all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.common.probe import facts_by_family, probe, tasks_recur
from epg.algorithms.epg.jobs import refuse_large_states
from epg.algorithms.registry import ThetaKind
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError
from epg.core.messages import warn
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Settings, Table, flat_settings, no_effect
from epg.core.shapes import Shapes
from epg.core.statistics import failure_value, fill_failures
from epg.core.task_data import name_of
from epg.evaluate.budget import PROTOCOL_KEYS, budget_for, in_equal_shares, with_budget
from epg.evaluate.loss import LossTarget
from epg.evaluate.policy import AdaptingTarget, PolicyTarget
from epg.evaluate.result import EvalResult, EvalTarget, Overrides, is_the_start, run_folder_of
from epg.evaluate.tester import FILMED_TASKS, Tester
from epg.evaluate.trials import TrialTarget
from epg.parallel.batch import ParallelSettings
from epg.parallel.executor import Executor
from epg.rl.moments import Moments
from epg.runs.config.layers import resolve, tuned_layer
from epg.runs.config.secrets import hide_secrets, refuse_missing_secrets
from epg.runs.config.sections import is_a_setting, refuse_without_effect
from epg.runs.config.sizes import refuse_too_large
from epg.runs.folder import RunFolder
from epg.runs.recorder import SNAPSHOT
from epg.runs.start_checks import refuse_idle_ranges
from epg.runs.thetas import reuse, shipped, theta_file
from epg.runs.thetas.theta_file import Theta
from epg.runs.thetas.trust import require_trust
from epg.tasks.facts import TEST, split_uses
from epg.tasks.registry import COMPILED_GYM_ENVS, RANGES, protocol_of
from epg.tasks.settings import TaskSettings

KINDS: dict[ThetaKind, Callable[[Theta, Settings, Shapes, Overrides], EvalTarget]] = {
    "loss": LossTarget.load,
    "policy": PolicyTarget.load,
    "adapting policy": AdaptingTarget.load,
    "policy for trials": TrialTarget.load,
}
UNTRAINED = "Training has not changed this theta: it is the one that its run started from"
TUNINGS = "tunings"  # in a run's folder
BASELINE_TASKS = 32  # for a level beside learning curves


def evaluate_all(
    executor: Executor,
    targets: Sequence[EvalTarget],
    seed: int,
    tasks: int,
    against: Sequence[str],
    compares: bool = False,
    keeps_all: bool = False,
    pools: bool = False,
) -> list[EvalResult]:
    """If it `compares`, lifetimes are scored on their way too. `keeps_all` is of the policies."""
    finished = [target for target in targets if not target.LEARNS]
    if against and finished and (not compares or len(finished) == len(targets)):
        raise UsageError(
            f"--against {','.join(against)} compares two ways to learn within a lifetime, and "
            f"{shipped.label(finished[0].theta.path)} is a finished policy. Leave it out."
        )
    testers = {}
    for task in dict.fromkeys(target.task for target in targets):
        if (count := in_equal_shares(task, tasks)) > tasks:
            warn(f"{task.env} is tested on {count} tasks, to have equally many of each kind.")
        seeds = [job_seed(seed, Purpose.TEST, index=i) for i in range(count)]
        keeps = count if keeps_all else FILMED_TASKS
        testers[task] = Tester(
            executor, seed, seeds, against, compares, keeps, pools=pools, tunings=_tunings(targets)
        )
    return [_evaluate(testers[target.task], target) for target in targets]


def _tunings(targets: Sequence[EvalTarget]) -> list[Path]:
    runs = filter(None, (run_folder_of(target.theta) for target in targets))
    return list(dict.fromkeys(run.path / TUNINGS for run in runs))


def selection_scores(
    executor: Executor, targets: Sequence[EvalTarget], seed: int, tasks: int
) -> tuple[np.ndarray, set[str]]:
    """[targets, tasks] from the split that a baseline is tuned on; and those tasks' names."""
    seeds = [job_seed(seed, Purpose.TUNING, epoch=1, index=i) for i in range(tasks)]
    tester = Tester(
        executor, seed, seeds, (), compares=False, keeps=0, has_controls=False, pools=True
    )
    results = [target.evaluate(tester) for target in targets]
    scores = np.array([each.scores["theta"] for each in results])
    return fill_failures(scores, failure_value(scores)), set(map(name_of, results[0].tasks))


def _evaluate(tester: Tester, target: EvalTarget) -> EvalResult:
    result = with_initial(tester, target.evaluate(tester))
    for row in result.rows:
        if failed := np.isnan(scores := result.scores[row]).sum():
            jobs = "lifetimes" if target.LEARNS else "episodes"
            warn(
                f"{failed} of {len(scores)} {jobs} for {row!r} failed, which counts against theta."
            )
    own = target.theta.meta.get(theta_file.LEARNED_ON)
    tasks = [*result.tasks, *([own.get("task")] if isinstance(own, dict) else [])]
    are_distinct = len(set(map(name_of, tasks))) == len(tasks)
    is_unseen = are_distinct and not tasks_recur(tester.executor, target.task)
    notes = [*[UNTRAINED] * is_the_start(target.theta), *result.notes]
    splits = _splits_of(tester.executor, target.task)
    setup = ", ".join(filter(None, [target.budget and target.budget.describe(), result.setup]))
    return replace(result, setup=setup, is_unseen=is_unseen, splits=splits, notes=notes)


def _splits_of(executor: Executor, task: TaskSettings) -> tuple[str, ...]:
    return sum((each.splits for each in facts_by_family(executor, task).values()), ())


def _with_test_split(executor: Executor, settings: Settings, options: Table) -> Settings:
    """The split that theta was trained on gives way to `test`, unless one is asked for."""
    if not (splits := _splits_of(executor, task := settings[TaskSettings])):
        return settings
    if task.split == options.get("task", {}).get("split"):
        split = split_uses(splits, task.split).test
    else:
        split = TEST if TEST in splits else split_uses(splits, task.split).training
    return settings.replacing(replace(task, split=split))


def prepare(
    executor: Executor,
    thetas: Sequence[Theta],
    options: Table,
    trust: bool = False,
    episodes: int = 0,
) -> list[EvalTarget]:
    """Lay `options` over each theta's saved settings. There is a target for each family."""
    misspelt = {  # which are not to pass for unused
        name: {key: value for key, value in values.items() if not is_a_setting(name, key)}
        for name, values in options.items()
    }
    resolve([misspelt, {"run": {"algo": thetas[0].meta["algorithm"]}}])
    parallel = ParallelSettings.read(options.get(ParallelSettings.NAME, {}))
    options = {name: values for name, values in options.items() if name != parallel.NAME}
    _refuse_unused(options, [_readable_by(theta) for theta in thetas])
    targets = [_targets(executor, x, _read_by(x, options), trust, episodes) for x in thetas]
    executor.settings = parallel
    if len({tuple(target.task for target in each) for each in targets}) > 1:
        raise UsageError(
            "these thetas were made on different tasks. Choose the same for all with --env, "
            "--split or --set task.KEY=VALUE."
        )
    return [target for each in targets for target in each]


def _targets(
    executor: Executor, theta: Theta, options: Table, trust: bool, episodes: int
) -> list[EvalTarget]:
    if not (env := options.get("task", {}).get("env") or theta.meta["env"]):
        raise UsageError(f"{theta.path} does not record its environment. Give it with --env.")
    if theta_file.LEARNED_ON in theta.meta:
        warn(f"{theta.path} learned a single task, and is tested on new ones.")
    targets, kind = [], theta_file.kind_of(theta.meta["settings"])
    if episodes and kind == "policy":
        raise UsageError(
            f"--episodes shows how a method adapts, and {shipped.label(theta.path)} is a finished "
            "policy. --tasks sets how many episodes it plays."
        )
    for index in range(len(TaskSettings.read({"env": env}).families())):
        settings = _settings_for(theta, options, env, index)
        require_trust(theta.path, settings.table(), options, trust)
        refuse_missing_secrets(theta.path, settings.table(), can_be_set=True)
        refuse_without_effect(settings, [options])
        refuse_too_large(settings, shapes := probe(executor, settings[TaskSettings]))
        if options.get("task", {}).keys() & set(RANGES):
            refuse_idle_ranges(executor, settings[TaskSettings])
        overrides = _overrides(theta, options, settings)
        settings = _with_test_split(executor, settings, options)
        if kind != "policy" and (
            budget := budget_for(executor, settings[TaskSettings], episodes, options)
        ):
            refuse_too_large(settings := with_budget(settings, budget), shapes)
            target: Any = KINDS[kind](theta, settings, shapes, overrides)
            targets.append(replace(target, budget=budget))
        else:
            targets.append(KINDS[kind](theta, settings, shapes, overrides))
    refuse_large_states(executor, [each.spec for each in targets if isinstance(each, LossTarget)])
    return targets


def baselines_in_training(
    executor: Executor, against: Sequence[str], trust: bool, thetas: Sequence[Theta]
) -> list[EvalResult]:
    """Tests with the settings and the split of the runs' periodic tests, for their baselines."""
    targets: list[EvalTarget] = []
    for theta in thetas:
        settings = resolve([reuse.inherited_layer(theta, {})])
        kind, task = theta_file.kind_of(theta.meta["settings"]), settings[TaskSettings]
        if kind == "policy":
            continue
        if len(task.families()) > 1 or (targets and task != targets[0].task):
            raise UsageError("--against needs runs on one family, with the same [task] settings.")
        require_trust(theta.path, settings.table(), {}, trust)
        refuse_missing_secrets(theta.path, settings.table(), can_be_set=False)
        targets.append(KINDS[kind](theta, settings, probe(executor, task), {}))
    if not targets:
        raise UsageError("--against needs a run of a method that adapts, and has saved a theta.")
    run_seed = thetas[0].meta["settings"]["run"]["seed"]
    seeds = periodic_test_seeds(run_seed, in_equal_shares(targets[0].task, BASELINE_TASKS))
    tester = Tester(executor, 0, seeds, against, compares=False, keeps=0, has_controls=False)
    tester = replace(tester, pools=True, tunings=_tunings(targets))
    return [target.evaluate(tester) for target in targets]


def _settings_for(theta: Theta, options: Table, env: str, index: int) -> Settings:
    """Those of the test on one of the families of `env`."""
    inherited = reuse.inherited_layer(theta, options)
    inherited["task"]["integrator"] = "model"  # scores are for the model's own, unless asked
    # And they are for Gymnasium's own environments.
    names = [each.env for each in TaskSettings.read({"env": env}).families()]
    inherited["task"]["compiled"] = COMPILED_GYM_ENVS.keys().isdisjoint(names)
    is_a_loss = theta_file.is_a_loss(theta.meta["settings"])
    settings = resolve(
        [inherited, options], tuned_layer("epg", names[index]) if is_a_loss else None
    )
    return settings.replacing(settings[TaskSettings].families()[index])


def _overrides(theta: Theta, options: Table, settings: Settings) -> Overrides:
    """The settings that the options have changed from a plain test's. None is one that is gone."""
    hidden = theta_file.secrets_changed_since(theta, settings)
    if not any(options.values()):
        return hidden
    env = theta.meta["env"] or settings[TaskSettings].env
    families = [each.env for each in TaskSettings.read({"env": env}).families()]
    index = families.index(name) if (name := settings[TaskSettings].env) in families else 0
    plain = _settings_for(theta, {} if theta.meta["env"] else {"task": {"env": env}}, env, index)
    before, after = (flat_settings(hide_secrets(each.table())) for each in (plain, settings))
    # With another environment, its own defaults are no news.
    asked = {"task.env", *flat_settings(options), *(key for key in before if key.count(".") > 1)}
    departs = PROTOCOL_KEYS if protocol_of(settings[TaskSettings].env) else ()
    return hidden | {
        key: after.get(key)
        for key in before | after
        if key in asked and (before.get(key) != after.get(key) or key in departs)
    }


def _readable_by(theta: Theta) -> list[str]:
    """The sections, in brackets, and the single keys."""
    names = theta_file.inheritable(theta.meta["settings"])
    sections = [f"[{name}]" for name in (*names, "parallel") if name != "ppo_share"]
    sections = [name for name in sections if not is_custom(name)]  # a user's loss has none
    return sections + (["ppo_share.end"] if "ppo_share" in names else [])


def _is_among(readable: Sequence[str], section: str, key: str) -> bool:
    return f"[{section}]" in readable or f"{section}.{key}" in readable


def _read_by(theta: Theta, options: Table) -> Table:
    """Among thetas of several kinds, each takes the options that mean something to it."""
    readable = _readable_by(theta)
    return {
        section: {key: value for key, value in values.items() if _is_among(readable, section, key)}
        for section, values in options.items()
    }


def _refuse_unused(options: Table, readable_by_each: Sequence[list[str]]) -> None:
    *some, last = readable = list(dict.fromkeys(chain.from_iterable(readable_by_each)))
    for section, values in options.items():
        for key in values:
            if f"{section}.{key}" in reuse.ONLY_FOR_TRAINING:
                raise no_effect(f"{section}.{key}", "in test mode")
            if not _is_among(readable, section, key):
                raise UsageError(
                    f"{section}.{key} has no effect in test mode, which reads {', '.join(some)} "
                    f"and {last}."
                )


def with_initial(tester: Tester, result: EvalResult) -> EvalResult:
    """It is left as it is unless theta lies in a run's folder, beside that run's start."""
    theta = result.target.theta
    if not (RunFolder.of_theta(theta.path) and "initial" not in result.scores):
        return result
    if not (file := theta.path.with_name(f"{SNAPSHOT.format(0)}.npz")).exists():
        return result
    alone = replace(tester, against=(), keeps=0, pools=True)
    initial = _under(result.target, theta_file.load(file)).evaluate(alone)
    description = "the policy that its run started from, with the same settings"
    return replace(
        result,
        scores=result.scores | {"initial": initial.scores["theta"]},
        metrics=result.metrics | {"initial": initial.metrics["theta"]},
        rows=result.rows | {"initial": description},
        episodes=result.episodes and {**result.episodes, "initial": initial.episodes["theta"]},
    )


def _under(target: Any, theta: Theta) -> EvalTarget:
    """A policy's normaliser is part of its theta."""
    changes: dict[str, Any] = {"theta": theta}
    if isinstance(target, PolicyTarget | TrialTarget):
        changes["policy"] = replace(target.policy, moments=Moments.stored_in(theta.arrays))
    elif isinstance(target, AdaptingTarget):
        policy = replace(target.inner_loop.policy, moments=Moments.stored_in(theta.arrays))
        changes["inner_loop"] = replace(target.inner_loop, policy=policy)
    changed: EvalTarget = replace(target, **changes)
    return changed
