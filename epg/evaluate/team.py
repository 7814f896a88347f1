"""Tests the policies of several agents: together, and each among agents that act at random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.algorithms.multi_agent.spec import JointEpisode, returns_of
from epg.algorithms.multi_agent.team import Team
from epg.algorithms.protocol import Export
from epg.core.info_metrics import InfoMetrics
from epg.evaluate.result import EvalResult, Overrides
from epg.evaluate.tester import FILMED_EPISODES, Clip, Point, Tester
from epg.tasks.settings import TaskSettings
from epg.thetas.theta_file import Theta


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
