"""Tests a finished policy by its episodes, and one that adapts by its gradient steps."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from epg.algorithms.common.policies import start_tests
from epg.algorithms.epg.ppo_baseline import spec_of_about
from epg.algorithms.maml.driver import start_adaptations
from epg.algorithms.maml.spec import InnerLoop
from epg.core.settings import Settings
from epg.core.shapes import JointShapes, Shapes
from epg.core.statistics import finite_mean
from epg.evaluate.result import EvalResult, Overrides, is_the_start
from epg.evaluate.team import TeamTarget
from epg.evaluate.tester import (
    FILMED_EPISODES,
    FILMED_TASKS,
    Clip,
    Point,
    Tester,
    baseline_clips,
)
from epg.nets.actor import Actor
from epg.rollout.policy import Policy
from epg.tasks.settings import TaskSettings
from epg.thetas import reuse
from epg.thetas.theta_file import LEARNED_ON, Theta


@dataclass(frozen=True)
class PolicyTarget:
    LEARNS: ClassVar[bool] = False
    PLOT: ClassVar[str] = "returns"

    theta: Theta
    overrides: Overrides
    policy: Policy

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "PolicyTarget | TeamTarget":
        if isinstance(shapes, JointShapes):
            return TeamTarget(theta, overrides, reuse.team_of(theta, settings, shapes))
        return cls(theta, overrides, reuse.policy_of(theta, settings, shapes))

    @property
    def task(self) -> TaskSettings:
        return self.policy.task

    def evaluate(self, tester: Tester) -> EvalResult:
        episodes = start_tests(tester.executor, self.policy, self.theta.theta, tester.seeds)()
        scores = {"theta": np.array([episode.score for episode in episodes])}
        tester.require_a_success(scores["theta"], "episodes")
        actor, filmed = self.policy.actor(self.theta.theta), tester.seeds[:FILMED_EPISODES]
        return EvalResult(
            self,
            tester.seed,
            [episode.task for episode in episodes],
            scores,
            metrics={"theta": [episode.metrics for episode in episodes]},
            rows={"theta": _describe(self.theta, steps=0)},
            setup="",
            clips=[[Clip(f"episode {i + 1}", seed, i, actor) for i, seed in enumerate(filmed)]],
            curve=[Point(0, scores["theta"])],
        )


@dataclass(frozen=True)
class AdaptingTarget:
    LEARNS: ClassVar[bool] = True
    PLOT: ClassVar[str] = "comparison"

    theta: Theta
    overrides: Overrides
    inner_loop: InnerLoop

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "AdaptingTarget":
        return cls(theta, overrides, reuse.inner_loop_of(theta, settings, shapes))

    @property
    def task(self) -> TaskSettings:
        return self.inner_loop.task

    def evaluate(self, tester: Tester) -> EvalResult:
        inner_loop, config, seeds = self.inner_loop, self.inner_loop.settings, tester.seeds
        params = reuse.meta_params_of(self.theta, inner_loop)
        steps = range(max(config.steps, config.test_steps) + 1)
        tests = start_adaptations(tester.executor, inner_loop, params, seeds, steps, tester.keeps)()
        after = np.transpose([test.scores for test in tests])
        steps_of = {"theta": config.steps, "before": 0, "prior": 0}
        steps_of |= {_name_after(step): step for step in steps}
        scores = {name: after[step] for name, step in steps_of.items()}
        metrics = {name: [test.metrics[step] for test in tests] for name, step in steps_of.items()}
        spec = spec_of_about(config.steps * config.batch, self.task)
        if hidden := inner_loop.policy.settings.hidden:  # a lifetime's policy cannot be linear
            spec = replace(spec, lifetime=replace(spec.lifetime, hidden=hidden))
        baselines = tester.baselines(spec, range(len(tests))[:FILMED_TASKS])
        tester.require_a_success(scores["theta"], "tasks")
        # In a table, `theta` and `prior` would only repeat two of the steps.
        rows = {
            "theta" if k == config.steps else _name_after(k): _describe(self.theta, k)
            for k in steps
        }

        spent = finite_mean(np.array([test.spent for test in tests]))
        filmed = sorted({0, 1, max(config.steps, 2), steps[-1]})
        clips = [
            [
                Clip(f"after step {k}" if k else "before", seeds[index], index, test.actors[k])
                for k in filmed
                if k < len(test.actors)
            ]
            + baseline_clips(baselines, seeds[index], index)
            for index, test in enumerate(tests[:FILMED_TASKS])
        ]
        adapted = [test.actors[config.steps : config.steps + 1] for test in tests]
        return EvalResult(
            self,
            tester.seed,
            [test.task for test in tests],
            scores,
            metrics,
            rows,
            setup=f"gradient steps on {config.batch:,} steps each",
            clips=clips,
            curve=[Point(float(spent[step]), after[step]) for step in steps if spent[step] >= 0],
            adapting_cpu_s=[test.cpu_s[config.steps] for test in tests],
            learned=tester.final_policies(adapted, scores["theta"]),
        ).with_baselines(baselines)

    def policy_of(self, actor: Actor) -> Policy:
        return self.inner_loop.policy


def _name_after(steps: int) -> str:
    """Of the scores after this many gradient steps."""
    return f"after_{steps}" if steps else "before"


def _describe(theta: Theta, steps: int) -> str:
    if steps:
        return f"after {steps} gradient step{'s' * (steps > 1)}"
    if LEARNED_ON in theta.meta:
        return "a policy that was learned in a test, on a single task"
    return (
        "the starting policy"
        if is_the_start(theta)
        else f"the policy from {theta.meta['algorithm']}"
    )
