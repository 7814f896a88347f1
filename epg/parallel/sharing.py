"""Lets several runs share one executor. While one waits for its jobs, another goes on.

Each is a coroutine in the one thread, so none needs a lock, and MPI sees a single caller.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from greenlet import getcurrent, greenlet

from epg.core.run_caches import forget
from epg.parallel.batch import Batch
from epg.parallel.executor import Executor

Work = Callable[[Executor], None]


class SharedExecutor(Executor):
    """One run's view. Its settings, deadline and deferred work are its own."""

    def __init__(self, real: Executor, first_worker: int) -> None:
        super().__init__(real.rank_infos, real.workers)
        self._real, self._first_worker, self.said = real, first_worker, real.said
        self.awaited: Collection[Batch] = ()
        self._used: set[int] = set()  # the workers that may keep a cache for it

    def start_batch(
        self, function: Callable[..., Any], jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> Batch:
        self._real.settings = self.settings
        return self._real.start_batch(function, jobs, vectors)

    def start_at(self, worker_id: int, function: Callable[..., Any], job: Any) -> Batch:
        self._real.settings = self.settings
        worker_id = (self._first_worker + worker_id) % sum(self.workers)
        self._used.add(worker_id)
        return self._real.start_at(worker_id, function, job)

    def wait_for_any(self, batches: Collection[Batch]) -> None:
        if not any(batch.is_over for batch in batches):
            self.awaited = list(batches)
            getcurrent().parent.switch()

    def forget_caches(self) -> None:
        for worker_id in self._used:
            self._real.start_at(worker_id, forget, self.owner)


def run_together(executor: Executor, works: Sequence[Work], spread: bool = True) -> None:
    """As many are under way as there are workers, and at least two, so that none is ever idle.

    If they are `spread`, each counts the workers from another one. An error ends them all, and so
    does the first deadline that any of them sets.
    """
    waiting, free = deque(works), deque(range(max(2, sum(executor.workers))))
    running: dict[greenlet, tuple[SharedExecutor, int]] = {}
    try:
        while waiting or running:
            while waiting and free:
                view = SharedExecutor(executor, (slot := free.popleft()) * spread)
                running[coroutine := greenlet(waiting.popleft())] = view, slot
                coroutine.switch(view)
            for coroutine, (view, _) in list(running.items()):
                if not coroutine.dead and any(batch.is_over for batch in view.awaited):
                    coroutine.switch()
                executor.deadline = min(executor.deadline, view.deadline)
                if coroutine.dead:
                    free.append(running.pop(coroutine)[1])
                    view.forget_caches()
            if running and not (waiting and free):
                views = [view for view, _ in running.values()]
                executor.grace_s = max(view.grace_s for view in views)
                executor.wait_for_any([batch for view in views for batch in view.awaited])
    except BaseException as error:
        for coroutine in (each for each in running if not each.dead):
            with suppress(Exception, type(error)):  # so that it closes its files
                coroutine.throw(error)
        raise
