"""`epg plot`"""

from functools import partial

import click

from epg.core.errors import UsageError
from epg.launch import options
from epg.parallel.world import this_rank


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", help=".png, .svg or .pdf. Default: curves.png or loss.png.")
@click.option(
    "--x",
    type=click.Choice(["steps", "epochs", "time"], case_sensitive=False),
    help="Default: steps.",
)
@click.option("--y", metavar="COLUMN", help="Any column of progress.csv. Default: return_mean.")
@click.option("--label", metavar="TEXT", multiple=True, help="A curve's name. Once for each.")
@click.option(
    "--against", metavar="ppo,sac", multiple=True, help="Add these tuned baselines' levels."
)
@click.option(
    "--level", metavar="NAME=RETURN", multiple=True, help="Add a line, as for a published return."
)
@click.option("--loss", is_flag=True, help="Draw what the loss of one THETA responds to.")
@options.env
@options.workers
@options.assignments
@options.trust
def plot(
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
    """Draw learning curves. Runs that differ only in their seed give a mean and its 95% interval.

    RUN is a run folder, or a folder of them. With --loss it is a THETA, as for `epg test`, and
    --env and --set change the lifetimes in which its loss is watched.
    """
    # These keep `--help` quick.
    from epg.algorithms.baselines import baselines_named
    from epg.config.layers import options_layer, user_path
    from epg.evaluate.targets import baselines_in_training
    from epg.parallel.executor import Executor
    from epg.parallel.root import run_on_root
    from epg.reports.figures import SUFFIXES, refuse_other_suffix
    from epg.reports.group_plots import Level, plot_runs

    of_curves = {"--x": x, "--y": y, "--label": label, "--against": against, "--level": level}
    of_a_loss = {"--env": env, "--set": set, "--workers": None if against else workers}
    foreign = of_curves if loss else of_a_loss
    if given := [name for name, value in foreign.items() if value]:
        raise UsageError(f"{given[0]} has no effect {'with' if loss else 'without'} --loss.")
    file = user_path(out or ("loss.png" if loss else "curves.png"))
    refuse_other_suffix("plot", file, SUFFIXES)
    if loss:
        from epg.reports.loss_picture import plot_loss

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
                click.echo(f"{group.label}: {', '.join(str(run.path) for run in group.runs)}")

        if against:
            run_on_root(draw, workers)
        elif this_rank() == 0:
            draw()
    click.echo(f"Plot: {file}")
