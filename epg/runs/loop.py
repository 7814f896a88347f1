"""The one training loop. An epoch is tested, saved and shown while the next one runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from epg.algorithms.common.failures import FAILED_EPOCHS
from epg.algorithms.protocol import Driver, Metrics
from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import FAILURE_CAUSES, EpgError
from epg.parallel.executor import Executor
from epg.runs.callbacks import CustomCallback, any_stops
from epg.runs.config.settings import RunSettings
from epg.runs.limits import Limits
from epg.runs.recorder import Epoch, Recorder, Start
from epg.strategies.protocol import State


@dataclass(frozen=True)
class Status:
    """What callbacks see after each epoch."""

    rows: Sequence[Metrics]  # the newest is this epoch's
    curves: dict[int, np.ndarray]
    progress: float


Callback = Callable[[Status], None]


class _EndedByCallbackError(Exception):
    """Drops the epoch under way, so that the run ends with the one that the callback saw."""


CONFIRMING_TASKS = 16
GRACE_S = 5.0  # after a signal, for the periodic test that a finished epoch is waiting for


@dataclass(frozen=True)
class TrainingLoop:
    driver: Driver
    settings: RunSettings
    executor: Executor
    recorder: Recorder
    callbacks: Sequence[Callback]
    users_callbacks: Sequence[CustomCallback]

    def run(self, limits: Limits) -> bool:
        """Go on from the recorder's checkpoint to the run's end or one of `limits`.

        Return whether a user's callback ended it.
        """
        try:
            self._run(limits)
        except _EndedByCallbackError:
            return True
        return False

    def _run(self, limits: Limits) -> None:
        start, longest_s = self.recorder.saved, 0.0
        state, done, steps = start.state, start.position.epoch, start.position.train_steps
        stopping = self.settings.progress(done, steps) == 1
        while not stopping:
            started = perf_counter()
            epoch = self._epoch(state, done, steps)
            state, done, steps = epoch.state, done + 1, steps + epoch.steps
            progress, done_here = self.settings.progress(done, steps), done - start.position.epoch
            self.executor.defer(partial(self._record, epoch))
            # The first epoch is recorded at once, to learn what that takes. So is one within two
            # epochs of a limit, since a stop can only be decided with nothing left to do.
            longest_s = max(longest_s, epoch.seconds)
            if progress == 1 or done_here == 1 or limits.reached(done_here, 2 * longest_s):
                self.executor.catch_up()
                longest_s = max(longest_s, perf_counter() - started)
                stopping = progress == 1 or limits.reached(done_here, longest_s)
                # Only now, so that every start gains an epoch.
                self.executor.deadline = limits.deadline
            self.executor.defer(partial(self._show, progress))
        self.executor.catch_up()

    def _epoch(self, state: State, done: int, steps_done: int) -> Epoch:
        run, number, started = self.settings, done + 1, perf_counter()
        schedule = run.schedule_progress(done, steps_done)
        before, (state, steps, metrics) = state, self.driver.step(state, done, schedule)
        seconds, start = perf_counter() - started, None
        # A gradient learner learns from the steps before a failure, and stops by itself.
        learns_anyway = FAILED_EPOCHS in state and metrics["episode_length"] > 1
        if metrics.get("non_finite") and math.isnan(metrics["return_mean"]) and not learns_anyway:
            self._stop_if_others_fail_too(state, number)
        if number == 1:
            before = state | before  # with what the first epoch measured, such as a yardstick
            can_be_best = ALGORITHMS[run.algo].kind == "loss" or bool(run.init)
            start = Start(before, self.driver.evaluate(before, run.test_tasks), can_be_best)
        # A run made longer was first going to end where its schedules do.
        schedules_end = schedule < run.schedule_progress(number, steps_done + steps) == 1
        last = schedules_end or run.progress(number, steps_done + steps) == 1
        is_tested = last or number == 1 or number % run.test_every == 0
        test = self.driver.evaluate(state, run.test_tasks) if is_tested else None
        keeps_a_snapshot = last or number % run.snapshot_every == 0
        return Epoch(state, steps, seconds, metrics, test, keeps_a_snapshot, start)

    def _stop_if_others_fail_too(self, state: State, number: int) -> None:
        """An epoch may have so few tasks that all fail by chance."""
        if np.isnan(self.driver.evaluate(state, CONFIRMING_TASKS)().scores).all():
            self.executor.catch_up()
            raise EpgError(
                f"every task of epoch {number} failed, and so did {CONFIRMING_TASKS} more: "
                f"{FAILURE_CAUSES}. Check the environment with `epg doctor`, or lower the step "
                "sizes. The epochs before are saved."
            )

    def _record(self, epoch: Epoch) -> None:
        self.executor.grace_s = GRACE_S
        self.recorder.record(epoch)
        self.executor.grace_s = 0.0

    def _show(self, progress: float) -> None:
        rows = self.recorder.metrics.rows
        ends = any_stops(self.users_callbacks, rows[-1], self.recorder.settings)
        for callback in self.callbacks:
            callback(Status(rows, self.recorder.saved.curves, progress))
        if ends:
            raise _EndedByCallbackError
