"""Independent learners: one stream of joint steps feeds a gradient learner for each policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epg.algorithms.common.collector import Collected, Collector
from epg.algorithms.common.learner import Learner
from epg.algorithms.common.learner_base import end_epoch, refuse_if_too_large
from epg.algorithms.common.timers import Timers
from epg.algorithms.multi_agent.team import Team, nest, policy_seed, unnest
from epg.algorithms.multi_agent.transitions import OpenSteps, rollouts_of_agents
from epg.algorithms.off_policy.exploration import ExplorationSettings
from epg.algorithms.protocol import LOSS_THETA, Driver, Evaluation, Export, Metrics
from epg.core.errors import UsageError
from epg.core.settings import Settings
from epg.core.shapes import JointShapes
from epg.parallel.executor import Executor, Pending
from epg.rollout.stream import EnvCursor, Rollout, SamplingSettings, arrays_of, cursors_in
from epg.strategies.protocol import State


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
