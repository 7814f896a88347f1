"""A round of DDPG's, TD3's or DQN's gradient steps. It runs in a worker."""

import numpy as np
from numba import types

from epg.algorithms.off_policy.spec import (
    DdpgSettings,
    DqnSettings,
    Hyperparams,
    Minibatches,
    Step,
    Td3Settings,
    TrainState,
    UpdateConfig,
    UpdateMetrics,
)
from epg.core.adam import AdamState
from epg.jit.njit import compiled
from epg.jit.program import CompiledStep, MethodSpec


def run_update(
    config: UpdateConfig, state: TrainState, data: Minibatches
) -> tuple[TrainState, UpdateMetrics]:
    metrics = UpdateMetrics.empty(data)
    if isinstance(config.method, DqnSettings):
        state = _q_learning(config, config.method, state, data, metrics)
    else:
        state = _actor_critic(config, config.method, state, data, metrics)
    return state._replace(updates=state.updates + len(data.tables)), metrics


def _q_learning(
    config: UpdateConfig,
    method: DqnSettings,
    state: TrainState,
    data: Minibatches,
    metrics: UpdateMetrics,
) -> TrainState:
    program = _value_program(config, "q_step", state.policy, method.learning_rate, data)
    step, target = program.state, state.policy_target
    for number, table in enumerate(data.tables):
        program(table, data.importance[number], target)
        metrics.note(number, step)
        if (state.updates + number + 1) % method.target_every == 0:
            target = step.optimiser.weights.copy()
    return state._replace(policy=step.optimiser, policy_target=target)


def _actor_critic(
    config: UpdateConfig,
    method: DdpgSettings,
    state: TrainState,
    data: Minibatches,
    metrics: UpdateMetrics,
) -> TrainState:
    judging = _value_program(config, "critic_step", state.critics, method.value_learning_rate, data)
    hyper = _hyperparams(config, method.learning_rate, data)
    acting = CompiledStep(
        MethodSpec(config.model, "policy_step"), state.policy, hyper, in_subprocess=False
    )
    step, policy = judging.state, acting.state
    critics, targets = (step.optimiser, (state.policy_target.copy(), state.critics_target.copy()))
    noise, delay = (np.zeros((*data.importance.shape, config.model.shapes.actions), np.float32), 1)
    if isinstance(method, Td3Settings):
        noise += np.random.default_rng(data.seed).normal(0, method.target_noise, noise.shape)
        noise, delay = noise.clip(-method.target_noise_clip, method.target_noise_clip), method.delay
    for number, table in enumerate(data.tables):
        judging(table, data.importance[number], noise[number], targets)
        metrics.note(number, step)
        if (state.updates + number + 1) % delay == 0:
            acting(table, critics.weights[: config.model.critic.size])
            for target, optimiser in zip(targets, (policy, critics), strict=True):
                polyak_average(target, optimiser.weights, np.float32(method.tau))
    return TrainState(policy, critics, *targets, state.updates)


@compiled((types.float32[::1], types.float32[::1], types.float32))
def polyak_average(target: np.ndarray, weights: np.ndarray, tau: np.float32) -> None:
    for i in range(len(target)):
        target[i] += tau * (weights[i] - target[i])


def _value_program(
    config: UpdateConfig, name: str, optimiser: AdamState, rate: float, data: Minibatches
) -> CompiledStep:
    start = Step(optimiser, np.float32(0), np.float32(0), data.importance[0])
    return CompiledStep(
        MethodSpec(config.model, name), start, _hyperparams(config, rate, data), in_subprocess=False
    )


def _hyperparams(config: UpdateConfig, rate: float, data: Minibatches) -> Hyperparams:
    rate *= config.update.rate_factor(data.progress)
    return Hyperparams(
        *np.array([rate, config.update.max_gradient_norm, config.method.gamma], np.float32)
    )
