"""Tests a finished policy or a team by its episodes, and one that adapts by its gradient steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from epg.algorithms.common.policies import start_tests
from epg.algorithms.epg.ppo_baseline import spec_of_about
from epg.algorithms.maml.driver import adapt_by_episodes, start_adaptations
from epg.algorithms.maml.spec import InnerLoop
from epg.algorithms.multi_agent.spec import JointEpisode, returns_of
from epg.algorithms.multi_agent.team import Team
from epg.algorithms.protocol import Export
from epg.core.info_metrics import InfoMetrics
from epg.core.settings import Settings
from epg.core.shapes import JointShapes, Shapes
from epg.core.statistics import finite_mean
from epg.evaluate.budget import Budget
from epg.evaluate.result import EvalResult, Overrides, episodes_of, is_the_start
from epg.evaluate.tester import (
    FILMED_EPISODES,
    FILMED_TASKS,
    Baseline,
    Clip,
    Point,
    Tester,
    baseline_clips,
    curve_by_episode,
)
from epg.rl.network import Actor
from epg.rollout.policy import Policy
from epg.runs.thetas import reuse
from epg.runs.thetas.theta_file import LEARNED_ON, Theta
from epg.tasks.settings import TaskSettings

TOO_FEW_EPISODES = (
    "It has not adapted: a gradient step takes {:,} steps (adapt.batch), and the episodes before "
    "the last had fewer"
)


@dataclass(frozen=True)
class TeamTarget:
    LEARNS: ClassVar[bool] = False
    PLOT: ClassVar[str] = "returns"

    theta: Theta
    overrides: Overrides
    team: Team
    budget: ClassVar[None] = None

    @property
    def task(self) -> TaskSettings:
        return self.team.task

    def evaluate(self, tester: Tester) -> EvalResult:
        team, names = self.team, self.team.names
        saved = team.split(Export(self.theta.theta, {}, self.theta.arrays))

        def play(trained: Sequence[str]) -> list[JointEpisode]:
            policies = [
                x if name in trained else None for name, x in zip(names, saved, strict=True)
            ]
            return team.start_episodes(tester.executor, team.greedy(policies), tester.seeds)()

        together, at_random = play(names), play([])
        algo = self.theta.meta["algorithm"]
        rows: dict[str, tuple[list[JointEpisode], int | None, str]] = {
            "theta": (together, None, f"the mean over agents, with the policies from {algo}"),
            "random": (at_random, None, "the same when all act at random"),
        }
        comparisons = [("theta", "random")]
        for index, name in enumerate(names if len(names) > 1 else ()):
            pair = f"alone_{name}", f"random_{name}"
            rows[f"policy_{name}"] = together, index, "its agents, among the other policies"
            rows[pair[0]] = play([name]), index, "its agents, while the others act at random"
            rows[pair[1]] = at_random, index, "its agents, when all act at random"
            comparisons.append(pair)
        scores = {name: _returns(episodes, index) for name, (episodes, index, _) in rows.items()}
        tester.require_a_success(scores["theta"], "episodes")
        actor, filmed = team.greedy(saved).actor(), tester.seeds[:FILMED_EPISODES]
        return EvalResult(
            self,
            tester.seed,
            [each.task for each in together],
            scores,
            metrics={name: self._metrics(*row[:2]) for name, row in rows.items()},
            rows={name: row[2] for name, row in rows.items()},
            setup="",
            clips=[[Clip(f"episode {i + 1}", seed, i, actor) for i, seed in enumerate(filmed)]],
            curve=[Point(0, scores["theta"])],
            comparisons=comparisons,
        )

    def _metrics(self, episodes: Sequence[JointEpisode], policy: int | None) -> list[InfoMetrics]:
        if policy is None:
            return [dict(each.metrics) for each in episodes]
        return self.team.metrics_of(episodes, policy)


def _returns(episodes: Sequence[JointEpisode], policy: int | None) -> np.ndarray:
    return np.array([e.score for e in episodes]) if policy is None else returns_of(episodes, policy)


@dataclass(frozen=True)
class PolicyTarget:
    LEARNS: ClassVar[bool] = False
    PLOT: ClassVar[str] = "returns"

    theta: Theta
    overrides: Overrides
    policy: Policy
    budget: ClassVar[None] = None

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
            rows={"theta": _describe(self.theta)},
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
    budget: Budget | None = None

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "AdaptingTarget":
        return cls(theta, overrides, reuse.inner_loop_of(theta, settings, shapes))

    @property
    def task(self) -> TaskSettings:
        return self.inner_loop.task

    def evaluate(self, tester: Tester) -> EvalResult:
        if self.budget and self.budget.is_by_episode:
            return self._by_episode(tester, self.budget.episodes)
        inner_loop, config, seeds = self.inner_loop, self.inner_loop.settings, tester.seeds
        params = reuse.meta_params_of(self.theta, inner_loop)
        steps = range(max(config.steps, config.test_steps) + 1)
        tests = start_adaptations(tester.executor, inner_loop, params, seeds, steps, tester.keeps)()
        after = np.transpose([test.scores for test in tests])
        steps_of = {"theta": config.steps, "before": 0, "prior": 0}
        steps_of |= {_name_after(step): step for step in steps}
        scores = {name: after[step] for name, step in steps_of.items()}
        metrics = {name: [test.metrics[step] for test in tests] for name, step in steps_of.items()}
        baselines = self._baselines(tester)
        tester.require_a_success(scores["theta"], "tasks")
        # In a table, `theta` and `prior` would only repeat two of the steps.
        rows = {"theta" if k == config.steps else _name_after(k): _after(k) for k in steps}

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

    def _by_episode(self, tester: Tester, count: int) -> EvalResult:
        inner_loop, seeds, batch = self.inner_loop, tester.seeds, self.inner_loop.settings.batch
        params = reuse.meta_params_of(self.theta, inner_loop)
        tests = adapt_by_episodes(tester.executor, inner_loop, params, seeds, count)
        before = [test.before for test in tests]
        played = {"theta": [test.after for test in tests], "before": before, "prior": before}
        scores = {name: np.array([each.score for each in row]) for name, row in played.items()}
        tester.require_a_success(scores["theta"], "tasks")
        baselines, first = self._baselines(tester), inner_loop.actor(params.weights)
        fewest, most = (f(test.gradient_steps for test in tests) for f in (min, max))
        steps = f"{fewest} to " * (fewest < most) + f"{most} gradient step{'s' * (most != 1)}"
        clips = [
            [
                Clip("before", seeds[index], index, first),
                Clip("after", seeds[index], index, test.actor),
                *baseline_clips(baselines, seeds[index], index),
            ]
            for index, test in enumerate(tests[:FILMED_TASKS])
        ]
        return EvalResult(
            self,
            tester.seed,
            [test.task for test in tests],
            scores,
            metrics={name: [each.metrics for each in row] for name, row in played.items()},
            rows={"theta": f"after {steps}", "before": _after(0)},
            setup=f"a gradient step after each {batch:,} steps",
            clips=clips,
            curve=curve_by_episode([each.episodes for each in played["theta"]]),
            adapting_cpu_s=[test.cpu_s for test in tests],
            learned=tester.final_policies([[test.actor] for test in tests], scores["theta"]),
            notes=[TOO_FEW_EPISODES.format(batch)] * (most == 0 and count > 1),
            episodes=episodes_of(played),
        ).with_baselines(baselines)

    def _baselines(self, tester: Tester) -> dict[str, Baseline]:
        config, task = self.inner_loop.settings, self.task
        steps = config.steps * config.batch
        spec = self.budget.baseline(task) if self.budget else spec_of_about(steps, task)
        if hidden := self.inner_loop.policy.settings.hidden:  # a lifetime's policy cannot be linear
            spec = replace(spec, lifetime=replace(spec.lifetime, hidden=hidden))
        return tester.baselines(spec, range(len(tester.seeds))[:FILMED_TASKS])


def _name_after(steps: int) -> str:
    """Of the scores after this many gradient steps."""
    return f"after_{steps}" if steps else "before"


def _after(steps: int) -> str:
    return f"after {steps} gradient step{'s' * (steps > 1)}" if steps else "with no gradient step"


def _describe(theta: Theta) -> str:
    if LEARNED_ON in theta.meta:
        return "a policy that was learned in a test, on a single task"
    return (
        "the starting policy"
        if is_the_start(theta)
        else f"the policy from {theta.meta['algorithm']}"
    )
