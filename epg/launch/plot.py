"""`epg plot`: learning curves, or what a loss responds to."""

from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from epg.algorithms.baselines import baselines_named
from epg.algorithms.epg.jobs import jobs_for_test
from epg.algorithms.epg.sensitivity.summaries import Sensitivity
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.errors import FAILURE_CAUSES, EpgError, UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Table
from epg.evaluate import targets
from epg.evaluate.loss import LossTarget
from epg.evaluate.result import is_the_start
from epg.evaluate.targets import baselines_in_training
from epg.parallel.executor import Executor
from epg.parallel.root import run_on_root
from epg.parallel.world import this_rank
from epg.reports import loss_picture
from epg.reports.figures import SUFFIXES, make_room_for, refuse_other_suffix
from epg.reports.group_plots import Level, plot_runs
from epg.runs.config.layers import options_layer, user_path
from epg.runs.thetas import theta_file
from epg.runs.thetas.names import plain_value, without_modules

TASKS = 8  # whose lifetimes a loss is watched in


def plot_asked(
    runs: tuple[str, ...],
    out: str | None,
    x: str | None,
    y: str | None,
    label: tuple[str, ...],
    against: tuple[str, ...],
    level: tuple[str, ...],
    loss: bool,
    env: str | None,
    workers: int | None,
    set: tuple[str, ...],
    trust: bool,
) -> None:
    of_curves = {"--x": x, "--y": y, "--label": label, "--against": against, "--level": level}
    of_a_loss = {"--env": env, "--set": set, "--workers": None if against else workers}
    foreign = of_curves if loss else of_a_loss
    if given := [name for name, value in foreign.items() if value]:
        raise UsageError(f"{given[0]} has no effect {'with' if loss else 'without'} --loss.")
    file = user_path(out or ("loss.png" if loss else "curves.png"))
    refuse_other_suffix("plot", file, SUFFIXES)
    if loss:
        if len(runs) > 1:
            raise UsageError(f"--loss draws one theta, not {len(runs)}.")
        plot_loss(file, runs[0], options_layer(set, env=env), workers, trust)
    else:
        y, baselines = y or ("test_return" if against else "return_mean"), baselines_named(against)
        if against and y.lower() != "test_return":
            raise UsageError(f"--against gives returns in periodic tests, not {y}. Leave --y out.")
        levels = list(map(Level.read, level))

        def draw(executor: Executor | None = None) -> None:
            test = partial(baselines_in_training, executor, baselines, trust) if executor else None
            for group in plot_runs(file, runs, x or "steps", y, label, levels, test):
                print(f"{group.label}: {', '.join(str(run.path) for run in group.runs)}")

        if against:
            run_on_root(draw, workers)
        elif this_rank() == 0:
            draw()
    print(f"Plot: {file}")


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
        loss_picture.draw(
            path, f"{title}: mean and 95% interval of {len(found)} lifetimes{failed}", found
        )

    run_on_root(work, workers)


def _measure_in_worker(job: LifetimeJob, theta: np.ndarray) -> Sensitivity | None:
    from epg.algorithms.epg.sensitivity.probe import measure_sensitivity  # only workers load JAX

    return measure_sensitivity(job, theta)
