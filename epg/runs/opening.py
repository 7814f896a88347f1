"""Checks everything about a run, new or resumed, and only then touches its folder."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

from epg.algorithms.driver import Driver, Metrics
from epg.algorithms.lifetimes import lacking_tasks, probe
from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import UsageError
from epg.core.notices import notice
from epg.core.settings import Settings, Table
from epg.parallel.executor import Executor
from epg.runs import checkpoint, shipped, theta_file
from epg.runs.checkpoint import Checkpoint, Position
from epg.runs.config import (
    LENGTH_KEYS,
    PathLike,
    file_layer,
    merged,
    resolve,
    tuned_layer,
    user_path,
    without_other_losses,
)
from epg.runs.folder import RunFolder
from epg.runs.metrics import read_rows
from epg.runs.settings import RunSettings
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings


class Layers(NamedTuple):
    """What the user gave."""

    preset: Table
    file: Table
    options: Table


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    settings: Settings
    driver: Driver
    start: Checkpoint
    rows: list[Metrics]


def open_run(executor: Executor, layers: Layers, out: PathLike | None, resume: bool) -> OpenRun:
    if out is None:
        if resume:
            raise UsageError("--resume needs --out, the folder of the run to continue.")
        return _new(executor, layers, None)
    folder = RunFolder(user_path(out))
    if checkpoint.exists(folder.checkpoint):
        if resume:
            return _resumed(executor, layers, folder)
        raise UsageError(
            f"{folder.path} already holds a run. Add --resume to continue it, "
            "or choose another --out."
        )
    if folder.holds_a_run():
        raise UsageError(
            f"{folder.path} already holds a run's files, but no checkpoint for --resume. "
            "Choose another --out; --init starts from a saved theta."
        )
    return _new(executor, layers, folder)


def _new(executor: Executor, layers: Layers, folder: RunFolder | None) -> OpenRun:
    source = RunSettings.read(merged(layers).get("run", {})).init
    init, inherited = theta_file.load(source) if source else None, {}
    if init:  # a preset must not turn a theta into another loss, so the theta's settings win
        inherited = theta_file.inherited_layer(init, merged([layers.file, layers.options]))
        preset = without_other_losses(layers.preset, inherited["lifetime"]["loss"])
        layers = layers._replace(preset=preset)
    chosen = [layers.preset, inherited, layers.file, layers.options]
    untuned = resolve(chosen)
    algo, env = untuned[RunSettings].algo, untuned[TaskSettings].env
    settings = _with_absolute_init(resolve(chosen, tuned_layer(algo, env)))
    shapes = probe(executor, settings[TaskSettings])
    theta = None
    if init:
        settings = theta_file.fitted(init, settings, shapes)
        theta = theta_file.starting_point(init, settings, shapes)
    driver = ALGORITHMS[algo].build(settings, settings[RunSettings].seed, executor, shapes, theta)
    start = Checkpoint(settings.table(), Position(), driver.init(), curves={})
    plain = lacking_tasks(executor, settings[TaskSettings])

    folder = folder or RunFolder.new(f"{algo}-{env}")
    folder.make()
    checkpoint.save(folder.checkpoint, start)
    folder.write_config(settings)
    for name in plain:
        notice(
            f"{name} has no sample_task and set_task, so it runs as a single task, which theta "
            f"may simply memorise. The built-in families are {', '.join(FAMILIES)}."
        )
    return OpenRun(folder, settings, driver, start, rows=[])


def _resumed(executor: Executor, layers: Layers, folder: RunFolder) -> OpenRun:
    start = checkpoint.load(folder.checkpoint)
    if start.settings["run"]["init"]:
        preset = without_other_losses(layers.preset, start.settings["lifetime"]["loss"])
        layers = layers._replace(preset=_without(preset, theta_file.inheritable(start.settings)))
    # config.toml is a layer too, so that an edit to it is not silently ignored.
    on_disk = [file_layer(folder.config)] if folder.config.exists() else []
    losses = [
        merged([start.settings, *more])["lifetime"]["loss"] for more in ([], [*on_disk, *layers])
    ]
    if losses[0] != losses[1]:  # its sections would be refused first, and less clearly
        raise _cannot_change(["lifetime.loss from {!r} to {!r}".format(*losses)])
    asked = _with_absolute_init(resolve([start.settings, *on_disk, *layers]))
    settings = _continued(resolve([start.settings]), asked)
    run, shapes = settings[RunSettings], probe(executor, settings[TaskSettings])
    driver = ALGORITHMS[run.algo].build(settings, run.seed, executor, shapes, None)
    if driver.export(driver.init())[0].shape != driver.export(start.state)[0].shape:
        raise UsageError(
            f"{settings[TaskSettings].env} now has {shapes}, which the saved run does not fit."
        )
    rows = read_rows(folder, start.position.epoch)

    folder.make()
    folder.write_config(settings)
    return OpenRun(folder, settings, driver, replace(start, settings=settings.table()), rows)


def _continued(saved: Settings, asked: Settings) -> Settings:
    """A resumed run may only be longer. It then keeps the schedules that it began with."""
    old, new = saved[RunSettings], asked[RunSettings]
    epochs, steps = old.schedule_length
    if all(_no_shorter(getattr(old, key), getattr(new, key)) for key in LENGTH_KEYS):
        if (new.epochs, new.total_steps) != (old.epochs, old.total_steps):
            old = replace(old, schedule_epochs=epochs, schedule_steps=steps)
        old = replace(old, epochs=new.epochs, total_steps=new.total_steps)
    if (new.schedule_epochs, new.schedule_steps) in ((0, 0), (epochs, steps)):
        new = replace(new, schedule_epochs=old.schedule_epochs, schedule_steps=old.schedule_steps)
    kept, wanted = saved.replacing(old), asked.replacing(new).table()
    changes = [
        f"{section}.{key} from {value!r} to {wanted[section][key]!r}"
        for section, values in kept.table().items()
        for key, value in values.items()
        if wanted[section][key] != value
    ]
    if changes:
        raise _cannot_change(changes)
    return kept


def _cannot_change(changes: list[str]) -> UsageError:
    return UsageError(
        f"cannot change {', or '.join(changes)} on resume: a run can only be made longer. "
        "To go on with other settings, start a new run with --init."
    )


def _without(layer: Table, other: Table) -> Table:
    return {
        section: {key: value for key, value in values.items() if key not in other.get(section, {})}
        for section, values in layer.items()
    }


def _no_shorter(old: int, new: int) -> bool:
    return new >= old > 0 or new == old == 0


def _with_absolute_init(settings: Settings) -> Settings:
    """So that config.toml repeats the run from any working directory."""
    run = settings[RunSettings]
    if not run.init or shipped.theta_named(user_path(run.init)):
        return settings
    return settings.replacing(replace(run, init=os.path.abspath(user_path(run.init))))
