"""Independent learners: one stream of joint steps feeds a gradient learner for each policy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epg.algorithms.common.collector import Collected, Collector
from epg.algorithms.common.learner import Learner
from epg.algorithms.common.learner_base import end_epoch, refuse_if_too_large
from epg.algorithms.common.timers import Timers
from epg.algorithms.multi_agent.team import Team, nest, policy_seed, unnest
from epg.algorithms.off_policy.exploration import ExplorationSettings
from epg.algorithms.protocol import LOSS_THETA, Driver, Evaluation, Export, Metrics
from epg.core.errors import UsageError
from epg.core.segment import Segment
from epg.core.settings import Settings
from epg.core.shapes import JointShapes
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.rollout.stream import EnvCursor, Rollout, SamplingSettings, arrays_of, cursors_in
from epg.strategies.protocol import State

DISCOUNTED = "agents.discounted"  # [streams, agents], as in `EnvCursor`


@dataclass(frozen=True)
class IndependentLearners:
    team: Team
    learners: Sequence[Learner]
    collector: Collector
    seed: int

    def init(self) -> State:
        streams, agents = self.collector.settings.streams, len(self.team.shapes.agents)
        joint = arrays_of([EnvCursor.at_the_start_of(0, self.team.joint_policy)] * streams)
        joint |= {"episodes": np.zeros((0, 2)), DISCOUNTED: np.zeros((streams, agents))}
        return joint | nest([learner.init() for learner in self.learners])

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        executor, team, rounds = self.collector.executor, self.team, self.learners[0].rounds
        states, surveyed = team.survey(executor, unnest(state, len(self.learners)), self.seed)
        joint = {key: state[key] for key in state.keys() - nest(states).keys()}
        states = [own | {key: joint[key] for key in joint.keys() & {LOSS_THETA}} for own in states]
        cursors, discounted = cursors_in(joint), joint[DISCOUNTED].copy()
        timers, taken, found, given = Timers(executor), list[Rollout](), [], []
        for number in range(epoch * rounds, (epoch + 1) * rounds):
            with timers.phase():
                begun = [
                    learner.begin_round(own, number, progress, timers, i % sum(executor.workers))
                    for i, (learner, own) in enumerate(zip(self.learners, states, strict=True))
                ]
                behaviour = team.behaviour([each.behaviour for each in begun], self.seed)
                rollouts = self.collector.collect(behaviour, cursors, number, timers).taken
                shares = self._by_policy(rollouts, discounted, begun[0].behaviour.gamma)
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
        state = joint | {DISCOUNTED: discounted} | nest(states)
        return state, surveyed + steps, metrics | timers.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.team.evaluate(self.collector.executor, self.export(state), self.seed, tasks)

    def export(self, state: State) -> Export:
        pairs = zip(self.learners, unnest(state, len(self.learners)), strict=True)
        return self.team.join([learner.export(own) for learner, own in pairs])

    def _by_policy(
        self, rollouts: Sequence[Rollout], discounted: np.ndarray, gamma: float
    ) -> list[Collected]:
        """It moves `discounted` on, in place."""
        shares = [Collected([], []) for _ in self.learners]
        for rollout in rollouts:
            sums = discounted_sums(self.team.shapes, rollout, discounted[rollout.stream], gamma)
            for agent, index in enumerate(self.team.shapes.policy_of_agent):
                own = rollout_of_agent(self.team, rollout, agent, sums[:, agent])
                shares[index].taken.append(own)
                shares[index].batch.extend([own] if own.steps else [])
        return shares


def discounted_sums(
    shapes: JointShapes, joint: Rollout, latest: np.ndarray, gamma: float
) -> np.ndarray:
    """[T, agents] each one's rewards so far, the older ones discounted. It moves `latest` on."""
    after = shapes.status(joint.segment.next_observation)
    sums, goes_on = np.empty(after.reward.shape), (after.ended == 0) & ~joint.segment.ended[:, None]
    for t in range(len(sums)):
        sums[t] = gamma * latest + after.reward[t]
        latest[:] = sums[t] * goes_on[t]
    return sums


def rollout_of_agent(team: Team, joint: Rollout, agent: int, discounted: np.ndarray) -> Rollout:
    """The steps in which it acted, and its share of the episodes that ended."""
    steps, (seen, columns) = joint.segment, team.shapes.agent_columns[agent]
    before, after = map(team.shapes.status, (steps.observation, steps.next_observation))
    acted, failed = before.present[:, agent] > 0, np.isnan(steps.reward)
    segment = Segment(
        observation=steps.observation[acted, seen],
        output=steps.output[acted][:, columns],
        action=steps.action[acted][:, columns],
        reward=np.where(failed, math.nan, after.reward[:, agent].astype(np.float64))[acted],
        next_observation=steps.next_observation[acted, seen],
        terminated=((after.terminated[:, agent] > 0) & ~failed)[acted],
        ended=(after.ended[acted, agent] > 0) | steps.ended[acted],
    )
    failures = [each for each in joint.episodes if math.isnan(each[0])]
    # A failure marks the step before it as an end too, with the agents still there.
    is_over = steps.ended & ~(bool(failures) & after.present.any(1)) & (after.steps[:, agent] > 0)
    ends: Any = zip(
        after.total[is_over, agent].tolist(), after.steps[is_over, agent].tolist(), strict=True
    )
    return joint._replace(
        cursor=EnvCursor.at_the_start_of(0, team.policy(team.shapes.policy_of_agent[agent])),
        segment=segment,
        seen=Moments.of(segment.observation),
        discounted=Moments.of(discounted[acted, None]),
        episodes=[*ends, *failures],
        metrics=[],
        steps=len(segment.reward),
        goes_on=False,
    )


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
    refuse_if_too_large(sampling.batch, shapes, "sampling.streams times sampling.steps")
    starts = team.split(start) if start else [None] * len(team.names)
    counts = np.bincount(team.shapes.policy_of_agent).tolist()
    learners = [
        build_learner(settings, policy_seed(seed, i), executor, each, starts[i], counts[i])
        for i, each in enumerate(shapes.policies.values())
    ]
    return IndependentLearners(team, learners, learners[0].collector, seed)
