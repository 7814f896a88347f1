"""The one training loop: step, test now and then, record, checkpoint."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from epg.algorithms.driver import Driver, Metrics
from epg.core.settings import Settings
from epg.core.statistics import finite_mean, merit
from epg.runs import checkpoint, theta_file
from epg.runs.checkpoint import Checkpoint, Position
from epg.runs.folder import RunFolder
from epg.runs.limits import Limits
from epg.runs.metrics import MetricsLog
from epg.runs.settings import RunSettings


@dataclass(frozen=True)
class Status:
    """What callbacks see after each epoch."""

    rows: Sequence[Metrics]  # the newest is this epoch's
    curves: dict[int, np.ndarray]
    progress: float
    stopping: bool  # no epoch follows in this process


Callback = Callable[[Status], None]


@dataclass(frozen=True)
class TrainingLoop:
    driver: Driver
    settings: Settings
    folder: RunFolder
    metrics: MetricsLog

    def run(self, current: Checkpoint, limits: Limits, callbacks: Sequence[Callback]) -> Checkpoint:
        """Go on from `current` to the run's end or one of `limits`."""
        first_epoch, longest_s = current.position.epoch, 0.0
        stopping = self.progress(current.position) == 1
        while not stopping:
            started = perf_counter()
            current = self._epoch(current)
            longest_s = max(longest_s, perf_counter() - started)
            progress = self.progress(current.position)
            stopping = progress == 1 or limits.reached(
                current.position.epoch - first_epoch, longest_s
            )
            for callback in callbacks:
                callback(Status(self.metrics.rows, current.curves, progress, stopping))
        return current

    def progress(self, position: Position) -> float:
        return self.settings[RunSettings].progress(position.epoch, position.train_steps)

    def _epoch(self, before: Checkpoint) -> Checkpoint:
        """The checkpoint is written last: whatever came before it is written again on resume."""
        run, old, started = self.settings[RunSettings], before.position, perf_counter()
        schedule = run.schedule_progress(old.epoch, old.train_steps)
        state, steps, metrics = self.driver.step(before.state, old.epoch, schedule)
        steps_per_s = steps / (perf_counter() - started)
        position = replace(
            old,
            epoch=old.epoch + 1,
            train_steps=old.train_steps + steps,
            env_steps=old.env_steps + steps,
        )
        after = replace(before, position=position, state=state)
        # A run made longer was first going to end where its schedules do.
        schedules_end = schedule < run.schedule_progress(position.epoch, position.train_steps) == 1
        last, test_return = schedules_end or self.progress(position) == 1, math.nan
        if last or position.epoch == 1 or position.epoch % run.test_every == 0:
            after, test_return = self._periodic_test(after)
        self._save_theta("last", after)
        if last or position.epoch % run.snapshot_every == 0:
            self._save_theta(f"epoch_{position.epoch:06d}", after)
        position = replace(after.position, elapsed_s=old.elapsed_s + perf_counter() - started)
        self.metrics.add(
            {
                "epoch": position.epoch,
                "env_steps": position.env_steps,
                "train_steps": position.train_steps,
                "elapsed_s": position.elapsed_s,
                **metrics,
                "test_return": test_return,
                "steps_per_s": steps_per_s,
            }
        )
        after = replace(after, position=position)
        checkpoint.save(self.folder.checkpoint, after)
        return after

    def _periodic_test(self, current: Checkpoint) -> tuple[Checkpoint, float]:
        test = self.driver.evaluate(current.state, self.settings[RunSettings].test_tasks)
        position = replace(current.position, env_steps=current.position.env_steps + test.steps)
        mean = float(finite_mean(test.scores))
        if failed := np.isnan(test.scores).sum():
            self.folder.log(f"epoch {position.epoch}: {failed} periodic test(s) were not finite")
        if math.isfinite(mean) and (
            not position.best_merit or merit(test.scores) > position.best_merit
        ):
            position = replace(position, best_merit=merit(test.scores))
            self._save_theta("best", current)
        curves = {**current.curves, position.epoch: test.curve}
        return replace(current, position=position, curves=curves), mean

    def _save_theta(self, name: str, current: Checkpoint) -> None:
        theta, shapes = self.driver.export(current.state)
        path = self.folder.thetas / f"{name}.npz"
        theta_file.save(path, theta, shapes, self.settings, current.position.epoch)
