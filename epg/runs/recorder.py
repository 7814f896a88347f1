"""Puts a finished epoch into the run folder: its test, its thetas, its row and its checkpoint."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from epg.algorithms.protocol import Driver, Evaluation, Metrics
from epg.core.settings import Settings
from epg.core.statistics import pessimistic_mean, selection_key
from epg.parallel.executor import Pending
from epg.runs import checkpoint
from epg.runs.checkpoint import Checkpoint
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.metrics import START, MetricsLog
from epg.runs.thetas import theta_file
from epg.runs.thetas.ancestry import STARTED_FROM
from epg.strategies.protocol import State

SNAPSHOT = "epoch_{:06d}"  # that of epoch 0 is a policy's `initial`. A loss's file holds its own.


class Start(NamedTuple):
    """Epoch 0, whose test shows what the run has gained."""

    state: State
    test: Pending[Evaluation]
    can_be_best: bool  # as a loss can, or a policy from --init, but not one that is untrained


@dataclass(frozen=True)
class Epoch:
    state: State  # after it
    steps: int
    seconds: float
    metrics: Metrics
    test: Pending[Evaluation] | None  # the periodic one, if it has one
    keeps_a_snapshot: bool
    start: Start | None = None


@dataclass
class Recorder:
    """Takes the epochs in order. `saved` is the newest checkpoint."""

    driver: Driver
    settings: Settings
    folder: RunFolder
    metrics: MetricsLog
    saved: Checkpoint
    confirm_lock: Callable[[], None]
    _saved_at: float = field(default_factory=perf_counter)

    def record(self, epoch: Epoch) -> None:
        """The checkpoint is written last: whatever came before it is written again on resume."""
        current, start_columns = self._with_start(epoch.start) if epoch.start else (self.saved, {})
        old = current.position
        position = replace(
            old,
            epoch=old.epoch + 1,
            train_steps=old.train_steps + epoch.steps,
            env_steps=old.env_steps + epoch.steps,
        )
        after, test_return = replace(current, position=position, state=epoch.state), math.nan
        test = epoch.test() if epoch.test else None
        self.confirm_lock()
        if test:
            after, test_return = self._with_test(after, test)
        self._save_theta("last", after)
        if epoch.keeps_a_snapshot:
            self._save_theta(SNAPSHOT.format(position.epoch), after)
        before, self._saved_at = self._saved_at, perf_counter()
        position = replace(after.position, elapsed_s=old.elapsed_s + self._saved_at - before)
        # A metric from `info` keeps its column in an epoch that has no value for it.
        self.metrics.add(
            dict.fromkeys(current.columns, math.nan)
            | {
                "epoch": position.epoch,
                "env_steps": position.env_steps,
                "train_steps": position.train_steps,
                "elapsed_s": position.elapsed_s,
                **epoch.metrics,
                "test_return": test_return,
                **(test.columns if test else {}),
                "steps_per_s": epoch.steps / epoch.seconds,
                **start_columns,
            }
        )
        self.saved = replace(after, position=position, columns=tuple(self.metrics.rows[-1]))
        checkpoint.save(self.folder.checkpoint, self.saved)

    def _with_start(self, start: Start) -> tuple[Checkpoint, Metrics]:
        test = start.test()
        self.confirm_lock()
        position = replace(self.saved.position, start_merit=selection_key(test.scores))
        current = replace(self.saved, state=start.state, position=position)
        current, mean = self._with_test(current, test, start.can_be_best)
        kind = theta_file.kind_of(self.settings.table())
        if kind != "loss" and (kind != "policy" or self.settings[RunSettings].init):
            self._save_theta(SNAPSHOT.format(0), replace(current, position=position))
        self.folder.log(f"the starting theta's test return is {mean:.6g}")
        columns = {"test_return": mean, **test.columns}
        return current, {START + name: value for name, value in columns.items()}

    def _with_test(
        self, current: Checkpoint, test: Evaluation, can_be_best: bool = True
    ) -> tuple[Checkpoint, float]:
        position = replace(current.position, env_steps=current.position.env_steps + test.steps)
        mean = pessimistic_mean(test.scores)
        if failed := np.isnan(test.scores).sum():
            self.folder.log(f"epoch {position.epoch}: {failed} of the periodic test's tasks failed")
        to_beat = position.best_merit if test.is_comparable else None
        merit = selection_key(test.scores)
        is_better = not to_beat or merit > to_beat or (test.newest_wins_ties and merit == to_beat)
        if can_be_best and math.isfinite(mean) and is_better:
            position = replace(position, best_merit=merit)
            self._save_theta("best", replace(current, position=position))
        curves = {**current.curves, position.epoch: test.curve}
        return replace(current, position=position, curves=curves), mean

    def _save_theta(self, name: str, current: Checkpoint) -> None:
        path = self.folder.thetas / f"{name}.npz"
        export, position = self.driver.export(current.state), current.position
        known = {} if current.started_from is None else {STARTED_FROM: current.started_from}
        theta_file.save(path, export, self.settings, position.epoch, position.env_steps, **known)
