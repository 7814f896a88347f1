"""Tests an RL² policy, episode by episode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from epg.algorithms.epg.ppo_baseline import spec_of_about
from epg.algorithms.rl2.driver import Rl2Settings, start_trials
from epg.core.info_metrics import mean_metrics
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.evaluate.budget import Budget
from epg.evaluate.result import EvalResult, Overrides, episodes_of
from epg.evaluate.tester import FILMED_TASKS, Clip, Point, Tester, baseline_clips, curve_by_episode
from epg.rollout.policy import Episode, Policy
from epg.runs.thetas import reuse
from epg.runs.thetas.theta_file import Theta
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class TrialTarget:
    LEARNS: ClassVar[bool] = True
    PLOT: ClassVar[str] = "comparison"

    theta: Theta
    overrides: Overrides
    policy: Policy
    settings: Rl2Settings
    budget: Budget | None = None

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "TrialTarget":
        return cls(
            theta, overrides, reuse.policy_of(theta, settings, shapes), settings[Rl2Settings]
        )

    @property
    def task(self) -> TaskSettings:
        return replace(self.policy.task, trial=0, first_reward=0.0)

    def evaluate(self, tester: Tester) -> EvalResult:
        std = np.exp(self.theta.arrays["log_std"]).astype(np.float32)
        actor = self.policy.actor(self.theta.theta)._replace(std=std)

        def play(episodes: int, adapting: int | None = None) -> list[Episode]:
            task = replace(self.policy.task, trial=episodes)
            return start_trials(tester.executor, task, actor, tester.seeds, adapting)()

        if (budget := self.budget) and budget.is_by_episode:
            last, trials = budget.episodes, play(budget.episodes)
            played = {"theta": trials, "before": play(last, adapting=0)}
            rows = {"theta": f"a task's episode {last}", "before": "with no earlier episode"}
        elif budget:
            last, count = budget.episodes + 1, budget.episodes + budget.scored
            trials = play(count, adapting=budget.episodes)
            played = {"theta": _mean_of(trials, last, count), "before": _mean_of(trials, 1)}
            rows = {"theta": f"after {budget.episodes} episodes", "before": "a task's episode 1"}
        else:
            last = self.settings.episodes
            numbers = range(1, max(last, self.settings.test_episodes) + 1)
            trials = play(len(numbers))
            number_of = {"theta": last, "before": 1} | {f"episode_{k}": k for k in numbers}
            played = {name: _mean_of(trials, k) for name, k in number_of.items()}
            rows = {
                "theta" if k == last else f"episode_{k}": f"a task's episode {k}" for k in numbers
            }
        scores = {name: np.array([each.score for each in row]) for name, row in played.items()}
        tester.require_a_success(scores["theta"], "trials")
        curve = curve_by_episode([each.episodes for each in trials])
        spent, trained = curve[last - 1].steps, self.theta.meta["settings"]["rl2"]["episodes"]
        if budget:
            curve[last - 1 :] = [Point(spent, scores["theta"])]

        seeds, filmed = tester.seeds, range(len(trials))[:FILMED_TASKS]
        task, trial = self.task, replace(self.policy.task, trial=last)
        spec = budget.baseline(task) if budget else spec_of_about(max(round(spent), 1), task)
        baselines = tester.baselines(spec, filmed)
        clips = [
            [
                Clip(f"{last} episodes in a row", seeds[index], index, actor, trial),
                *baseline_clips(baselines, seeds[index], index),
            ]
            for index in filmed
        ]
        return EvalResult(
            self,
            tester.seed,
            [each.task for each in trials],
            scores,
            metrics={name: [each.metrics for each in row] for name, row in played.items()},
            rows=rows,
            setup="with one memory through a task's episodes",
            clips=clips,
            adapting_cpu_s=[each.cpu_s * spent / max(each.steps, 1) for each in trials],
            curve=curve,
            notes=[f"It was trained on trials of {trained} episodes"] * (last > trained),
            episodes=episodes_of(played),
        ).with_baselines(baselines)


def _mean_of(trials: Sequence[Episode], first: int, last: int = 0) -> list[Episode]:
    """Each trial with the score of its episode `first`, or of those from there to the `last`."""
    means = []
    for trial in trials:
        scored = trial.episodes[first - 1 : last or first]
        score = float(np.mean([each.score for each in scored]))
        metrics = mean_metrics([each.metrics for each in scored]) if np.isfinite(score) else {}
        means.append(trial._replace(score=score, metrics=metrics, episodes=()))
    return means
