"""Policy search: evolution of a policy's own weights, by any strategy."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from epg.algorithms.common.failures import track_failures
from epg.algorithms.common.policies import (
    play_episode,
    policy_net,
    start_evaluation,
    starting_policy,
    with_survey,
)
from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, Scored, search_needs
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics, Sizes
from epg.core.errors import FAILURE_CAUSES, UsageError
from epg.core.info_metrics import training_columns
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Section, Settings, setting
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.core.task_data import name_of
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rollout.policy import Episode, EpisodeOptions, Policy, PolicySettings
from epg.strategies.novelty import NoveltySettings, blend, novelty_of, update_archive
from epg.strategies.protocol import State
from epg.strategies.ranking import is_flat
from epg.strategies.registry import STRATEGIES
from epg.tasks.answers import SEEDS_TRIED


@dataclass(frozen=True)
class EpisodeSettings(Section):
    NAME: ClassVar[str] = "episodes"

    least_steps: int = setting(0, least=0, most=10**12)
    """For `es` and `ars`: add pairs beyond the population until an epoch has this many steps."""
    horizon: int = setting(0, least=0, most=10**12)
    """The step limit of a training episode; 0 leaves that to the environment."""
    alive_bonus: float = 0.0
    """Subtracted from each step's reward before ranking. Reported returns are not affected."""


SECTIONS = (EvolutionSettings, PolicySettings, EpisodeSettings, NoveltySettings)


