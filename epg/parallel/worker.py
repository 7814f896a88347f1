"""Life inside a pool's worker process: settling in, and running a job."""

import os
import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import dill
from multiprocess import current_process

from epg.core import worker_status
from epg.core.errors import EpgError, redacted_error
from epg.core.messages import take_warnings
from epg.core.redaction import redact
from epg.parallel import signals

NO_JOB = -1
CLOSE_ENVS = signal.SIGUSR2  # from the rank, just before it kills the worker
Answer = tuple[int, bytes, list[str]]  # a job's ticket, its result or error, and its warnings


def init_worker() -> None:
    """Leave signals and the terminal to the rank, and keep standard output clear."""
    for number in signals.ALL:
        # An ignored signal would stay ignored in a simulator that an environment starts.
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    worker_status.share(current_process().status)
    signal.signal(CLOSE_ENVS, _close_envs)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals.ALL)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # its process group is not the terminal's
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)


def _close_envs(*_: Any) -> None:
    """A job that this breaks into must not go on with them."""
    worker_status.close_all()
    while True:
        signal.pause()


def pickle_function(function: Callable[..., Any]) -> bytes:
    """dill takes a millisecond, so it is kept for what a worker cannot import, such as a lambda."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        if b"__main__" not in (by_name := pickle.dumps(function)):
            return by_name
    return bytes(dill.dumps(function, recurse=True))  # with the globals that it uses


class Packed:
    """A user's function that is pickled once, however often it is sent."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._bytes = pickle_function(function)

    def __call__(self, *arguments: Any) -> Any:
        return _unpickle(self._bytes)(*arguments)


def run_job(rank: int, ticket: int, function: bytes, arguments: bytes) -> Answer:
    """All is pickled by us, since a pool hangs if it fails to unpickle something itself."""
    current_process().ticket.value = ticket
    try:
        return ticket, pickle.dumps(_unpickle(function)(*pickle.loads(arguments))), take_warnings()
    except EpgError as error:
        return ticket, pickle.dumps(redacted_error(error)), []
    except BaseException:  # a user's `sys.exit` too
        report = f"a job failed on rank {rank}:\n{traceback.format_exc().rstrip()}"
        return ticket, pickle.dumps(EpgError(redact(report))), []
    finally:
        current_process().ticket.value = NO_JOB


_unpickle = lru_cache(maxsize=2)(dill.loads)  # a batch's function, and one that it has `Packed`
