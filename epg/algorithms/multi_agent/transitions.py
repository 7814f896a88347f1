"""Turns a stream's joint steps into each agent's own.

An agent's step lasts from one of its actions until it can act again, or else until the episode
ends for all, and has every reward that it was paid meanwhile. Its first also has what it was paid
before. So its steps' rewards add up to its return.
"""

import math
from typing import NamedTuple

import numpy as np

from epg.algorithms.multi_agent.team import Team
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.segment import Segment
from epg.core.shapes import JointShapes
from epg.nets.actor import is_forbidden
from epg.nets.moments import Moments
from epg.rollout.stream import EnvCursor, Rollout
from epg.rollout.team_metrics import of_agents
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
