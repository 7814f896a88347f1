"""`epg submit`"""

import os
from dataclasses import fields
from typing import Any

import click

from epg.core.errors import UsageError
from epg.launch.options import COUNT
from epg.launch.train import train
from epg.parallel.world import this_rank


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
    from epg.cluster import submission  # these imports would slow `--help`
    from epg.cluster.request import Request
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
