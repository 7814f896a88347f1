"""An epoch of `evolved`: a stretch of one long lifetime. It runs in a worker."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np

from epg.algorithms.epg.losses.critic.learner import CriticLearner
from epg.algorithms.evolved.spec import EpochConfig
from epg.algorithms.protocol import LOSS_THETA
from epg.core.errors import EpgError, NonFiniteError
from epg.core.seeds import Purpose, job_seed
from epg.rollout.failures import new_reward_record
from epg.rollout.sampler import open_task, penalised
from epg.rollout.stream import BehaviourPolicy, Rollout, RolloutRequest, arrays_of, cursors_in
from epg.rollout.stream_rollout import collect_rollout
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

REWARD_RECORD = "reward_record"  # in the state


def run_epoch(config: EpochConfig, epoch: int, state: State) -> tuple[State, list[Rollout]]:
    """Return the state's new entries, and the rollouts without their steps."""
    spec, seed = config.spec, job_seed(config.seed, Purpose.UPDATE, epoch)
    bounded = _bounded(spec.task)
    learner = CriticLearner(
        spec, config.policy.shapes, state[LOSS_THETA], seed, bounded, is_endless=True
    )
    if "critic.vector" in state:
        learner.restore(state)
    (cursor,), steps, rollouts = cursors_in(state), spec.lifetime.steps, []
    record = state.get(REWARD_RECORD, new_reward_record()).copy()
    for _ in range(config.updates):
        policy, actor = (
            replace(config.policy, moments=learner.history.observations.moments),
            learner.actor,
        )
        behaviour = BehaviourPolicy(policy, actor.weights, actor.std, config.seed, gamma=0.0)
        request = RolloutRequest(0, cursor, steps, seed, config.owner, learner.draw_noise())
        rollout = collect_rollout(behaviour, request)
        if not rollout.goes_on:
            learner.history.cut_episode()
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                learner.learn(penalised(rollout.segment, record))
        except NonFiniteError:
            raise EpgError("a weight overflowed. The epochs before are saved.") from None
        cursor = rollout.cursor
        rollouts.append(rollout._replace(segment=rollout.segment.first(0)))
    policy_arrays = {"policy.weights": learner.actor.weights, "log_std": np.log(learner.actor.std)}
    arrays = learner.arrays() | learner.history.observations.moments.arrays() | policy_arrays
    return arrays | arrays_of([cursor]) | {REWARD_RECORD: record}, rollouts


@cache
def _bounded(task: TaskSettings) -> list[bool]:
    with closing(open_task(task, seed=0)[1]) as loop:
        return loop.bounded
