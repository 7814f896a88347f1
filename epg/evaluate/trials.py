"""Tests an RL² policy, episode by episode."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from epg.algorithms.epg.ppo_baseline import spec_of_about
from epg.algorithms.rl2.driver import Rl2Settings, start_trials
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.evaluate.result import EvalResult, Overrides
from epg.evaluate.tester import FILMED_TASKS, Clip, Point, Tester, baseline_clips
from epg.rollout.policy import Policy
from epg.tasks.settings import TaskSettings
from epg.thetas import reuse
from epg.thetas.theta_file import Theta


@dataclass(frozen=True)
class TrialTarget:
    LEARNS: ClassVar[bool] = True
    PLOT: ClassVar[str] = "comparison"

    theta: Theta
    overrides: Overrides
    policy: Policy
    settings: Rl2Settings

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "TrialTarget":
        return cls(
            theta, overrides, reuse.policy_of(theta, settings, shapes), settings[Rl2Settings]
        )

    @property
    def task(self) -> TaskSettings:
        return replace(self.policy.task, trial=0)

    def evaluate(self, tester: Tester) -> EvalResult:
        last, seeds = self.settings.episodes, tester.seeds
        std = np.exp(self.theta.arrays["log_std"]).astype(np.float32)
        actor = self.policy.actor(self.theta.theta)._replace(std=std)
        numbers = range(1, max(last, self.settings.test_episodes) + 1)
        trials = {
            k: start_trials(tester.executor, replace(self.task, trial=k), actor, seeds)()
            for k in numbers
        }
        # An episode has the steps of those before it to adapt from.
        spent = {1: 0.0} | {k + 1: float(np.mean([x.steps for x in trials[k]])) for k in numbers}
        episode_of = {"theta": last, "before": 1} | {f"episode_{k}": k for k in numbers}
        scores = {name: np.array([t.score for t in trials[k]]) for name, k in episode_of.items()}
        metrics = {name: [each.metrics for each in trials[k]] for name, k in episode_of.items()}
        tester.require_a_success(scores["theta"], "trials")
        rows = {"theta" if k == last else f"episode_{k}": f"a task's episode {k}" for k in numbers}

        filmed = range(len(seeds))[:FILMED_TASKS]
        baselines = tester.baselines(spec_of_about(max(round(spent[last]), 1), self.task), filmed)
        clips = [
            [
                Clip(f"{last} episodes in a row", seeds[index], index, actor, self.policy.task),
                *baseline_clips(baselines, seeds[index], index),
            ]
            for index in filmed
        ]
        return EvalResult(
            self,
            tester.seed,
            [each.task for each in trials[last]],
            scores,
            metrics,
            rows,
            setup="with one memory through a task's episodes",
            clips=clips,
            adapting_cpu_s=[each.cpu_s for each in trials.get(last - 1, [])],
            curve=[Point(spent[k], scores[f"episode_{k}"]) for k in numbers],
        ).with_baselines(baselines)
