"""`epg plot --loss`: what an evolved loss responds to, beside PPO's loss on the same steps."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from epg.algorithms.epg.jobs import jobs_for_test
from epg.algorithms.epg.sensitivity.summaries import ADVANTAGES, KINDS, LAGS, Sensitivity
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.errors import FAILURE_CAUSES, EpgError, UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Table
from epg.core.statistics import finite_mean
from epg.evaluate import targets
from epg.evaluate.loss import LossTarget
from epg.evaluate.result import is_the_start
from epg.parallel.executor import Executor
from epg.parallel.root import run_on_root
from epg.reports.figures import COLOURS, TWO_COLUMNS, draw_band, figure_in, make_room_for
from epg.thetas import theta_file
from epg.thetas.names import plain_value, without_modules

TASKS = 8
PENS = {
    "theta's loss": {"color": COLOURS[0]},
    "PPO's loss on the same steps": {"color": COLOURS[1], "linestyle": "--"},
}


def plot_loss(
    path: Path, source: str, options: Table, workers: int | None, trust: bool = False
) -> None:
    """Every rank calls this. The lifetimes are the first of `epg test`."""

    def work(executor: Executor) -> None:
        theta = theta_file.load(source)
        if not theta_file.is_a_loss(theta.meta["settings"]):
            algo = theta.meta["algorithm"]
            raise UsageError(f"--loss draws an evolved loss, and {source} is a policy from {algo}.")
        target, *others = targets.prepare(executor, [theta], options, trust)
        if others:
            raise UsageError("a plot shows one family. Choose it with --env.")
        make_room_for("plot", path)
        spec = cast(LossTarget, target).spec
        jobs = jobs_for_test(spec, [job_seed(0, Purpose.TEST, index=i) for i in range(TASKS)])
        found = list(
            filter(None, executor.map(partial(_measure_in_worker, theta=theta.theta), jobs))
        )
        if not found:
            raise EpgError(f"all {TASKS} lifetimes failed: {FAILURE_CAUSES}.")
        failed = f"; {TASKS - len(found)} more failed" * (len(found) < TASKS)
        changes = (
            f", {key}={plain_value(key, x)}"
            for key, x in target.overrides.items()
            if key != "task.env"
        )
        loss, env = map(without_modules, (spec.lifetime.loss, spec.task.env))
        title = f"The {'starting ' * is_the_start(theta)}{loss} loss on {env}{''.join(changes)}"
        draw(path, f"{title}: mean and 95% interval of {len(found)} lifetimes{failed}", found)

    run_on_root(work, workers)


def _measure_in_worker(job: LifetimeJob, theta: np.ndarray) -> Sensitivity | None:
    from epg.algorithms.epg.sensitivity.probe import measure_sensitivity  # only workers load JAX

    return measure_sensitivity(job, theta)


def draw(path: Path, title: str, lifetimes: Sequence[Sensitivity]) -> None:
    every = Sensitivity(*map(np.array, zip(*lifetimes, strict=True)))
    updates = every.updates[0]
    with figure_in(path, TWO_COLUMNS, 4.3) as figure:
        figure.suptitle(title, wrap=True)
        (advantage, lag, agreement), lower = figure.subplots(2, 3)

        _name(advantage, "a", "Push on the action taken", "its advantage", "push")
        lines = _draw_both(advantage, ADVANTAGES, finite_mean(every.by_advantage.swapaxes(0, 1)))
        _name(lag, "b", "Credit for a reward", "steps after the action", "change in the push")
        _draw_both(lag, LAGS, finite_mean(every.by_lag.swapaxes(0, 1)))
        _name(agreement, "c", "Agreement with PPO", "update", "cosine of the pushes")
        draw_band(agreement, updates, every.agreement, **PENS["theta's loss"])
        agreement.set_ylim(-1.05, 1.05)

        changes = np.moveaxis(every.change, 1, 3).swapaxes(0, 1)
        for axes, letter, kind, change in zip(lower, "def", KINDS, changes, strict=True):
            _name(axes, letter, f"Reliance on {kind}", "update", "1 - cosine when shuffled")
            _draw_both(axes, updates, change)
            axes.set_ylim(-0.05, max(1.2, 0.1 + np.nanmax(finite_mean(every.change), initial=0)))
        for axes in (agreement, *lower):
            axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
        figure.legend(lines, list(PENS), loc="outside lower center", ncols=2, handlelength=3)


def _name(axes: Any, letter: str, title: str, x_title: str, y_title: str) -> None:
    axes.set_title(f"({letter}) {title}", loc="left")
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.axhline(0, color="0.5", linewidth=0.6)


def _draw_both(axes: Any, x: np.ndarray, samples: np.ndarray) -> list[Any]:
    """`samples` are [lifetimes, 2, X]."""
    if not np.isfinite(samples).any():
        axes.text(0.5, 0.7, "nothing to measure", ha="center", transform=axes.transAxes)
    return [draw_band(axes, x, samples[:, i], **pen) for i, pen in enumerate(PENS.values())]
