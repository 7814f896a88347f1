"""Chooses the command, and turns whatever goes wrong into one message and an exit status."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from epg import __version__
from epg.core.errors import INTERRUPTED, EpgError, UsageError, unknown
from epg.launch.export import export
from epg.launch.list import list_command
from epg.launch.test import test
from epg.launch.train import train
from epg.parallel.cores import thread_limits
from epg.parallel.world import join_world, own_rank

HELP_OPTIONS = ["-h", "--help"]


@click.group(
    commands=[train, test, export, list_command],
    context_settings={"help_option_names": HELP_OPTIONS, "max_content_width": 100},
)
@click.version_option(__version__)
def commands() -> None:
    """Evolution strategies and meta-reinforcement learning, alone or under mpirun.

    With no command, runs `train`; see `epg train --help`.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.update(thread_limits(os.environ))  # before NumPy starts its threads
    try:
        # Joining first makes every rank wait at exit, so that rank 0's message is not cut off.
        join_world()
        with open(os.devnull, "w") as void, redirect_stdout(void if own_rank() else sys.stdout):
            arguments = _with_command(sys.argv[1:] if arguments is None else arguments)
            return commands.main(arguments, "epg", standalone_mode=False) or 0
    except click.ClickException as error:
        return _leave(f"error: {error.format_message()}", UsageError.exit_status)
    except EpgError as error:
        return _leave(f"error: {error}", error.exit_status)
    except OSError as error:
        return _leave(f"error: {error}", EpgError.exit_status)
    except (click.Abort, KeyboardInterrupt):
        return _leave("interrupted. A run goes on from its last epoch with --resume.", INTERRUPTED)


def _with_command(arguments: Sequence[str]) -> list[str]:
    first = arguments[0] if arguments else "-"
    if first in (*commands.commands, *HELP_OPTIONS, "--version"):
        return list(arguments)
    if not first.startswith("-"):
        raise unknown("command", first, commands.commands)
    return ["train", *arguments]


def _leave(message: str, status: int) -> int:
    if own_rank() == 0:
        print(message, file=sys.stderr, flush=True)
    return status
