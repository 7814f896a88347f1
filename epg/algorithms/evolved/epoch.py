"""An epoch of `evolved`: a stretch of one long lifetime. It runs in a worker."""

from dataclasses import replace

import numpy as np

from epg.algorithms.evolved.spec import STATE, EpochConfig
from epg.algorithms.protocol import LOSS_THETA
from epg.core.errors import EpgError, NonFiniteError
from epg.core.seeds import Purpose, Stream, generator, job_seed
from epg.learners.compiled import CompiledLearner
from epg.rl.moments import Moments
from epg.rl.network import Actor
from epg.rollout.failures import new_reward_record
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.sampler import penalised
from epg.rollout.stream import BehaviourPolicy, Rollout, RolloutRequest, arrays_of, cursors_in
from epg.rollout.stream_rollout import collect_rollout
from epg.strategies.protocol import State, entries_under

REWARD_RECORD = "reward_record"  # in the state


def run_epoch(config: EpochConfig, epoch: int, state: State) -> tuple[State, list[Rollout]]:
    """Return the state's new entries, and the rollouts without their steps."""
    source, seed = config.source, job_seed(config.seed, Purpose.UPDATE, epoch)
    stored, is_users = entries_under(STATE, state), source.has_users_code
    learner = CompiledLearner(source, state[LOSS_THETA], seed, stored if is_users else None)
    if stored and not is_users:  # an earlier version's lacks the exploration's noise
        learner.restore(learner.stored_state() | stored)

    actor, (cursor,), rollouts = learner.actor(generator(seed, Stream.LOSS)), cursors_in(state), []
    if not len(cursor.memory):  # in a new run, or one that was stored without it
        cursor = cursor._replace(memory=np.array([0, len(cursor.actions)], np.float32))
    policy: Policy = replace(config.policy, settings=PolicySettings(memory=len(actor.memory)))
    behaviour = BehaviourPolicy(policy, None, np.zeros(0), config.seed, gamma=0.0, learner=actor)
    record = state.get(REWARD_RECORD, new_reward_record()).copy()
    try:
        with learner.blamed(), np.errstate(over="ignore", invalid="ignore"):
            for update in range(config.updates):
                request = RolloutRequest(
                    0, cursor, source.spec.steps_per_update, seed + update, config.owner
                )
                rollout = collect_rollout(behaviour, request)
                learner.update(penalised(rollout.segment, record))
                cursor = rollout.cursor
                rollouts.append(rollout._replace(segment=rollout.segment.first(0)))
        learner.refuse_nan()
    except NonFiniteError as error:
        raise EpgError(f"{error}. The epochs before are saved.") from None

    arrays = {STATE + path: array for path, array in learner.stored_state().items()}
    arrays |= arrays_of([cursor]) | {REWARD_RECORD: record}
    if not source.has_users_code and isinstance(network := learner.snapshot(), Actor):
        steps = (epoch + 1) * config.updates * source.spec.steps_per_update
        shift, scale = network.shift.astype(float), network.scale.astype(float)
        arrays |= Moments(steps, shift, scale**2).arrays()
        arrays |= {"policy.weights": network.weights, "log_std": np.log(network.std)}
    return arrays, rollouts
