"""Has workers take the streams' steps and a learner's updates, and times them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

from epg.algorithms.protocol import Metrics
from epg.core.seeds import Purpose, job_seed
from epg.parallel.batch import Batch
from epg.parallel.executor import Executor
from epg.rollout.stream import BehaviourPolicy, EnvCursor, Rollout, RolloutRequest, SamplingSettings

SAMPLING, LEARNING = "sampling_s", "learning_s"


def timed(job: Callable[..., Any]) -> Callable[..., tuple[Any, float]]:
    """Has a job give its seconds with its result."""

    @wraps(job)
    def timed_job(*arguments: Any) -> tuple[Any, float]:
        started = perf_counter()
        return job(*arguments), perf_counter() - started

    return timed_job


class Timers:
    """Workers time their own jobs. What a phase takes beyond its busiest process is sync."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._deferred_s = executor, 0.0
        self._busy: defaultdict[int, defaultdict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        self.metrics: Metrics = {SAMPLING: 0.0, LEARNING: 0.0, "sync_s": 0.0}

    @contextmanager
    def phase(self) -> Iterator[None]:
        self._busy.clear()
        started, self._deferred_s = perf_counter(), 0.0
        yield
        worker_ids = self._busy.values()
        busiest_s = max([self._deferred_s, *(sum(worker_id.values()) for worker_id in worker_ids)])
        self.metrics["sync_s"] += max(0.0, perf_counter() - started - busiest_s)
        for kind in (SAMPLING, LEARNING):
            self.metrics[kind] += max((worker_id[kind] for worker_id in worker_ids), default=0.0)

    def run_deferred(self) -> None:
        started = perf_counter()
        self._executor.catch_up()
        self._deferred_s += perf_counter() - started

    def result(self, batch: Batch, worker_id: int, kind: str) -> Any:
        """Wait for a `timed` job."""
        self._executor.wait_for_any([batch])
        ((result, seconds),) = batch.results()
        self._busy[worker_id][kind] += seconds
        return result


class Collected(NamedTuple):
    batch: list[Rollout]  # stream by stream, and each one's in order
    taken: list[Rollout]  # in order, with those that came too late for the batch


@dataclass
class Collector:
    """In first-ready mode, jobs outlast a round. A checkpoint has their streams as they were."""

    executor: Executor
    settings: SamplingSettings
    worker_ids: Sequence[int]
    keeps_stale_steps: bool  # those that earlier weights took
    _under_way: dict[int, Batch] = field(default_factory=dict)  # by worker
    _streams: dict[int, deque[int]] = field(init=False)  # each worker's streams
    _has_warned: bool = False

    def __post_init__(self) -> None:
        streams, worker_ids = range(self.settings.streams), self.worker_ids[: self.settings.streams]
        self._streams = {
            worker_id: deque(streams[i :: len(worker_ids)])
            for i, worker_id in enumerate(worker_ids)
        }

    def collect(
        self, behaviour: BehaviourPolicy, cursors: Sequence[EnvCursor], number: int, timers: Timers
    ) -> Collected:
        """`number` counts the run's rounds."""
        mode = self._first_ready if self.settings.first_ready else self._synchronous
        batch, taken = mode(behaviour, list(cursors), number, timers)
        if any(rollout.diverged for rollout in taken) and not self._has_warned:
            self._has_warned = True
            self.executor.warn(
                f"{behaviour.policy.task.env} did not repeat an episode from its seed and actions, "
                "so a new one was begun. The run goes on, but not exactly as an unbroken one would."
            )
        return Collected(sorted(batch, key=lambda rollout: rollout.stream), taken)

    def free_worker(self) -> int:
        """The first that has no job."""
        return next(
            s for s in self.worker_ids if s not in self._under_way or self._under_way[s].is_over
        )

    def _synchronous(
        self, behaviour: BehaviourPolicy, cursors: list[EnvCursor], number: int, timers: Timers
    ) -> Collected:
        def request(stream: int) -> RolloutRequest:
            seed = job_seed(behaviour.run_seed, Purpose.EXPLORATION, number, stream)
            return RolloutRequest(
                stream, cursors[stream], self.settings.steps, seed, self.executor.owner
            )

        jobs = {
            s: self._start(s, behaviour, list(map(request, streams)))
            for s, streams in self._streams.items()
        }
        timers.run_deferred()
        rollouts = []
        while jobs:  # in any order, so that an error is not kept waiting
            self.executor.wait_for_any(jobs.values())
            for worker_id in [worker_id for worker_id, job in jobs.items() if job.is_over]:
                rollouts += timers.result(jobs.pop(worker_id), worker_id, SAMPLING)
        rollouts.sort(key=lambda rollout: rollout.stream)
        return Collected(rollouts, rollouts)

    def _first_ready(
        self, behaviour: BehaviourPolicy, cursors: list[EnvCursor], number: int, timers: Timers
    ) -> Collected:
        """A worker gets another chunk as soon as it is free, until the batch is full."""
        chunk, under_way, collected = self.settings.chunk_steps, self._under_way, Collected([], [])
        stale, requests = set() if self.keeps_stale_steps else set(under_way), count()
        while len(collected.batch) < self.settings.batch // chunk:
            for worker_id in self._streams.keys() - under_way.keys():
                stream = self._streams[worker_id][0]
                self._streams[worker_id].rotate(-1)
                seed = job_seed(behaviour.run_seed, Purpose.EXPLORATION, number, next(requests))
                request = RolloutRequest(stream, cursors[stream], chunk, seed, self.executor.owner)
                under_way[worker_id] = self._start(worker_id, behaviour, [request])
            timers.run_deferred()
            self.executor.wait_for_any(under_way.values())
            worker_id = next(worker_id for worker_id, job in under_way.items() if job.is_over)
            (rollout,) = timers.result(under_way.pop(worker_id), worker_id, SAMPLING)
            cursors[rollout.stream] = rollout.cursor
            collected.taken.append(rollout)
            if worker_id not in stale:
                collected.batch.append(rollout)
            stale.discard(worker_id)
        return collected

    def _start(
        self, worker_id: int, behaviour: BehaviourPolicy, requests: list[RolloutRequest]
    ) -> Batch:
        return self.executor.start_at(worker_id, partial(_collect_rollouts, behaviour), requests)


@timed
def _collect_rollouts(behaviour: BehaviourPolicy, requests: list[RolloutRequest]) -> list[Rollout]:
    from epg.rollout.stream_rollout import collect_rollout  # only workers load numba and MuJoCo

    return [collect_rollout(behaviour, request) for request in requests]
