"""Chooses the command, and turns whatever goes wrong into one message and an exit status."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from epg import __version__
from epg.core.errors import INTERRUPTED, STOPPED_EARLY, EpgError, Stopped, UsageError, unknown
from epg.core.messages import keeping_secrets
from epg.core.secrets import hide
from epg.launch.commands import doctor, export, list_command, plot, submit, test, train
from epg.parallel import signals
from epg.parallel.cores import thread_limits
from epg.parallel.world import join_world, this_rank

HELP_OPTIONS = ["-h", "--help"]
OWN_OPTIONS = (*HELP_OPTIONS, "--version")
RANK_0S_HEAD_START_S = 3.0
OBJECTS_BETWEEN_COLLECTIONS = 50_000  # at Python's 700, imports set off hundreds of them


@click.group(
    commands=[train, test, plot, export, list_command, doctor, submit],
    context_settings={"help_option_names": HELP_OPTIONS, "max_content_width": 100},
)
@click.version_option(__version__)
def commands() -> None:
    """Evolution strategies and meta-reinforcement learning, alone or under mpirun.

    With no command, runs `train`; see `epg train --help`.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.update(thread_limits(os.environ))  # before NumPy starts its threads
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python searches every module for garbage as it ends
    try:
        return _run(_with_command(sys.argv[1:] if arguments is None else arguments))
    except Stopped as stop:
        return _leave(str(stop), STOPPED_EARLY)
    except click.ClickException as error:
        return _leave(f"error: {hide(error.format_message())}", UsageError.exit_status)
    except EpgError as error:
        return _leave(f"error: {error.for_the_command_line or error}", error.exit_status)
    except OSError as error:
        return _leave(f"error: {error}", EpgError.exit_status)
    except (click.Abort, KeyboardInterrupt):
        return _leave("interrupted. A run goes on from its last epoch with --resume.", INTERRUPTED)


@keeping_secrets
def _run(arguments: list[str]) -> int:
    # A signal may come while a run is still importing.
    with signals.catch(signals.ALL if arguments[0] == "train" else ()):
        # Joining first makes every rank wait at exit, so that rank 0's message is not cut off.
        # `doctor` reports a failure to join, among other things.
        if arguments[0] != "doctor" and set(OWN_OPTIONS).isdisjoint(arguments):
            _join()
        if arguments[0] not in (*commands.commands, *OWN_OPTIONS):
            raise unknown("command", arguments[0], commands.commands)
        with open(os.devnull, "w") as void, redirect_stdout(void if this_rank() else sys.stdout):
            return commands.main(arguments, "epg", standalone_mode=False) or 0


def _join() -> None:
    try:
        join_world()
    except UsageError:
        if this_rank():  # the launcher would end rank 0 at once, perhaps before it has said why
            time.sleep(RANK_0S_HEAD_START_S)
        raise


def _with_command(arguments: Sequence[str]) -> list[str]:
    first = arguments[0] if arguments else "-"
    is_named = first in OWN_OPTIONS or not first.startswith("-")
    return list(arguments) if is_named else ["train", *arguments]


def _leave(message: str, status: int) -> int:
    if this_rank() == 0:
        print(message, file=sys.stderr, flush=True)
    return status
