"""The policies of all the agents, as one theta and one behaviour. This loads no numba."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial, reduce

import numpy as np

from epg.algorithms.multi_agent.spec import JointEpisode
from epg.algorithms.protocol import BLOCK_PREFIX, Evaluation, Export, is_block
from epg.core.errors import UsageError
from epg.core.info_metrics import InfoMetrics, periodic_test_columns
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Settings
from epg.core.shapes import JointShapes
from epg.core.statistics import finite_mean
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rollout.policy import Policy, PolicySettings, of_agents
from epg.rollout.stream import BehaviourPolicy
from epg.strategies.protocol import State, entries_under
from epg.tasks.settings import TaskSettings

SURVEYED_TASKS, SURVEYED_STEPS = 8, 256


@dataclass(frozen=True)
class Team:
    """Lists with an item for each policy are in the order of `shapes.policies`."""

    task: TaskSettings
    settings: PolicySettings
    shapes: JointShapes

    @classmethod
    def of(cls, settings: Settings, shapes: JointShapes) -> "Team":
        if settings[PolicySettings].memory:
            raise UsageError("policy.memory does not work with several agents.", "policy.memory")
        return cls(settings[TaskSettings], settings[PolicySettings], shapes)

    @property
    def names(self) -> list[str]:
        return list(self.shapes.policies)

    @property
    def sizes(self) -> list[int]:
        return [self.policy(i).theta_size for i in range(len(self.names))]

    @property
    def joint_policy(self) -> Policy:
        """It stands for the joint environment in a stream, and has no weights."""
        return Policy(
            self.task, PolicySettings(), self.shapes, Moments.empty(self.shapes.observations)
        )

    def policy(self, index: int, arrays: Mapping[str, np.ndarray] | None = None) -> Policy:
        """With the normaliser that is in `arrays`."""
        shapes = self.shapes.policies[self.names[index]]
        moments = Moments.stored_in(arrays) if arrays else Moments.empty(shapes.observations)
        return Policy(self.task, self.settings, shapes, moments)

    def join(self, exports: Sequence[Export]) -> Export:
        named = zip(self.names, exports, strict=True)
        arrays = {f"{name}.{key}": x for name, each in named for key, x in each.arrays.items()}
        return Export(np.concatenate([each.theta for each in exports]), asdict(self.shapes), arrays)

    def split(self, export: Export) -> list[Export]:
        thetas = np.split(export.theta, np.cumsum(self.sizes)[:-1])
        return [
            Export(theta, asdict(shapes), entries_under(f"{name}.", export.arrays))
            for theta, (name, shapes) in zip(thetas, self.shapes.policies.items(), strict=True)
        ]

    def behaviour(
        self, of_policies: Sequence[BehaviourPolicy], run_seed: int = 0
    ) -> BehaviourPolicy:
        agents = tuple(of_policies[index] for index in self.shapes.policy_of_agent)
        return BehaviourPolicy(self.joint_policy, None, np.zeros(0), run_seed, 1.0, agents=agents)

    def greedy(self, exports: Sequence[Export | None]) -> BehaviourPolicy:
        """The agents of a policy that is None act uniformly at random."""
        behaviours = []
        for index, export in enumerate(exports):
            policy = self.policy(index, export.arrays if export else None)
            theta, std = export.theta if export else None, np.zeros(policy.shapes.continuous, "f4")
            behaviours.append(BehaviourPolicy(policy, theta, std, 0, 1.0, epsilon=0.0))
        return self.behaviour(behaviours)

    def start_episodes(
        self, executor: Executor, behaviour: BehaviourPolicy, seeds: Sequence[int], horizon: int = 0
    ) -> Pending[list[JointEpisode]]:
        return executor.start(partial(_play_test, behaviour, horizon), list(enumerate(seeds)))

    def evaluate(
        self, executor: Executor, export: Export, seed: int, tasks: int
    ) -> Pending[Evaluation]:
        """Where a return may fall because opponents improve, the newest theta counts as the best.

        It does so in a tie too, since a policy that plays itself for a fixed prize always ties.
        """
        seeds = periodic_test_seeds(seed, tasks)
        pending = self.start_episodes(executor, self.greedy(self.split(export)), seeds)

        def evaluation() -> Evaluation:
            episodes = pending()
            returns = finite_mean(np.array([each.returns for each in episodes])).tolist()
            columns = {
                f"test_return_{name}": x for name, x in zip(self.names, returns, strict=True)
            }
            columns |= periodic_test_columns([each.metrics for each in episodes])
            for index, name in enumerate(self.names if len(self.names) > 1 else ()):
                columns |= periodic_test_columns(self.metrics_of(episodes, index), f"_{name}")
            scores, steps = np.array([e.score for e in episodes]), sum(e.steps for e in episodes)
            sound = [each.returns for each in episodes if math.isfinite(each.score)]
            is_one_side = all(np.nanmax(each) == np.nanmin(each) for each in sound)
            return Evaluation(
                scores, steps, np.zeros(0), columns, is_one_side, newest_wins_ties=True
            )

        return evaluation

    def metrics_of(self, episodes: Sequence[JointEpisode], policy: int) -> list[InfoMetrics]:
        agents = np.flatnonzero(self.shapes.policy_of_agent == policy).tolist()
        return [of_agents(each.metrics, agents) for each in episodes]

    def survey(self, executor: Executor, states: list[State], seed: int) -> tuple[list[State], int]:
        """Fill empty normalisers by random play. Also return the steps taken."""
        is_needed = self.settings.normalise and self.settings.unit_free
        if not is_needed or any(Moments.stored_in(each).rows for each in states):
            return states, 0
        seeds = [job_seed(seed, Purpose.SURVEY, index=i) for i in range(SURVEYED_TASKS)]
        at_random = self.greedy([None] * len(states))
        episodes = self.start_episodes(executor, at_random, seeds, SURVEYED_STEPS)()
        return with_observations(states, episodes), sum(each.steps for each in episodes)


def with_observations(states: Sequence[State], episodes: Sequence[JointEpisode]) -> list[State]:
    sound = [each.seen for each in episodes if math.isfinite(each.score)]
    return [
        state
        | reduce(Moments.joined, (seen[i] for seen in sound), Moments.stored_in(state)).arrays()
        for i, state in enumerate(states)
    ]


def policy_seed(seed: int, index: int) -> int:
    """It takes the run's seed's place in one policy's first weights and its updates."""
    return job_seed(seed, Purpose.INITIAL_THETA, index=index + 1)


def nest(states: Sequence[State]) -> State:
    """The policies' states as one. A block stays a block."""
    return {
        f"{BLOCK_PREFIX * is_block(key)}policy_{index}.{key}": array
        for index, state in enumerate(states)
        for key, array in state.items()
    }


def unnest(state: State, count: int) -> list[State]:
    plain = {key.removeprefix(BLOCK_PREFIX): array for key, array in state.items()}
    return [entries_under(f"policy_{index}.", plain) for index in range(count)]


def _play_test(behaviour: BehaviourPolicy, horizon: int, job: tuple[int, int]) -> JointEpisode:
    from epg.algorithms.multi_agent.episode import play  # only workers load numba

    task_index, seed = job
    return play(behaviour, seed, task_index, horizon)