@dataclass(frozen=True)
class PolicySearch:
    """The `Driver` whose candidates each play an episode. It keeps a normaliser and an archive."""

    executor: Executor
    evolution: Evolution
    first_policy: Policy
    first_theta: np.ndarray
    options: EpisodeOptions  # in training
    settings: EpisodeSettings
    novelty: NoveltySettings
    behaviour_columns: list[int]  # none without novelty

    def init(self) -> State:
        archive = {"archive": np.zeros((0, len(self.behaviour_columns)))}
        search = self.evolution.strategy.init(self.first_theta)
        return search | self.first_policy.moments.arrays() | archive

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """An epoch's episodes share one normaliser, which then counts their observations."""
        evolution, scored = self.evolution, self._score(state, epoch)
        episodes: Sequence[Episode] = scored.jobs
        lengths = np.array([episode.steps for episode in episodes])
        unpaid = scored._replace(scores=scored.scores - self.settings.alive_bonus * lengths)
        fitness, archive = evolution.rank(unpaid, epoch), state["archive"]
        metrics: Metrics = {}
        if self.novelty.weight:
            fitness, archive, metrics = self._with_novelty(fitness, archive, episodes)
        told, strategy_metrics = evolution.tell(state, scored, fitness, progress)
        seen = [episode.seen for episode in episodes if episode.seen is not None]
        moments = reduce(Moments.joined, seen, Moments.stored_in(state))
        is_level = is_flat(fitness) or strategy_metrics.get("gradient_norm") == 0
        metrics |= {
            "flat": strategy_metrics.pop("flat", int(is_level)),
            "episodes": len(episodes),
            "episode_length": float(lengths.mean()),
            "observations": moments.rows,
            **training_columns([episode.metrics for episode in episodes]),
        }
        failures = track_failures(state, evolution.failures_by_task(scored, epoch))
        state = state | told | moments.arrays() | {"archive": archive} | failures
        return state, scored.steps, strategy_metrics | metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        theta, seeds = self.export(state).theta, periodic_test_seeds(self.evolution.seed, tasks)
        return start_evaluation(self.executor, self._policy(state), theta, seeds)

    def export(self, state: State) -> Export:
        theta, shapes = self.evolution.strategy.estimate(state), asdict(self.first_policy.shapes)
        return Export(theta, shapes, Moments.stored_in(state).arrays())

    def _policy(self, state: State) -> Policy:
        return replace(self.first_policy, moments=Moments.stored_in(state))

    def _score(self, state: State, epoch: int) -> Scored:
        """Further pairs follow until there are enough steps. How many depends on steps alone."""
        evolution, policy, options = self.evolution, self._policy(state), self.options
        entry = STRATEGIES.get(evolution.settings.strategy)
        if policy.moments.rows and entry and entry.keeps_candidates:
            options = options._replace(observes=False)
        play, count = partial(play_episode, policy, options), evolution.strategy.population
        episodes = evolution.ask(state, epoch).map(self.executor, play)
        while 0 < (steps := sum(each.steps for each in episodes)) < self.settings.least_steps:
            missing = (self.settings.least_steps - steps) * count / steps
            # At most as many again, since the first few may have been unusually short.
            more = range(count, count := count + 2 * int(np.ceil(min(missing, count) / 2)))
            episodes += evolution.ask(state, epoch, more).map(self.executor, play)
        scores = np.array([episode.score for episode in episodes])
        return Scored.of(scores, steps, [name_of(e.task) for e in episodes])._replace(jobs=episodes)

    def _with_novelty(
        self, fitness: np.ndarray, archive: np.ndarray, episodes: Sequence[Episode]
    ) -> tuple[np.ndarray, np.ndarray, Metrics]:
        config, columns = self.novelty, self.behaviour_columns
        behaviours = np.full((len(episodes), len(columns)), np.nan)
        for row, episode in zip(behaviours, episodes, strict=True):
            if episode.behaviour is not None:
                row[:] = episode.behaviour[columns]
        behaviours = behaviours.reshape(len(fitness), -1, len(columns)).mean(1)  # over repeats
        novelty = novelty_of(behaviours, archive, config.neighbours)
        archive = update_archive(archive, behaviours, novelty, config)
        metrics = {"novelty": float(finite_mean(novelty)), "archive": len(archive)}
        return blend(fitness, novelty, config.weight), archive, metrics


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved policy to begin from."""
    config, novelty = settings[EpisodeSettings], settings[NoveltySettings]
    name = settings[EvolutionSettings].strategy
    if config.least_steps and not (name in STRATEGIES and STRATEGIES[name].can_grow):
        raise UsageError(
            f"episodes.least_steps is for es and ars. An epoch of {name} is sized by --population.",
            "episodes.least_steps",
        )
    policy = starting_policy(settings, shapes, start)
    evolution = Evolution.of(settings, seed, executor)
    rng = np.random.default_rng(job_seed(seed, Purpose.INITIAL_THETA))
    theta = start.theta if start else policy.initial_theta(rng)
    behaviour = novelty.behaviour if novelty.weight else None
    options = EpisodeOptions(config.horizon, policy.settings.normalise, behaviour)
    columns: list[int] = []
    if behaviour:
        size = _behaviour_size(executor, policy, options, theta)
        options = options._replace(behaviour_size=size)
        columns = _chosen_columns(novelty, size, policy.task.env)
    driver = PolicySearch(executor, evolution, policy, theta, options, config, novelty, columns)
    return with_survey(driver, executor, policy, seed)


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    net = policy_net(settings, shapes)
    return Sizes(net, "policy.hidden", net.size, search_needs(settings, net.size), copies=3)


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return settings[EvolutionSettings].population * settings[EvolutionSettings].repeats, "episodes"


def _behaviour_size(
    executor: Executor, policy: Policy, options: EpisodeOptions, theta: np.ndarray
) -> int:
    """A first episode shows whether the environment gives what is asked for."""
    if options.behaviour != "env":
        return policy.shapes.observations
    for seed in range(SEEDS_TRIED):
        (episode,) = executor.map(partial(play_episode, policy, options, theta), [seed])
        if episode.behaviour is not None:
            return episode.behaviour.size
    raise UsageError(
        f"{SEEDS_TRIED} episodes of {policy.task.env} failed before any gave a behaviour: "
        f"{FAILURE_CAUSES}.",
        "task.env",
    )


def _chosen_columns(novelty: NoveltySettings, size: int, env: str) -> list[int]:
    if max(novelty.columns, default=0) >= size:
        raise UsageError(
            f"novelty.columns are counted from 0, and a behaviour of {env} has {size}, so "
            f"{max(novelty.columns)} is too high.",
            "novelty.columns",
        )
    return list(novelty.columns or range(size))
