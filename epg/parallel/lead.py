"""Runs a piece of work on rank 0, with every rank's pool at its service."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import cast

from epg.core.errors import EpgError
from epg.core.settings import Bounds, checked_value
from epg.parallel.cores import own_share
from epg.parallel.executor import Executor, Result
from epg.parallel.pool import Pool
from epg.parallel.world import join_world

WORKERS = Bounds(least=1, most=1024)


def lead(work: Callable[[Executor], Result], workers: int | None = None) -> Result:
    """Every rank calls this, and every rank gets the work's result or an error."""
    if workers is not None:
        workers = checked_value("workers", workers, int, WORKERS)
    world = join_world()
    if world is None:
        with closing(Pool(workers or own_share())) as pool:
            return work(pool)

    from epg.parallel.ranks import Ranks  # importing it starts MPI

    with closing(Ranks(world, workers)) as ranks:
        if ranks.rank > 0:
            with _interrupts_left_to_rank_0():
                outcome = ranks.serve()
            if isinstance(outcome, BaseException):
                raise outcome
            return cast(Result, outcome)
        try:
            result = work(ranks)
        except BaseException as error:
            expected = isinstance(error, EpgError | KeyboardInterrupt)
            ranks.dismiss(error if expected else EpgError(f"rank 0 failed: {error!r}"))
            raise
        ranks.dismiss(result)
        return result


@contextmanager
def _interrupts_left_to_rank_0() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
