"""Independent learners: one stream of joint steps feeds a gradient learner for each policy.

An agent's step lasts from one of its actions until it can act again, or else until the episode
ends for all, and has every reward that it was paid meanwhile. Its first also has what it was paid
before. So its steps' rewards add up to its return.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epg.algorithms.common.collector import Collected, Collector, Timers
from epg.algorithms.common.learner import Learner, end_epoch, refuse_if_too_large
from epg.algorithms.multi_agent.team import Team, nest, policy_seed, unnest
from epg.algorithms.off_policy.deterministic import ExplorationSettings
from epg.algorithms.protocol import LOSS_THETA, Driver, Evaluation, Export, Metrics
from epg.core.errors import UsageError
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.segment import Segment
from epg.core.settings import Settings
from epg.core.shapes import JointShapes
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rl.network import is_forbidden
from epg.rollout.policy import of_agents
from epg.rollout.stream import EnvCursor, Rollout, SamplingSettings, arrays_of, cursors_in
from epg.strategies.protocol import State


class OpenSteps(NamedTuple):
    """For each stream, the steps of the agents that are away, which later rollouts will finish."""

    observation: np.ndarray  # [streams, O] in the joint columns, as are the next two
    output: np.ndarray
    action: np.ndarray
    acted: np.ndarray  # [streams, agents] whether the step has its action yet
    reward: np.ndarray  # [streams, agents] so far
    terminated: np.ndarray
    discounted: np.ndarray  # as in `EnvCursor`

    @classmethod
    def stored_in(cls, state: State, streams: int, shapes: JointShapes) -> "OpenSteps":
        """A copy. What `state` lacks is empty."""
        agents = len(shapes.agents)
        widths = shapes.observations, shapes.actions, shapes.actions, *[agents] * 4
        kinds = "float32", "float32", "float32", "bool", "float64", "bool", "float64"
        return cls._make(
            np.array(state.get(f"agents.{name}", np.zeros((streams, width))), kind)
            for name, width, kind in zip(cls._fields, widths, kinds, strict=True)
        )

    def arrays(self) -> State:
        return {f"agents.{name}": array for name, array in self._asdict().items()}


def rollouts_of_agents(team: Team, joint: Rollout, held: OpenSteps, gamma: float) -> list[Rollout]:
    """The steps that each finished in `joint`, and its share of episodes. It moves `held` on."""
    of_stream = OpenSteps._make(each[joint.stream] for each in held)
    if not joint.goes_on:
        for each in of_stream:
            each.fill(0)
    rollouts = []
    for agent, policy in enumerate(team.shapes.policy_of_agent):
        segment, next_forbidden = _steps_of(team.shapes, joint, agent, of_stream)
        episodes, metrics = _episodes_of(team.shapes, joint, agent)
        rollouts.append(
            joint._replace(
                cursor=EnvCursor.at_the_start_of(0, team.policy(policy)),
                segment=segment,
                next_forbidden=next_forbidden,
                seen=Moments.of(segment.observation),
                discounted=_discounted(segment, of_stream.discounted[agent:], gamma),
                episodes=episodes,
                metrics=metrics,
                steps=len(segment.reward),
                goes_on=False,
            )
        )
    return rollouts


def _steps_of(
    shapes: JointShapes, joint: Rollout, agent: int, held: OpenSteps
) -> tuple[Segment, np.ndarray]:
    """With `Rollout.next_forbidden`. `held` is of this stream alone."""
    steps, (seen, columns) = joint.segment, shapes.agent_columns[agent]
    before, after = map(shapes.status, (steps.observation, steps.next_observation))
    is_last = steps.ended | ((after.present[:, agent] > 0) & (after.steps[:, agent] > 0))
    paid = np.where(np.isnan(steps.reward), math.nan, after.reward[:, agent].astype(float))

    # From here on, row 0 is the step that was held. `number` tells which step each row is part of.
    number, count = np.cumsum([0, 0, *is_last[:-1].tolist()]), is_last.sum()
    reward = np.bincount(number, np.append(held.reward[agent], paid), count + 1)
    flags = np.append(held.terminated[agent], after.terminated[:, agent])
    terminated = np.bincount(number, flags, count + 1) > 0
    acted = np.append(held.acted[agent], before.present[:, agent] > 0)
    observation = np.vstack([held.observation[seen], steps.observation[:, seen]])[acted]
    output = np.vstack([held.output[columns], steps.output[:, columns]])[acted]
    action = np.vstack([held.action[columns], steps.action[:, columns]])[acted]

    finished = number[acted & (number < count)]
    held.reward[agent], held.terminated[agent] = reward[count], terminated[count]
    held.acted[agent] = len(finished) < len(action)
    if held.acted[agent]:
        held.observation[seen], held.output[columns] = observation[-1], output[-1]
        held.action[columns] = action[-1]

    last, rows = np.flatnonzero(is_last)[finished], slice(len(finished))
    failed, ended = np.isnan(reward[finished]), steps.ended[last]
    segment = Segment(
        observation=observation[rows],
        output=output[rows],
        action=action[rows],
        reward=reward[finished],
        next_observation=np.where(
            failed[:, None], observation[rows], steps.next_observation[last, seen]
        ),
        terminated=terminated[finished] & ended & ~failed,
        ended=ended,
    )
    next_forbidden = joint.next_forbidden[last][:, columns]
    return segment, np.where(failed[:, None], is_forbidden(segment.output), next_forbidden)


def _discounted(steps: Segment, latest: np.ndarray, gamma: float) -> Moments:
    """Of the sums that `EnvCursor.discounted` describes. It moves `latest[0]` on."""
    sums, total = [], float(latest[0])
    for reward, ended in zip(steps.reward.tolist(), steps.ended.tolist(), strict=True):
        sums.append(gamma * total + reward)
        total = 0.0 if ended else sums[-1]
    latest[0] = total
    return Moments.of_rewards(np.array(sums))


def _episodes_of(
    shapes: JointShapes, joint: Rollout, agent: int
) -> tuple[list[tuple[float, int]], list[InfoMetrics]]:
    """Those that it took part in, and all that failed."""
    status = shapes.status(joint.segment.next_observation[joint.segment.ended])
    ends = list(zip(status.total[:, agent].tolist(), status.steps[:, agent].tolist(), strict=True))
    episodes, metrics = [], []
    for (total, length), of_team in zip(joint.episodes[::-1], joint.metrics[::-1], strict=True):
        own = ends.pop() if length and ends else None  # one that failed may have no step here
        if math.isnan(total):
            episodes.append((total, length))
            metrics.append(NO_METRICS)
        elif own and own[1]:
            episodes.append(own)
            metrics.append(of_agents(of_team, [agent]))
    return episodes[::-1], metrics[::-1]


@dataclass(frozen=True)
class IndependentLearners:
    team: Team
    learners: Sequence[Learner]
    collector: Collector
    seed: int

    def init(self) -> State:
        streams = self.collector.settings.streams
        joint = arrays_of([EnvCursor.at_the_start_of(0, self.team.joint_policy)] * streams)
        joint |= {"episodes": np.zeros((0, 2))} | self._open_steps({}).arrays()
        return joint | nest([learner.init() for learner in self.learners])

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        executor, team, rounds = self.collector.executor, self.team, self.learners[0].rounds
        states, surveyed = team.survey(executor, unnest(state, len(self.learners)), self.seed)
        joint = {key: state[key] for key in state.keys() - nest(states).keys()}
        states = [own | {key: joint[key] for key in joint.keys() & {LOSS_THETA}} for own in states]
        cursors, held = cursors_in(joint), self._open_steps(joint)
        timers, taken, found, given = Timers(executor), list[Rollout](), [], []
        for number in range(epoch * rounds, (epoch + 1) * rounds):
            with timers.phase():
                begun = [
                    learner.begin_round(own, number, progress, timers, i % sum(executor.workers))
                    for i, (learner, own) in enumerate(zip(self.learners, states, strict=True))
                ]
                behaviour = team.behaviour([each.behaviour for each in begun], self.seed)
                rollouts = self.collector.collect(behaviour, cursors, number, timers).taken
                shares = self._by_policy(rollouts, held, begun[0].behaviour.gamma)
                updates = [each.learn(share) for each, share in zip(begun, shares, strict=True)]
                states, of_round = map(list, zip(*(update() for update in updates), strict=True))
            cursors, taken = [rollout.cursor for rollout in rollouts], taken + rollouts
            found.append(of_round)
            given.append(shares)

        joint, steps, metrics = end_epoch(joint | arrays_of(cursors), taken)
        for i, (name, learner) in enumerate(zip(team.names, self.learners, strict=True)):
            states[i], _, own = end_epoch(states[i], [h for each in given for h in each[i].taken])
            own |= learner.summarise(states[i], [each[i] for each in found], progress)
            metrics |= {f"{key}_{name}": value for key, value in own.items()}
        state = joint | held.arrays() | nest(states)
        return state, surveyed + steps, metrics | timers.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.team.evaluate(self.collector.executor, self.export(state), self.seed, tasks)

    def export(self, state: State) -> Export:
        pairs = zip(self.learners, unnest(state, len(self.learners)), strict=True)
        return self.team.join([learner.export(own) for learner, own in pairs])

    def _open_steps(self, state: State) -> OpenSteps:
        return OpenSteps.stored_in(state, self.collector.settings.streams, self.team.shapes)

    def _by_policy(
        self, rollouts: Sequence[Rollout], held: OpenSteps, gamma: float
    ) -> list[Collected]:
        """It moves `held` on, in place."""
        shares = [Collected([], []) for _ in self.learners]
        for rollout in rollouts:
            by_agent = rollouts_of_agents(self.team, rollout, held, gamma)
            for own, index in zip(by_agent, self.team.shapes.policy_of_agent, strict=True):
                shares[index].taken.append(own)
                shares[index].batch.extend([own] if own.steps else [])
        return shares


def build(
    build_learner: Callable[..., Learner],
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: JointShapes,
    start: Export | None,
) -> Driver:
    """`start` is a saved team to begin from."""
    team, sampling = Team.of(settings, shapes), settings[SamplingSettings]
    if sampling.first_ready:
        raise UsageError(
            "sampling.first_ready does not work with several agents.", "sampling.first_ready"
        )
    if (exploration := settings.get(ExplorationSettings)) and exploration.noise == "parameter":
        raise UsageError(
            "with several agents, exploration.noise must be action.", "exploration.noise"
        )
    if not sampling.chunk:
        raise UsageError("sampling.chunk cannot be 0 with several agents.", "sampling.chunk")
    refuse_if_too_large(sampling.batch, shapes, "sampling.streams times sampling.steps")
    starts = team.split(start) if start else [None] * len(team.names)
    counts = np.bincount(team.shapes.policy_of_agent).tolist()
    learners = [
        build_learner(settings, policy_seed(seed, i), executor, each, starts[i], counts[i])
        for i, each in enumerate(shapes.policies.values())
    ]
    return IndependentLearners(team, learners, learners[0].collector, seed)
