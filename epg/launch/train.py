"""`epg train`. It calls `api.train`; the default algorithm is in algorithms/epg/driver.py."""

from typing import Any

import click

from epg.core.errors import STOPPED_EARLY
from epg.launch import options
from epg.launch.options import COUNT
from epg.parallel.world import join_world


@click.command()
@click.option(
    "--algo",
    metavar="NAME",
    help="epg (default), es, ars, ga, cma, vpg, ppo, trpo, ddpg, td3, dqn, sac, maml, promp, "
    "multitask, rl2 or evolved.",
)
@options.env
@click.option("--init", metavar="THETA", help="Start from a saved theta.")
@click.option("--preset", metavar="NAME", help="A named set of settings; see `epg list`.")
@click.option("--config", metavar="FILE.toml", help="Settings, laid over the preset's.")
@options.assignments
@click.option("--seed", type=COUNT, help="The one source of all randomness. Default: 0.")
@click.option("--seeds", metavar="0-4", help="A run for each, in OUT/seed-N. Also 1,5,9.")
@click.option(
    "--sweep", multiple=True, metavar="KEY=A,B", help="Runs for each value. Repeat it for a grid."
)
@click.option("--epochs", type=COUNT, help="The run's length in epochs. For epg: 100.")
@click.option("--total-steps", type=COUNT, help="The run's length in training steps.")
@click.option("--population", type=COUNT, help="Candidates an epoch. Default: 32.")
@options.workers
@click.option(
    "--loss",
    metavar="NAME",
    help="meta-critic (default), guided, critic, credit, paper or module:Name. For ppo and "
    "evolved: a theta.",
)
@options.updates
@click.option("--steps", type=COUNT, help="Environment steps between updates.")
@options.integrator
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
@options.trust
def train(**keywords: Any) -> int:
    """Run an algorithm. With no options: EPG on DirHopper."""
    # These imports keep `--help` quick.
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
