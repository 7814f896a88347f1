"""Runs a piece of work on rank 0, with every rank's pool at its service."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import cast

from epg.core.errors import EpgError, Stopped, redacted_error
from epg.core.memory import refuse_beyond_memory
from epg.core.settings import Bounds, check_value
from epg.parallel import signals
from epg.parallel.cores import cores_when_alone
from epg.parallel.executor import Executor, Result
from epg.parallel.pool import Pool
from epg.parallel.world import join_world

WORKERS = Bounds(least=1, most=1024)
LEAST_WORKER_BYTES = 50 * 10**6


def run_on_root(
    work: Callable[[Executor], Result],
    workers: int | None = None,
    *,
    resumable: bool = False,
    deadline: float = math.inf,
) -> Result:
    """Every rank calls this, and every rank gets the work's result or an error.

    Ctrl-C on any rank ends the work in good order. If it is `resumable`, so do SIGTERM and SIGUSR1.
    Past the `deadline`, by `time.monotonic`, a silent rank is not waited for.
    """
    if workers is not None:
        with errors_shared():
            workers = check_value("workers", workers, int, WORKERS)
            needed = workers * LEAST_WORKER_BYTES
            refuse_beyond_memory(f"{workers:,} workers", needed, "Lower --workers.", "host")
    world = join_world()  # first, since MPI may set signal handlers of its own
    with signals.catch(signals.ALL if resumable else signals.INTERRUPT):
        if world is None:
            with closing(Pool(workers or cores_when_alone())) as pool:
                pool.on_job_warning = pool.warn_once
                return _unless_stopped(work(pool))

        from epg.parallel.ranks import Ranks, meet  # importing it starts MPI

        meet(world)
        with closing(Ranks(world, workers, deadline)) as ranks:
            if ranks.rank > 0:
                if isinstance(outcome := ranks.serve(), BaseException):
                    raise outcome
                return cast(Result, outcome)
            try:
                result = _unless_stopped(work(ranks))
            except BaseException as error:
                expected = isinstance(error, EpgError | KeyboardInterrupt | Stopped)
                told = error if expected else EpgError(f"rank 0 failed: {error!r}")
                ranks.dismiss(redacted_error(told) if isinstance(told, Exception) else told)
                raise
            ranks.dismiss(result)
            return result


@contextmanager
def errors_shared() -> Iterator[None]:
    """For what comes before `run_on_root`. One rank's error is then every rank's."""
    try:
        yield
    except Exception as error:
        if world := join_world():
            from epg.parallel.ranks import meet

            meet(world, error)
        raise


def _unless_stopped(result: Result) -> Result:
    """A late signal must not be swallowed, or a script would go on to its next run."""
    signals.check()
    return result
