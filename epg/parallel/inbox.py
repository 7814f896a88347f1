"""A way to one chosen worker, beside the queue that all the workers of a pool share."""

import pickle
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from multiprocess import connection


class Inbox:
    """The worker's end. It stands in for the pool's queue, and gives its own jobs first."""

    def __init__(self, shared: Any, own: Any) -> None:
        self._shared, self.own = shared, own
        self._writer = shared._writer  # a pool's worker closes this as it starts

    def get(self) -> Any:
        while self.own not in connection.wait([self.own, self._shared._reader]):
            with self._shared._rlock:
                if self._shared._reader.poll():  # or another worker was quicker
                    return self._shared._reader.recv()
        return pickle.loads(self.own.recv_bytes())


class Outbox:
    """The rank's end. A thread does the sending, which lasts for as long as the worker is busy."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._letters: SimpleQueue[bytes | None] = SimpleQueue()
        self._courier: threading.Thread | None = None

    def put(self, task: Any) -> None:
        self._letters.put(pickle.dumps(task))
        if self._courier is None:
            self._courier = threading.Thread(target=self._deliver, daemon=True)
            self._courier.start()

    def close(self) -> None:
        if self._courier:
            self._letters.put(None)
        else:
            self._pipe.close()

    def _deliver(self) -> None:
        with self._pipe, suppress(OSError):  # the pool will find that the worker is dead
            while letter := self._letters.get():
                self._pipe.send_bytes(letter)
