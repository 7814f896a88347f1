"""A pool's worker process: how it starts, and how it runs a job."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import ModuleType
from typing import Any

import dill
from multiprocess import current_process
from multiprocess.context import SpawnContext, SpawnProcess

from epg.core.errors import EpgError
from epg.parallel.cores import thread_limits

PARENT_CHECK_S = 0.5
NO_BATCH = -1


class Worker(SpawnProcess):  # type: ignore[misc]
    """Spawned, never forked: a copy of a process that runs MPI or JAX is not safe."""

    environment: Mapping[str, str]
    batch: ctypes.c_int64  # of the job that it is in; shared, so that it outlasts the worker

    def start(self) -> None:
        with _variables(self.environment), _main_module_hidden():
            super().start()

    def terminate(self) -> None:
        self.kill()  # it ignores SIGTERM


class WorkerContext(SpawnContext):  # type: ignore[misc]
    """Makes a pool's workers, and remembers them so that a death is noticed."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.workers: list[Worker] = []
        self._environment = {
            **thread_limits(os.environ),
            "JAX_PLATFORMS": "cpu",
            "MPI4PY_RC_INITIALIZE": "0",  # even if a user's module imports mpi4py
            "PYTHONHASHSEED": "0",  # the order of a set can reach an observation
            "PYGAME_HIDE_SUPPORT_PROMPT": "1",
            **environment,
        }

    def Process(self, **keywords: Any) -> Worker:  # noqa: N802 (the name that a pool calls)
        worker = Worker(**keywords)
        worker.environment = self._environment
        worker.batch = self.RawValue(ctypes.c_int64, NO_BATCH)
        self.workers.append(worker)
        return worker


def settle_in(parent: int) -> None:
    """Leave signals to the parent, keep standard output clear, and never outlive the parent."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    os.dup2(2, 1)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()


def pickled(function: Callable[..., Any]) -> bytes:
    """dill takes a millisecond, so it is kept for what a worker cannot import, such as a lambda."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        if b"__main__" not in (by_name := pickle.dumps(function)):
            return by_name
    return bytes(dill.dumps(function, recurse=True))  # with the globals that it uses


def run_job(rank: int, batch: int, function: bytes, arguments: bytes) -> bytes:
    """Return the job's result or its error.

    All is pickled by us, since a pool hangs if it fails to unpickle something itself.
    """
    current_process().batch.value = batch
    try:
        return pickle.dumps(_unpickled(function)(*pickle.loads(arguments)))
    except EpgError as error:
        return pickle.dumps(error)
    except BaseException:  # a user's `sys.exit` too
        report = f"a job failed on rank {rank}:\n{traceback.format_exc().rstrip()}"
        return pickle.dumps(EpgError(report))
    finally:
        current_process().batch.value = NO_BATCH


_unpickled = lru_cache(maxsize=1)(dill.loads)  # the jobs of a batch share their function


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_S)
    os._exit(1)


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A spawned child would run the user's script again, and most scripts have no guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
