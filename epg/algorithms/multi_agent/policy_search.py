"""ES for several agents: the policies' candidates play together, and are ranked apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epg.algorithms.common.failures import return_metrics, track_failures
from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, Scored, strategy_of
from epg.algorithms.evolution.policy_search import EpisodeSettings
from epg.algorithms.multi_agent.spec import JointEpisode, returns_of
from epg.algorithms.multi_agent.team import Team, nest, policy_seed, unnest, with_observations
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics
from epg.core.errors import UsageError
from epg.core.info_metrics import training_columns
from epg.core.settings import Settings
from epg.core.shapes import JointShapes
from epg.core.task_data import name_of
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.strategies.novelty import NoveltySettings
from epg.strategies.protocol import State, Strategy


@dataclass(frozen=True)
class IndependentSearches:
    executor: Executor
    team: Team
    evolutions: Sequence[Evolution]  # they differ in their noise, and share their episodes' seeds
    starts: Sequence[Export]
    horizon: int

    def init(self) -> State:
        pairs = zip(self.evolutions, self.starts, strict=True)
        return nest(
            [e.strategy.init(x.theta) | Moments.stored_in(x.arrays).arrays() for e, x in pairs]
        )

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        team, first = self.team, self.evolutions[0]
        states, steps = team.survey(self.executor, unnest(state, len(team.names)), first.seed)
        candidates = first.ask(states[0], epoch)
        searches = [
            (
                each.strategy,
                {key: own[key] for key in each.strategy.ASK_KEYS},
                Moments.stored_in(own),
            )
            for each, own in zip(self.evolutions, states, strict=True)
        ]
        jobs = list(zip(candidates.indices, candidates.seeds, strict=True))
        episodes = self.executor.map(partial(_play_candidates, team, searches, self.horizon), jobs)
        scores, tasks = np.array([e.score for e in episodes]), [name_of(e.task) for e in episodes]
        lengths = np.array([each.steps for each in episodes])
        metrics = return_metrics(scores) | {
            "non_finite": int(np.isnan(scores).sum()),
            "episodes": len(episodes),
            "episode_length": float(lengths.mean()),
            **training_columns([each.metrics for each in episodes]),
        }
        for i, (name, evolution) in enumerate(zip(team.names, self.evolutions, strict=True)):
            scored = Scored.of(returns_of(episodes, i), 0, tasks)
            told, own = evolution.tell(states[i], scored, evolution.rank(scored, epoch), progress)
            states[i], own = states[i] | told, own | training_columns(team.metrics_of(episodes, i))
            metrics |= {f"{key}_{name}": value for key, value in own.items()}
        failures = track_failures(state, first.failures_by_task(Scored.of(scores, 0, tasks), epoch))
        states = with_observations(states, episodes) if team.settings.normalise else states
        return nest(states) | failures, steps + int(lengths.sum()), metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.team.evaluate(self.executor, self.export(state), self.evolutions[0].seed, tasks)

    def export(self, state: State) -> Export:
        pairs = zip(self.evolutions, unnest(state, len(self.evolutions)), strict=True)
        return self.team.join(
            [
                Export(e.strategy.estimate(own), {}, Moments.stored_in(own).arrays())
                for e, own in pairs
            ]
        )


def build(
    settings: Settings, seed: int, executor: Executor, shapes: JointShapes, start: Export | None
) -> Driver:
    """`start` is a saved team to begin from."""
    team, episodes = Team.of(settings, shapes), settings[EpisodeSettings]
    if settings[EvolutionSettings].strategy != "es":
        raise UsageError("a strategy of your own cannot take several agents.", "evolution.strategy")
    episodes.refuse_changes(["least_steps", "alive_bonus"], "with several agents")
    settings[NoveltySettings].refuse_changes(["weight"], "with several agents")
    evolutions, fresh = [], []
    for index in range(len(team.names)):
        policy, own_seed = team.policy(index), policy_seed(seed, index)
        policy.settings.refuse_unread(policy.shapes)
        evolution = Evolution.of(settings, seed, executor)
        evolutions.append(replace(evolution, strategy=strategy_of(settings, own_seed)))
        theta = policy.initial_theta(np.random.default_rng(own_seed))
        fresh.append(Export(theta, {}, policy.moments.arrays()))
    starts = team.split(start) if start else fresh
    return IndependentSearches(executor, team, evolutions, starts, episodes.horizon)


def _play_candidates(
    team: Team,
    searches: Sequence[tuple[Strategy, State, Moments]],
    horizon: int,
    job: tuple[int, int],
) -> JointEpisode:
    from epg.algorithms.multi_agent.episode import play  # only workers load numba

    index, seed = job
    candidates = [
        Export(strategy.ask(state, index), {}, x.arrays()) for strategy, state, x in searches
    ]
    return play(team.greedy(candidates), seed, None, horizon)
