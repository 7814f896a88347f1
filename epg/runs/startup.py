"""Checks everything about a run, new or resumed, and only then touches its folder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from epg.algorithms.common.probe import facts_by_family, probe
from epg.algorithms.evolved.spec import STATE
from epg.algorithms.protocol import Driver, Export
from epg.algorithms.registry import builder_for
from epg.core.errors import UsageError, blame
from epg.core.messages import warn
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.learners.theta import INITIAL_THETA
from epg.parallel.batch import LEAST_TIMEOUT_S, ParallelSettings
from epg.parallel.executor import Executor
from epg.runs import checkpoint
from epg.runs.checkpoint import Checkpoint, Position
from epg.runs.code_changes import note_other_platform, platform_of, rescore_best, with_code_of_now
from epg.runs.config.files import cite_files
from epg.runs.config.layers import PathLike, merge, user_path
from epg.runs.config.secrets import changed_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.config.sizes import refuse_too_large
from epg.runs.folder import Lock, RunFolder
from epg.runs.metrics import SavedRows, read_rows
from epg.runs.run_settings import Layers, for_new_run, for_resumed_run, state_for_loss
from epg.runs.start_checks import run_start_checks
from epg.runs.thetas import ancestry, reuse
from epg.runs.thetas.theta_file import Theta, kind_of
from epg.runs.thetas.trust import code_named_in, remember, uses_of_variables
from epg.runs.tuning_cache import start_credit_from_ppo
from epg.tasks.facts import EnvFacts, split_uses
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

RUNS_OF_A_PLAN = ("seed-*/checkpoint", "*=*/checkpoint", "*=*/seed-*/checkpoint")


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    lock: Lock
    settings: Settings
    driver: Driver
    start: Checkpoint
    rows: SavedRows


@contextmanager
def open_run(
    executor: Executor, layers: Layers, out: PathLike | None, resume: bool, trust: bool = False
) -> Iterator[OpenRun]:
    """No other job can write the folder meanwhile."""
    folder = None if out is None else RunFolder(user_path(out))
    if is_resumed(folder, resume) and folder:
        with closing(Lock(folder.lock)) as lock:
            with cite_files(layers):
                run = _resume(executor, layers, folder, lock, trust)
            yield run
        return
    with cite_files(layers):
        settings, init = for_new_run(layers, trust)
        given = state_for_loss(settings)
        shapes = _probe(executor, settings)
        settings = run_start_checks(executor, settings)
        settings = start_credit_from_ppo(executor, settings, merge(layers))
        settings, driver = driver_for(executor, settings, shapes, init)
        meta_learns = kind_of(settings.table()) != "policy"
        facts = facts_by_family(executor, settings[TaskSettings])
        start = Checkpoint(settings.table(), Position(), driver.init() | given, {})
        start = with_code_of_now(executor, settings, replace(start, platform=platform_of(executor)))
        start = replace(start, started_from=ancestry.for_new_run(settings.table(), init))

    folder = folder or RunFolder.new(settings)
    folder.make()
    with closing(Lock(folder.lock)) as lock:
        is_resumed(folder, resume=False)  # another job may have been quicker
        remember(code_named_in(settings.table()) | uses_of_variables(settings.table()))
        checkpoint.save(folder.checkpoint, start)
        folder.write_config(settings)
        _describe_tasks(folder, settings[TaskSettings], facts, meta_learns)
        yield OpenRun(folder, lock, settings, driver, start, SavedRows([], {}))


def _describe_tasks(
    folder: RunFolder, task: TaskSettings, facts: dict[str, EnvFacts], meta_learns: bool
) -> None:
    for family in (families := task.families()):
        if meta_learns and len(families) == 1 and not facts[family.env].has_tasks:
            warn(
                f"{family.env} has no sample_task and set_task, so it runs as a single task, which "
                f"theta may simply memorise. The built-in families are {', '.join(FAMILIES)}."
            )
        if splits := facts[family.env].splits:
            uses = split_uses(splits, family.split)
            folder.log(
                f"{family.env} trains on the split {uses.training!r}, and chooses its best theta "
                f"on {uses.choosing!r}"
            )


def is_resumed(folder: RunFolder | None, resume: bool) -> bool:
    """Refuses a folder in which a new run would overwrite something."""
    if folder is None:
        if resume:
            raise UsageError("--resume needs --out, the folder of the run to continue.")
        return False
    if checkpoint.exists(folder.checkpoint):
        if resume:
            return True
        raise UsageError(
            f"{folder.path} already holds a run. Add --resume to continue it, "
            "or choose another --out."
        )
    if any(any(folder.path.glob(each)) for each in RUNS_OF_A_PLAN):
        raise UsageError(
            f"{folder.path} holds several runs. To go on with them, repeat their command, with "
            "its --seeds and --sweep, and add --resume."
        )
    if folder.holds_a_run():
        raise UsageError(
            f"{folder.path} already holds a run's files, but no checkpoint for --resume. "
            "Choose another --out; --init starts from a saved theta."
        )
    return False


def planned_settings(
    layers: Layers, folder: RunFolder | None, resume: bool, trust: bool
) -> tuple[Settings, Theta | None]:
    """Those that `open_run` would start from, found without building or writing anything."""
    if is_resumed(folder, resume) and folder:
        saved, _ = checkpoint.load(folder.checkpoint)
        return for_resumed_run(layers, saved.settings, folder, trust), None
    settings, init = for_new_run(layers, trust)
    state_for_loss(settings)
    return settings, init


def driver_for(
    executor: Executor, settings: Settings, shapes: Shapes, init: Theta | None
) -> tuple[Settings, Driver]:
    """The settings are fitted to `init`."""
    run, theta = settings[RunSettings], None
    build = builder_for(run.algo, settings[TaskSettings].env, shapes)
    if init:
        with blame("run.init"):
            settings = reuse.fit_settings(init, settings, shapes)
        theta = reuse.starting_point(init, settings, shapes)
    else:
        theta = reuse.portable_start(settings, shapes)
    return settings, build(settings, run.seed, executor, shapes, theta)


def _probe(executor: Executor, settings: Settings) -> Shapes:
    """A short timeout is meant for jobs, and this one may have to wait for a compiler."""
    parallel = settings[ParallelSettings]
    executor.settings = replace(
        parallel, timeout_s=parallel.timeout_s and max(parallel.timeout_s, LEAST_TIMEOUT_S)
    )
    refuse_too_large(settings, shapes := probe(executor, settings[TaskSettings]))
    return shapes


def _sizes_of(export: Export) -> list[tuple[int, ...]]:
    arrays = [
        array
        for name, array in export.arrays.items()
        if not name.startswith((INITIAL_THETA, STATE))
    ]
    return [array.shape for array in (export.theta, *arrays)]


def _resume(
    executor: Executor, layers: Layers, folder: RunFolder, lock: Lock, trust: bool
) -> OpenRun:
    start, damage = checkpoint.load(folder.checkpoint)
    settings = for_resumed_run(layers, start.settings, folder, trust)
    shapes = _probe(executor, settings)
    _, driver = driver_for(executor, settings, shapes, None)
    if _sizes_of(driver.export(driver.init())) != _sizes_of(driver.export(start.state)):
        raise UsageError(
            f"{settings[TaskSettings].env} now has {shapes}, which the saved run does not fit.",
            "task.env",
        )
    rows = read_rows(folder, start.position.epoch, start.columns)

    lock.confirm()
    folder.make()
    remember(code_named_in(settings.table()) | uses_of_variables(settings.table()))
    for key in changed_secrets(settings.table(), start.settings, start.digests):
        folder.warn(f"{key}, which is secret, has changed since epoch {start.position.epoch}.")
    if with_code_of_now(executor, settings, start).code != start.code:
        start = rescore_best(executor, settings, shapes, folder, start)
        start = with_code_of_now(executor, settings, replace(start, files=[]))
    note_other_platform(executor, folder, start)
    start = replace(start, settings=settings.table(), platform=platform_of(executor))
    if damage:
        folder.warn(f"{damage} {checkpoint.set_aside(folder.checkpoint)}")
    folder.write_config(settings)
    return OpenRun(folder, lock, settings, driver, start, rows)
