"""The commands and their options. Each imports its body as it runs, which keeps `--help` quick."""

import json
import os
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click

import epg
from epg.core.errors import STOPPED_EARLY, EpgError, UsageError
from epg.parallel.world import join_world, this_rank


class Count(click.ParamType):  # type: ignore[type-arg]
    """A whole number, which may be written 1e6."""

    name = "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            if float(value).is_integer():
                return int(float(value))
        raise click.BadParameter(f"{value!r} is not a whole number.", ctx, param)


COUNT = Count()

ENV = click.option(
    "--env", metavar="NAME", help="A task family, a Gymnasium id, or module:Name. Several: A,B."
)
WORKERS = click.option(
    "--workers", type=COUNT, help="Pool processes a rank. Default: its share of the cores."
)
UPDATES = click.option("--updates", type=COUNT, help="Policy updates a lifetime.")
INTEGRATOR = click.option(
    "--integrator", metavar="NAME", help="For MuJoCo families: model or implicitfast."
)
SET = click.option(
    "--set", multiple=True, metavar="SECTION.KEY=VALUE", help="Any setting. May be repeated."
)
TRUST = click.option(
    "--trust", is_flag=True, help="Let a theta or run from elsewhere run the code that it names."
)


@click.command()
@click.option(
    "--algo",
    metavar="NAME",
    help="epg (default), es, ars, ga, cma, vpg, ppo, trpo, ddpg, td3, dqn, sac, maml, promp, "
    "multitask, rl2 or evolved.",
)
@ENV
@click.option("--init", metavar="THETA", help="Start from a saved theta.")
@click.option("--preset", metavar="NAME", help="A named set of settings; see `epg list`.")
@click.option("--config", metavar="FILE.toml", help="Settings, laid over the preset's.")
@SET
@click.option("--seed", type=COUNT, help="The one source of all randomness. Default: 0.")
@click.option("--seeds", metavar="0-4", help="A run for each, in OUT/seed-N. Also 1,5,9.")
@click.option(
    "--sweep", multiple=True, metavar="KEY=A,B", help="Runs for each value. Repeat it for a grid."
)
@click.option("--epochs", type=COUNT, help="The run's length in epochs. For epg: 100.")
@click.option("--total-steps", type=COUNT, help="The run's length in training steps.")
@click.option("--population", type=COUNT, help="Candidates an epoch. Default: 32.")
@WORKERS
@click.option(
    "--loss",
    metavar="NAME",
    help="meta-critic (default), guided, critic, credit, paper or module:Name. For ppo and "
    "evolved: a theta.",
)
@UPDATES
@click.option("--steps", type=COUNT, help="Environment steps between updates.")
@INTEGRATOR
@click.option("--out", metavar="DIR", help="The run folder. Default: a new one under runs/.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or start it.")
@click.option("--stop-after", type=COUNT, help="Stop, with status 75, after N more epochs.")
@click.option("--max-time", metavar="2h", help="Stop, with status 75, before this time is up.")
@click.option(
    "--callback",
    "callbacks",
    metavar="module:Name",
    multiple=True,
    help="A function that sees each epoch's metrics, and may end the run.",
)
@TRUST
def train(**keywords: Any) -> int:
    """Run an algorithm. With no options: EPG on DirHopper."""
    from epg.parallel.root import errors_shared

    if (world := join_world()) and world.rank:
        return _serve_rank_0(keywords)
    with errors_shared():
        from epg import api

    return 0 if api.train(**keywords).finished else STOPPED_EARLY


def _serve_rank_0(keywords: dict[str, Any]) -> int:
    """All that `epg.train` does on another rank, with less than half of its imports."""
    from epg.parallel.root import run_on_root
    from epg.runs.limits import Limits

    deadline = Limits.read(keywords["stop_after"], keywords["max_time"]).deadline
    run: Any = run_on_root(lambda _: None, keywords["workers"], resumable=True, deadline=deadline)
    return 0 if run.finished else STOPPED_EARLY


