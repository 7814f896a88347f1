"""The processes of a pathos pool: how they start, get jobs, are replaced, and end with their rank.

This is the one file that uses multiprocess's private names, so pyproject.toml caps its version.
"""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from queue import SimpleQueue
from types import ModuleType
from typing import Any

from multiprocess import connection, resource_tracker
from multiprocess.context import SpawnContext, SpawnProcess
from multiprocess.pool import ApplyResult
from pathos.helpers import ProcessPool

from epg.core.worker_status import Status
from epg.parallel import signals
from epg.parallel.cores import USERS_PLATFORMS, thread_limits
from epg.parallel.worker import CLOSE_ENVS, NO_JOB, init_worker
from epg.parallel.world import launchers_variables


class Inbox:
    """The worker's end. It stands in for the pool's queue, and gives its own jobs first."""

    def __init__(self, shared: Any, direct: Any) -> None:
        self._shared, self.direct = shared, direct
        self._writer = shared._writer  # a pool's worker closes this as it starts

    def get(self) -> Any:
        while self.direct not in connection.wait([self.direct, self._shared._reader]):
            with self._shared._rlock:
                if self._shared._reader.poll():  # or another worker was quicker
                    return pickle.loads(self._shared._reader.recv_bytes())
        return pickle.loads(self.direct.recv_bytes())


class Answers:
    """The worker's end of the pool's queue of results. The queue's own dill is far slower."""

    def __init__(self, shared: Any) -> None:
        self._shared, self._reader = shared, shared._reader

    def put(self, answer: Any) -> None:
        message = pickle.dumps(answer)
        with self._shared._wlock:
            self._shared._writer.send_bytes(message)


