"""A round of SAC's gradient steps. It runs in a worker."""

from collections.abc import Callable

import numpy as np

from epg.algorithms.off_policy.spec import Minibatches, Step, TrainState, UpdateMetrics
from epg.algorithms.off_policy.update import polyak_average
from epg.algorithms.sac.spec import CRITICS, Hyperparams, ModelSpec, SacSettings
from epg.jit.program import CompiledStep, MethodSpec
from epg.rl.settings import UpdateSettings


def run_update(
    model: ModelSpec, sac: SacSettings, update: UpdateSettings, state: TrainState, data: Minibatches
) -> tuple[TrainState, UpdateMetrics]:
    rate, rng = (
        sac.learning_rate * update.rate_factor(data.progress),
        np.random.default_rng(data.seed),
    )
    numbers = [rate, update.max_gradient_norm, sac.gamma, sac.target_entropy(model.shapes)]
    hyper = Hyperparams(*np.array([*numbers, sac.choice_entropy], np.float32))
    first = Step(state.critics, np.float32(0), np.float32(0), data.importance[0])
    critic_step = CompiledStep(MethodSpec(model, "critic_step"), first, hyper, in_subprocess=False)
    policy_step = CompiledStep(
        MethodSpec(model, "policy_step"), state.policy, hyper, in_subprocess=False
    )
    policy, critics = policy_step.state, critic_step.state.optimiser
    targets, metrics = state.critics_target.copy(), UpdateMetrics.empty(data)
    noise = rng.standard_normal((2, *data.importance.shape, model.shapes.continuous), np.float32)
    shape = (CRITICS, data.importance.shape[1], sum(model.critic.widths[1:-1]))
    draw_dropout = dropout_source(rng, sac.dropout, shape)

    for number, table in enumerate(data.tables):
        dropout, importance = (draw_dropout(), draw_dropout()), data.importance[number]
        critic_step(table, importance, noise[0, number], dropout, policy.weights, targets)
        metrics.note(number, critic_step.state)
        polyak_average(targets, critics.weights, np.float32(sac.tau))
        if (state.updates + number + 1) % sac.delay == 0:
            policy_step(table, noise[1, number], draw_dropout(), critics.weights)
    updates = state.updates + len(data.tables)
    return TrainState(policy, critics, state.policy_target, targets, updates), metrics


def dropout_source(
    rng: np.random.Generator, rate: float, shape: tuple[int, ...]
) -> Callable[[], np.ndarray | None]:
    """Each draw is 0 with the chance `rate`, and otherwise 1 / (1 - rate). None at a rate of 0.

    It is a window on one long draw, since a new one would cost as much as the gradient step.
    """
    if not rate:
        return lambda: None
    size = int(np.prod(shape))
    factors = (rng.random(2 * size, np.float32) >= rate) / np.float32(1 - rate)
    return lambda: factors[rng.integers(size) :][:size].reshape(shape)