@click.command()
@click.argument("thetas", metavar="THETA...", nargs=-1, required=True)
@ENV
@click.option("--tasks", type=COUNT, help="How many tasks, or episodes. Default: 32.")
@click.option("--episodes", type=COUNT, help="Give each task so many, and show each one's return.")
@click.option("--seed", type=COUNT, help="Chooses the tasks and all randomness. Default: 0.")
@WORKERS
@click.option(
    "--against",
    metavar="ppo,sac",
    multiple=True,
    help="Also run these baselines, tuned on other tasks.",
)
@click.option("--compare", is_flag=True, help="Show return by steps of adapting, and the cost.")
@click.option("--video", metavar="FILE", help="Film the policy, as .gif or .mp4.")
@click.option("--plot", metavar="FILE", help="Draw the returns, as .png, .svg or .pdf.")
@click.option("--table", metavar="FILE", help="Write the table, as .csv, .md or .tex.")
@click.option("--render", is_flag=True, help="Show that film in a window.")
@click.option("--policies", metavar="DIR", help="Save the policy that each task ends with.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.option("--split", metavar="NAME", help="Any that the family names. Default: test, if any.")
@INTEGRATOR
@UPDATES
@SET
@TRUST
def test(thetas: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """On new tasks, train fresh policies under a saved loss, or play or adapt a saved policy.

    THETA is a theta file, a run folder (its best theta), a folder of seeds or a sweep, the name of
    a shipped theta, or the original program's theta.npy.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    reports = epg.test(thetas, show=not as_json, **given)
    if as_json:
        click.echo(json.dumps(reports if len(reports) > 1 else reports[0]))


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
@ENV
@WORKERS
@SET
@TRUST
def plot(**keywords: Any) -> None:
    """Draw learning curves. Runs that differ only in their seed give a mean and its 95% interval.

    RUN is a run folder, or a folder of them. With --loss it is a THETA, as for `epg test`, and
    --env and --set change the lifetimes in which its loss is watched.
    """
    from epg.launch.plot import plot_asked

    plot_asked(**keywords)


@click.command()
@click.argument("theta")
@click.argument("file", metavar="FILE.npy")
@TRUST
def export(theta: str, file: str, trust: bool) -> None:
    """Write a theta in the original EPG program's layout."""
    from epg.runs.thetas.export import export as write

    if this_rank() == 0:
        write(epg.load(theta, trust=True) if trust else theta, file)
        click.echo(f"Wrote {file}")


@click.command("list")
def list_command() -> None:
    """List algorithms, task families, losses, presets and shipped thetas."""
    from epg.algorithms.epg.spec import LOSSES
    from epg.algorithms.registry import ALGORITHMS
    from epg.runs.config.layers import description, presets
    from epg.runs.thetas.shipped import thetas
    from epg.tasks.registry import FAMILIES, SUITES

    groups = {
        "Algorithms (--algo)": {name: entry.summary for name, entry in ALGORITHMS.items()},
        "Task families (--env; also any Gymnasium id or module:Name)": {
            name: entry.summary for name, entry in FAMILIES.items()
        },
        "Benchmark suites (--env; also the ids of dm_control and MiniGrid)": {
            name: f"{suite.summary} (extra: {suite.extra})" for name, suite in SUITES.items()
        },
        "JAX environments (--env; also module:Name in gymnax's form)": {
            "gymnax/NAME": "any of gymnax's, as in gymnax/Breakout-MinAtar (extra: gymnax)"
        },
        "Losses (--loss)": {name: entry.summary for name, entry in LOSSES.items()},
        "Presets (--preset)": presets(),
        "Shipped thetas (epg test NAME)": {
            name: description(file.with_suffix(".toml")) for name, file in thetas().items()
        },
    }
    page = click.HelpFormatter(max_width=100)
    for title, summaries in groups.items():
        with page.section(title):
            page.write_dl(list(summaries.items()))
    click.echo(page.getvalue(), nl=False)


@click.command()
@ENV
@click.option("--config", metavar="FILE.toml", help="The settings to check the environment with.")
@SET
@WORKERS
@TRUST
def doctor(
    env: str | None, config: str | None, set: tuple[str, ...], workers: int | None, trust: bool
) -> None:
    """Check MPI, cores, threads, compiling and rendering. With --env, check and time that too.

    Start it as you would start `train`: alone, or under mpirun or srun. It fails only if `train`
    would be refused, or the environment has a fault.
    """
    from epg.launch.doctor.checkup import examine
    from epg.runs.config.layers import options_layer

    facts, warnings, error = examine(workers, config, options_layer(set, env=env), trust)
    if this_rank() == 0:
        for name, fact in facts:
            click.echo(f"{name:<12} {fact}")
        click.echo()
        for warning in warnings:
            click.echo(f"warning: {warning}")
        if not (warnings or error):
            click.echo("Nothing is amiss.")
    if error:
        raise EpgError(error)


class _Submit(click.Command):
    """Takes the options of `train` among its own, or a whole `train` command after them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [each for each in args if each != "--"])


@click.command(cls=_Submit)
@click.argument("command", metavar="[train]", nargs=-1)
@click.option("--nodes", type=COUNT, help="Default: as many as the ranks need.")
@click.option("--ranks", type=COUNT, help="In all. Default: one a node.")
@click.option("--cores", type=COUNT, help="For each rank. Default: what the population can use.")
@click.option("--time", metavar="4h", default="4h", help="The limit of each start. Default: 4h.")
@click.option("--warning", metavar="60s", help="Stop this long before the limit. Default: 60s.")
@click.option("--partition", metavar="NAME", help="Default: the cluster's.")
@click.option("--account", metavar="NAME", help="Default: your own.")
@click.option("--sbatch", multiple=True, metavar="--mem=8G", help="Any other option of sbatch.")
@click.option("--setup", multiple=True, metavar="LINE", help="Shell to run first. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Only print the script.")
def submit(command: tuple[str, ...], dry_run: bool, **keywords: Any) -> None:
    """Submit a run to SLURM, as a job that requeues itself until it is done.

    The options from --algo on are those of `train`.
    """
    from epg.launch.submit import submission
    from epg.launch.submit.submission import Request
    from epg.parallel.root import run_on_root

    if command not in ((), ("train",), ("epg", "train")):
        raise UsageError(f"submit takes options, and at most the word train, not {command[-1]!r}.")
    request = Request(**{field.name: keywords.pop(field.name) for field in fields(Request)})
    answer = run_on_root(
        lambda executor: submission.submit(executor, request, keywords, dry_run), 1
    )
    if this_rank() == 0:
        click.echo(os.fsencode(answer), nl=False)  # a path need not be valid UTF-8


submit.params.extend(train.params)