class Outbox:
    """The rank's end. A thread does the sending, which lasts for as long as the worker is busy."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._messages: SimpleQueue[bytes | None] = SimpleQueue()
        self._sender: threading.Thread | None = None

    def put(self, task: Any) -> None:
        self._messages.put(pickle.dumps(task))
        if self._sender is None:
            self._sender = threading.Thread(target=self._deliver, daemon=True)
            self._sender.start()

    def close(self) -> None:
        if self._sender:
            self._messages.put(None)
        else:
            self._pipe.close()

    def _deliver(self) -> None:
        with self._pipe, suppress(OSError):  # the pool will find that the worker is dead
            while message := self._messages.get():
                self._pipe.send_bytes(message)


SHUTDOWN_S, CLOSING_S = 2.0, 5.0
# Waits for the rank's end of a pipe to close, as it does however the rank ends.
WATCHDOG = 'trap "" HUP INT TERM USR1; read -r _; kill -s KILL -- -$$'


class Worker(SpawnProcess):  # type: ignore[misc]
    """Spawned, never forked: a copy of a process that runs MPI or JAX is not safe.

    It joins the process group of a watchdog, a shell that kills the group when the rank is gone.
    That reaches a worker that is stuck in C code, and any simulator that its environment started.
    """

    number: int
    environment: Mapping[str, str | None]
    ticket: ctypes.c_int64  # of the job that it is in; shared, so that it outlasts the worker
    status: Status  # likewise

    def start(self) -> None:
        reader, writer = connection.Pipe(duplex=False)
        self._args: tuple[Any, ...]
        jobs, answers, *others = self._args
        self._args = (Inbox(jobs, reader), Answers(answers), *others)
        with reader, signals.hold_back():
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            self._group, self._rank_pid = watchdog.pid, os.getpid()
            with _variables(self.environment), _main_module_hidden():
                super().start()
        # Not before, since the worker gets a copy of this object.
        self._watchdog, self.outbox = watchdog, Outbox(writer)

    def run(self) -> None:
        with suppress(OSError):
            os.setpgid(0, self._group)
        if os.getppid() == self._rank_pid:  # or the watchdog has struck already
            with suppress(BrokenPipeError):  # the rank died, and the watchdog is about to strike
                super().run()

    def terminate(self) -> None:
        """End it, with all that it started."""
        if self._watchdog.returncode is None:  # or the group's number may be someone else's
            with suppress(OSError):
                os.killpg(self._group, signal.SIGKILL)
        self.kill()

    def dismiss(self) -> None:
        """Call this once."""
        self.terminate()
        self._watchdog.communicate()
        self.outbox.close()


class _Context(SpawnContext):  # type: ignore[misc]
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.workers: list[Worker] = []
        self._numbers = count()
        self._environment = {
            # A simulator that is linked to MPI would take these for its own, and join our job.
            **dict.fromkeys(launchers_variables()),
            **thread_limits(os.environ),
            "JAX_PLATFORMS": "cpu",
            USERS_PLATFORMS: os.environ.get("JAX_PLATFORMS", ""),
            "MPI4PY_RC_INITIALIZE": "0",  # even if a user's module imports mpi4py
            "PYTHONHASHSEED": "0",  # the order of a set can reach an observation
            "PYGAME_HIDE_SUPPORT_PROMPT": "1",
            **environment,
        }

    def Process(self, **keywords: Any) -> Worker:  # noqa: N802 (the name that a pool calls)
        worker = Worker(**keywords)
        worker.number, worker.environment = next(self._numbers), self._environment
        worker.ticket = self.RawValue(ctypes.c_int64, NO_JOB)
        worker.status = self.RawValue(Status)
        self.workers.append(worker)
        return worker


class WorkerPool(ProcessPool):  # type: ignore[misc]
    """A pathos pool that leaves its dead workers for its owner to find."""

    def __init__(self, size: int, environment: Mapping[str, str]) -> None:
        context = _Context(environment)
        self.workers, self._size = context.workers, size
        # This process frees the pool's locks after a kill. It would die of SIGUSR1, and is chatty.
        with signals.hold_back(), _variables({"PYTHONWARNINGS": "ignore"}):
            resource_tracker.ensure_running()
        super().__init__(size, context=context)

    def apply_on(
        self, worker: Worker, function: Any, arguments: Any, callback: Callable[[Any], None]
    ) -> None:
        """Like `apply_async`, for one worker."""
        worker.outbox.put((ApplyResult(self, callback, None)._job, 0, function, arguments, {}))

    def replace(self, dead: list[Worker]) -> None:
        """The living keep their places, which their ids go by."""
        for worker in dead:
            worker.dismiss()
            del self.workers[place := self.workers.index(worker)]
            self._repopulate_pool()
            self.workers.insert(place, self.workers.pop())

    def shut_down(self) -> None:
        self._close_envs()
        # A worker that died holding one of the pool's locks would block this for ever.
        shutdown = threading.Thread(target=self.terminate, daemon=True)
        shutdown.start()
        shutdown.join(SHUTDOWN_S)
        while self.workers:
            self.workers.pop().dismiss()

    def _close_envs(self) -> None:
        def with_open_envs() -> list[Worker]:
            return [each for each in self.workers if each.status.open_envs and each.is_alive()]

        for worker in with_open_envs():
            with suppress(ProcessLookupError):
                os.kill(worker.pid, CLOSE_ENVS)
        deadline = time.monotonic() + CLOSING_S
        while with_open_envs() and time.monotonic() < deadline:
            time.sleep(0.002)

    def _repopulate_pool(self) -> None:
        """A thread of the pool's would replace workers, and their jobs would be lost unseen.

        So that thread is told that the pool needs none.
        """
        self._processes, missing = 0, self._size - len(self.workers)
        started: list[Worker] = []
        wiring = (self._inqueue, self._outqueue, init_worker, (), None, self._wrap_exception)
        self._repopulate_pool_static(self._ctx, self.Process, missing, started, *wiring)
        self._pool.extend(started)

    def _setup_queues(self) -> None:
        """Jobs and answers are bytes already, and need no dill."""
        super()._setup_queues()
        jobs, answers = self._inqueue._writer, self._outqueue._reader
        self._quick_put = lambda job: jobs.send_bytes(pickle.dumps(job))
        self._quick_get = lambda: pickle.loads(answers.recv_bytes())

    def _get_sentinels(self) -> list[Any]:
        """What wakes that thread. It would spin while a result is unread."""
        return [self._change_notifier._reader]


@contextmanager
def _variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """None removes one."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A spawned child would run the user's script again, and most scripts have no guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
