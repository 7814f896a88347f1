"""`epg doctor`"""

import click

from epg.core.errors import EpgError
from epg.launch import options
from epg.parallel.world import own_rank


@click.command()
@options.workers
def doctor(workers: int | None) -> None:
    """Check MPI, cores, threads and rendering.

    Start it as you would start `train`: alone, or under mpirun or srun. It fails only if `train`
    would be refused.
    """
    from epg.cluster.checkup import examine  # keeps `--help` quick

    facts, warnings, error = examine(workers)
    if own_rank() == 0:
        for name, fact in facts:
            click.echo(f"{name:<12} {fact}")
        click.echo()
        for warning in warnings:
            click.echo(f"warning: {warning}")
        if not (warnings or error):
            click.echo("Nothing is amiss.")
    if error:
        raise EpgError(error)
