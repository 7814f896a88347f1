"""ARS on Hopper-v5 against its own mj_step calls and sb3-contrib's ARS; a large ES's memory."""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

from benchmarks.speed.floor import Recording
from benchmarks.speed.jobs import EPG, running
from benchmarks.speed.measuring import Figure, default_settings, on_one_core, seconds_of
from benchmarks.speed.memory import MB, peak_of
from epg.algorithms.evolution.policy_search import build
from epg.parallel.cores import RankInfo
from epg.parallel.executor import Executor, Pending
from epg.rollout import sampler
from epg.rollout.sampler import open_task
from epg.runs.config.settings import RunSettings
from epg.tasks.gym.compiled_envs import HOPPER

ENV, FRAME_SKIP = "Hopper-v5", 4
SETTINGS = default_settings(ENV, algo="ars")
ROUNDS, PEER_ROUNDS, STEPS_A_ROUND = 15, 7, 60_000
LARGE = ["--algo=es", "--env=InvertedPendulum-v5", "--set=policy.hidden=[997,997]"]
WEIGHTS, CANDIDATES = 1_000_989, 1000


class Shadow(Executor):
    """Runs a driver's jobs in this process, and keeps their episodes for a replay."""

    def __init__(self) -> None:
        super().__init__([RankInfo.here()], [1])
        self.recordings: list[Recording] = []

    def start(self, function: Any, jobs: Sequence[Any], vectors: Any = None) -> Pending[list[Any]]:
        def open_recorded(*arguments: Any) -> tuple[Any, Recording]:
            task, loop = open_task(*arguments)
            self.recordings.append(Recording(loop, HOPPER, FRAME_SKIP))
            return task, self.recordings[-1]

        with patch.object(sampler, "open_task", open_recorded):
            results = [function(job) for job in jobs]
        return lambda: results


def _rounds() -> Iterator[tuple[int, int, list[Recording], float]]:
    """For each round of the timed run: its epochs, steps and episodes, and its last return."""
    own, shadow = SETTINGS[RunSettings], Shadow()
    driver = build(SETTINGS, own.seed, shadow, HOPPER.shapes, None)
    state, done, train_steps = driver.init(), 0, 0
    while True:
        first, steps, shadow.recordings = done, 0, []
        while steps < (STEPS_A_ROUND if first else 1):
            state, taken, metrics = driver.step(
                state, done, own.schedule_progress(done, train_steps)
            )
            done, train_steps, steps = done + 1, train_steps + taken, steps + taken
            if done == 1 or done % own.test_every == 0:
                steps += driver.evaluate(state, own.test_tasks)().steps
        yield done - first, steps, shadow.recordings, metrics["return_mean"]


class _Peer:
    def __init__(self) -> None:
        import torch
        from sb3_contrib import ARS
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        torch.set_num_threads(1)
        table = SETTINGS.table()
        self._model = ARS(
            "LinearPolicy",
            VecNormalize(DummyVecEnv([lambda: gymnasium.make(ENV)]), norm_reward=False),
            n_delta=table["evolution"]["population"] // 2,
            n_top=table["ars"]["top"],
            learning_rate=table["ars"]["learning_rate"],
            delta_std=table["ars"]["sigma"],
            alive_bonus_offset=-table["episodes"]["alive_bonus"],
            device="cpu",
            seed=0,
        )

    def seconds_a_step(self, steps: int) -> float:
        before = self._model.num_timesteps
        seconds = seconds_of(lambda: self._model.learn(steps, reset_num_timesteps=False))
        return seconds / (self._model.num_timesteps - before)


def measure() -> Iterator[Figure]:
    yield from _ars_on_one_core()
    with running([*EPG, *LARGE, f"--population={CANDIDATES}", "--workers=2"]) as job:
        job.await_epoch()
        job.await_epoch()
        peaks = {"rank 0": peak_of(job), "a worker": max(map(peak_of, job.workers()))}
    noise_mb = 4 * WEIGHTS * CANDIDATES / 2 / MB
    for name, peak in peaks.items():
        title = f"ES with {noise_mb:,.0f} MB of noise an epoch: peak of {name}"
        yield Figure(title, [peak / MB], " MB", most=noise_mb / 4)


def _ars_on_one_core() -> Iterator[Figure]:
    """A real run, whose rank and worker share the core. Its first epoch has the start in it.

    It draws its plots by the clock, so the longer it is paused, the more of them it is charged.
    """
    rows, ratios = [], []
    with on_one_core():
        _, *rounds = islice(_rounds(), 1 + ROUNDS)
        peer = _Peer()
        with running([*EPG, "--algo=ars", f"--env={ENV}", "--workers=1"]) as job:
            job.await_epoch()
            for epochs, steps, recordings, last_return in rounds:
                seconds = job.timed_epochs(epochs)[0]
                if f"return {last_return:.1f}" not in job.last_line:
                    sys.exit("The replayed run is not the one that was timed.")
                rows.append([steps, seconds, sum(each.floor_seconds() for each in recordings)])
        with running([*EPG, "--algo=ars", f"--env={ENV}", "--workers=1"]) as job:
            job.await_epoch()
            for epochs, steps, _, _ in rounds[:PEER_ROUNDS]:
                seconds = job.timed_epochs(epochs)[0]
                ratios.append(steps * peer.seconds_a_step(STEPS_A_ROUND) / seconds)
    steps, ours, floor = np.transpose(rows)
    yield Figure(f"ARS on {ENV} over its mj_step calls", ours / floor, most=1.15)
    yield Figure(f"  over all {steps.sum():,.0f} steps", [ours.sum() / floor.sum()], most=1.15)
    yield Figure("  in the first round, with its short episodes", [ours[0] / floor[0]])
    yield Figure("  a step of ours", 1e6 * ours / steps, " µs")
    yield Figure("sb3-contrib's time a step over ours", ratios, least=3)
