"""A simulation of epochs on many cores, from what rank 0 does and what jobs take."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.speed.rank_0 import Event, Start, Wait
from epg.parallel.batch import assign_jobs
from epg.parallel.ranks import busy_sleep_s, idle_sleep_s

BYTES_PER_S, MESSAGE_S = 1.25e9, 10e-6  # assumed, not measured: rank 0's network


@dataclass
class Rank:
    free_at: list[float]  # a heap, of its workers
    heard_at: float = 0.0  # of its latest message

    def wakes_at(self, now: float, rng: np.random.Generator) -> float:
        """When it next looks for messages. A worker that finishes wakes it too."""
        if not (busy := [at for at in self.free_at if at > now]):
            return now + rng.random() * idle_sleep_s(now - max(self.heard_at, *self.free_at))
        return min(now + rng.random() * busy_sleep_s(now - self.heard_at), *busy)


@dataclass
class Cluster:
    workers: Sequence[int]  # of each rank
    seconds: Mapping[str, np.ndarray]  # samples of each kind of job
    dispatch_s: Mapping[str, float]  # what a pool takes to hand out a job and fetch its result
    rng: np.random.Generator
    now: float = 0.0  # on rank 0
    work_s: float = 0.0
    ranks: list[Rank] = field(init=False)
    under_way: int = 0

    def __post_init__(self) -> None:
        self.ranks = [Rank([0.0] * count) for count in self.workers]

    @property
    def efficiency(self) -> float:
        """The jobs' time over cores times elapsed time."""
        return self.work_s / (self.now * sum(self.workers))

    def run(self, events: Sequence[Event]) -> None:
        batches: list[tuple[int, list[float]]] = []
        for event in events:
            if isinstance(event, Start):
                batches.append((event.jobs, self._start(event)))
            elif isinstance(event, Wait):
                self._wait(event, *batches[event.batch])
            else:
                self._work(event, [ends for _, ends in batches])

    def _work(self, seconds: float, batches: Sequence[list[float]]) -> None:
        """For as long as all of rank 0's workers are busy, it takes one core's time from them."""
        own = self.ranks[0]
        delay = min(seconds, max(own.free_at[0] - self.now, 0)) / len(own.free_at)
        own.free_at = [at + delay for at in own.free_at]
        for ends in batches:
            ends[0] += delay
        self.now += seconds

    def _start(self, batch: Start) -> list[float]:
        """Return when each rank will have done its share, with rank 0 first."""
        hands, arrivals = assign_jobs(batch.jobs, self.workers, self.under_way), []
        for rank in self.ranks[1:]:
            self.now += MESSAGE_S + batch.message_bytes / len(hands) / BYTES_PER_S
            arrivals.append(rank.wakes_at(self.now, self.rng))
        self.now = max([self.now, *arrivals])  # a long message moves only once it is taken
        if batch.scattered_bytes:
            self.now += batch.scattered_bytes / BYTES_PER_S
            arrivals = [self.now] * len(arrivals)
        self.under_way += batch.jobs
        shares = zip(self.ranks, hands, [self.now, *arrivals], strict=True)
        return [self._queue(rank, batch.kind, len(hand), at) for rank, hand, at in shares]

    def _queue(self, rank: Rank, kind: str, jobs: int, at: float) -> float:
        rank.heard_at, end, dispatch_s = at, at, self.dispatch_s[kind]
        for number, seconds in enumerate(self.rng.choice(self.seconds[kind], jobs).tolist()):
            done = max(rank.free_at[0], at + number * dispatch_s) + dispatch_s + seconds
            heapq.heapreplace(rank.free_at, done)
            end, self.work_s = max(end, done), self.work_s + seconds
        return end

    def _wait(self, wait: Wait, jobs: int, ends: Sequence[float]) -> None:
        each_s, own = (wait.reading_s + wait.answer_bytes / BYTES_PER_S) / len(ends), self.ranks[0]
        for end in sorted(ends):
            self.now = (self.now if end <= self.now else own.wakes_at(end, self.rng)) + each_s
            own.heard_at = self.now
        self.under_way -= jobs
