"""`epg train`: one run, or those of a plan side by side, with their progress and reports."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from epg.algorithms.on_policy.spec import OnPolicySettings
from epg.algorithms.protocol import Metrics
from epg.core.errors import EpgError, Stopped, UsageError
from epg.core.messages import warn
from epg.core.redaction import redact
from epg.core.settings import Table
from epg.parallel.executor import Executor, OutOfTimeError
from epg.parallel.sharing import run_together
from epg.reports.progress import show_progress, show_progress_of_all
from epg.reports.run_plots import keep_reports_current
from epg.runs.callbacks import Callbacks, CustomCallback, load_callbacks
from epg.runs.config.files import cite_files
from epg.runs.config.layers import PathLike, user_path
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.limits import Limits
from epg.runs.loop import Callback
from epg.runs.result import Run, Runs
from epg.runs.run import how_to_go_on, layout, train_run
from epg.runs.run_settings import Layers
from epg.runs.startup import OpenRun, open_run, planned_settings
from epg.runs.sweep import PLANNED, Plan
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class Training:
    """What `epg.train` was asked for."""

    layers: Layers
    out: PathLike | None
    resume: bool
    limits: Limits
    callbacks: Callbacks
    trust: bool


def train_one(executor: Executor, asked: Training) -> Run:
    users = load_callbacks(asked.callbacks)
    with open_run(executor, asked.layers, asked.out, asked.resume, asked.trust) as run:
        print(f"{_title(run)} in {run.folder.path}; {layout(executor)}", flush=True)
        with keep_reports_current(run, _title(run)) as draw, show_progress(_done(run)) as show:
            trained = train_run(run, executor, asked.limits, [show, draw], users)
    print(*_last_lines(trained), sep="\n", flush=True)
    return trained


def train_all(executor: Executor, asked: Training, plan: Plan) -> Runs:
    """A run that fails is reported at the end, and the others go on."""
    load_callbacks(asked.callbacks)  # each run gets its own, but a mistake must show now
    is_new = asked.out is None or not user_path(asked.out).exists()
    out, spread = _folder_for(asked, plan)
    runs, failures = dict[int, Run](), dict[str, Exception]()
    variants = plan.runs
    names = [str(each.folder) for each in variants]
    plan.write(out)
    print(f"{len(names)} runs in {out}; {layout(executor)}", flush=True)

    def train(number: int, shower: Callable[[int, float], Callback], view: Executor) -> None:
        if runs and asked.limits.reached(0, 0.0):
            return
        layers = asked.layers.with_options(variants[number].options)
        try:
            with open_run(view, layers, out / names[number], asked.resume, asked.trust) as run:
                labels: Metrics = {"run": number, "seed": run.settings[RunSettings].seed}
                users = [partial(_call, each, labels) for each in load_callbacks(asked.callbacks)]
                with keep_reports_current(run, _title(run)) as draw:
                    show = shower(number, _done(run))
                    runs[number] = train_run(run, view, asked.limits, [show, draw], users)
        except OutOfTimeError:
            pass
        except Exception as error:
            is_unsaid = str(error) not in map(str, failures.values())
            failures[names[number]] = error
            # A refusal that all seeds share is said once, at the end, which comes at once.
            if not isinstance(error, UsageError) or (plan.cells and is_unsaid):
                warn(f"{names[number]} failed, and the others go on: {redact(str(error))}")

    try:
        with show_progress_of_all(names) as shower, suppress(OutOfTimeError):
            run_together(executor, [partial(train, n, shower) for n in range(len(names))], spread)
    except Stopped as stop:
        advice = f"To go on, repeat the command with --resume --out {shlex.quote(str(out))}"
        raise Stopped(stop.cause, f". {advice}") from None
    if failures:
        if list(out.iterdir()) == [out / PLANNED]:  # every run was refused
            (out / PLANNED).unlink()
            if is_new:
                out.rmdir()
        raise _summary_of(failures, len(names))
    trained = Runs([runs[number] for number in sorted(runs)], out, len(names))
    print(*_last_lines_of_all(trained), sep="\n", flush=True)
    return trained


def _last_lines(run: Run) -> list[str]:
    folder = RunFolder(run.path)
    if not run.finished:
        lines = [f"Stopped after epoch {run.epochs}. {how_to_go_on(run.path)}"]
    else:
        against = " --against ppo" * (folder.plots / "lifetimes.png").exists()
        command = f"epg test {shlex.quote(str(run.path))}{against}"
        lines = [
            f"Finished after epoch {run.epochs}. To test it: {command}",
            f"Plots: {' and '.join(map(str, sorted(folder.plots.glob('*.png'))))}",
            f"Report: {folder.report}" * folder.report.exists(),
        ]
    return list(filter(None, [*lines, run.verdict]))


def _last_lines_of_all(runs: Runs) -> list[str]:
    folder = shlex.quote(str(runs.path))
    if runs.finished:
        lines = [f"Finished {len(runs)} runs. To test them: epg test {folder}"]
        lines.append(f"To draw them: epg plot {folder}")
    else:
        done = f"{sum(run.finished for run in runs)} of {runs.planned} runs are finished"
        lines = [f"Stopped: {done}. To go on, repeat the command with --resume --out {folder}"]
    return lines + [f"{x.path.relative_to(runs.path)}: {x.verdict}" for x in runs if x.verdict]


def _folder_for(asked: Training, plan: Plan) -> tuple[Path, bool]:
    """Check every run's settings first. Also return whether any worker may do a run's updates."""
    out = None if asked.out is None else RunFolder(user_path(asked.out))
    if out and out.holds_a_run():
        raise UsageError(f"{out.path} holds a single run. Choose another --out for several.")
    with cite_files(asked.layers):
        planned = [
            planned_settings(
                asked.layers.with_options(each.options),
                out and RunFolder(out.path / each.folder),
                asked.resume,
                asked.trust,
            )[0]
            for each in plan.runs
        ]
    # Only one process may hold the devices.
    spread = not any(
        OnPolicySettings in each and each[OnPolicySettings].devices for each in planned
    )
    return (out or RunFolder.new(planned[0])).path, spread


def _summary_of(failures: dict[str, Exception], runs: int) -> Exception:
    first, causes = next(iter(failures.values())), {str(error) for error in failures.values()}
    if len(failures) == runs and len(causes) == 1:
        return first
    lines = "".join(f"\n{name}: {error}" for name, error in failures.items())
    may_pass = not all(isinstance(error, UsageError) for error in failures.values())
    advice = " --resume tries them again." * may_pass
    return EpgError(f"{len(failures)} of {runs} runs failed.{advice}{lines}")


def _call(callback: CustomCallback, labels: Metrics, row: Metrics, settings: Table) -> object:
    return callback(row | labels, settings)


def _title(run: OpenRun) -> str:
    return f"{run.settings[RunSettings].algo} on {run.settings[TaskSettings].env}"


def _done(run: OpenRun) -> float:
    position = run.start.position
    return run.settings[RunSettings].progress(position.epoch, position.train_steps)
