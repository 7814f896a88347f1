"""Policy search: evolution of a policy's own weights, by any strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

import numpy as np

from epg.algorithms.driver import Driver, Evaluation, Export, Metrics
from epg.algorithms.episodes import EpisodeObjective, scored_of, starting_policy
from epg.algorithms.evolution import Evolution, EvolutionSettings, Scored, strategy_of
from epg.core.errors import UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, Settings, setting
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.sampling.episode import Brief, Episode, PolicySettings
from epg.strategies.novelty import NoveltySettings, archived, blended, novelty_of
from epg.strategies.protocol import State
from epg.strategies.ranking import is_flat
from epg.strategies.registry import STRATEGIES


@dataclass(frozen=True)
class EpisodeSettings(Section):
    NAME: ClassVar[str] = "episodes"

    least_steps: int = setting(0, least=0, most=10**12)
    horizon: int = setting(0, least=0, most=10**12)
    alive_bonus: float = 0.0


SECTIONS = (EvolutionSettings, PolicySettings, EpisodeSettings, NoveltySettings)


@dataclass(frozen=True)
class PolicySearch:
    """The `Driver` that wraps `evolution`. It keeps the normaliser and the novelty archive."""

    evolution: Evolution
    objective: EpisodeObjective
    settings: EpisodeSettings
    novelty: NoveltySettings
    behaviour_columns: list[int]  # none without novelty

    def init(self) -> State:
        archive = {"archive": np.zeros((0, len(self.behaviour_columns)))}
        return self.evolution.init() | self.objective.policy.moments.arrays() | archive

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """An epoch's episodes share one normaliser, which then counts their observations."""
        evolution = self._evolution(state)
        scored = self._scored(evolution, state, epoch, progress)
        episodes: Sequence[Episode] = scored.jobs
        lengths = np.array([episode.steps for episode in episodes])
        unpaid = scored._replace(scores=scored.scores - self.settings.alive_bonus * lengths)
        fitness, archive = evolution.fitness(unpaid, epoch), state["archive"]
        metrics: Metrics = {}
        if self.novelty.weight:
            fitness, archive, metrics = self._with_novelty(fitness, archive, episodes)
        told, own_metrics = evolution.tell(state, scored, fitness, progress)
        seen = [episode.seen for episode in episodes if episode.seen is not None]
        moments = reduce(Moments.joined, seen, Moments.stored_in(state))
        is_level = is_flat(fitness) or own_metrics.get("gradient_norm") == 0
        metrics |= {
            "flat": own_metrics.pop("flat", int(is_level)),
            "episodes": len(episodes),
            "episode_length": float(lengths.mean()),
            "observations": moments.rows,
        }
        if metrics["flat"] and not epoch:
            self._warn_if_stuck(moments)
        state = state | told | moments.arrays() | {"archive": archive}
        return state, scored.steps, own_metrics | metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self._evolution(state).evaluate(state, tasks)

    def export(self, state: State) -> Export:
        return self.evolution.export(state)._replace(arrays=Moments.stored_in(state).arrays())

    def _warn_if_stuck(self, seen: Moments) -> None:
        policy = self.objective.policy
        if seen.rows and not (seen.variance.any() or policy.settings.output_bias):
            self.objective.executor.warn(
                f"the observation of {policy.task.env} never changed, and at an observation of 0 a "
                "policy without biases cannot act. Try --set policy.output_bias=true."
            )

    def _evolution(self, state: State) -> Evolution:
        policy = replace(self.objective.policy, moments=Moments.stored_in(state))
        objective = replace(self.objective, policy=policy)
        entry = STRATEGIES.get(self.evolution.settings.strategy)
        if policy.moments.rows and entry and entry.keeps_candidates:
            objective = replace(objective, brief=objective.brief._replace(observes=False))
        return replace(self.evolution, objective=objective)

    def _scored(self, evolution: Evolution, state: State, epoch: int, progress: float) -> Scored:
        """Further pairs follow until there are enough steps. How many depends on steps alone."""
        scored, count = evolution.score(state, epoch, progress), evolution.strategy.population
        while 0 < scored.steps < self.settings.least_steps:
            missing = (self.settings.least_steps - scored.steps) * count / scored.steps
            # At most as many again, since the first few may have been unusually short.
            more = 2 * int(np.ceil(min(missing, count) / 2))
            further = evolution.score(state, epoch, progress, range(count, count + more))
            scored, count = scored_of([*scored.jobs, *further.jobs]), count + more
        return scored

    def _with_novelty(
        self, fitness: np.ndarray, archive: np.ndarray, episodes: Sequence[Episode]
    ) -> tuple[np.ndarray, np.ndarray, Metrics]:
        own, columns = self.novelty, self.behaviour_columns
        behaviours = np.full((len(episodes), len(columns)), np.nan)
        for row, episode in zip(behaviours, episodes, strict=True):
            if episode.behaviour is not None:
                row[:] = episode.behaviour[columns]
        behaviours = behaviours.reshape(len(fitness), -1, len(columns)).mean(1)  # over repeats
        novelty = novelty_of(behaviours, archive, own.neighbours)
        archive = archived(archive, behaviours, novelty, own)
        metrics = {"novelty": float(finite_mean(novelty)), "archive": len(archive)}
        return blended(fitness, novelty, own.weight), archive, metrics


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved policy to begin from."""
    own, novelty = settings[EpisodeSettings], settings[NoveltySettings]
    name = settings[EvolutionSettings].strategy
    if own.least_steps and not (name in STRATEGIES and STRATEGIES[name].can_grow):
        raise UsageError(
            f"episodes.least_steps is for es and ars. An epoch of {name} is sized by --population."
        )
    policy = starting_policy(settings, shapes, start)
    strategy = strategy_of(settings, seed)
    rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
    theta = start.theta if start else policy.initial_theta(rng)
    behaviour = novelty.behaviour if novelty.weight else None
    brief = Brief(own.horizon, policy.settings.normalise, behaviour)
    objective = EpisodeObjective(executor, policy, brief, theta)
    columns: list[int] = []
    if behaviour:
        size = _behaviour_size(objective)
        objective = replace(objective, brief=brief._replace(behaviour_size=size))
        columns = _chosen_columns(novelty, size, policy.task.env)
    evolution = Evolution(objective, strategy, settings[EvolutionSettings], seed, executor.defer)
    return PolicySearch(evolution, objective, own, novelty, columns)


def _behaviour_size(objective: EpisodeObjective) -> int:
    if objective.brief.behaviour != "env":
        return objective.policy.shapes.observations
    if (first := objective.trial_episode().behaviour) is None:
        raise UsageError(
            f"{objective.policy.task.env} met NaN or infinity before it gave its first behaviour."
        )
    return first.size


def _chosen_columns(novelty: NoveltySettings, size: int, env: str) -> list[int]:
    if max(novelty.columns, default=0) >= size:
        raise UsageError(
            f"novelty.columns are counted from 0, and a behaviour of {env} has {size}, so "
            f"{max(novelty.columns)} is too high."
        )
    return list(novelty.columns or range(size))
