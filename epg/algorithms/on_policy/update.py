"""One update of VPG, PPO or TRPO on a batch. It runs in a worker."""

from dataclasses import astuple, fields, replace
from typing import Any

import numpy as np

from epg.algorithms.on_policy.spec import (
    Batch,
    Hyperparams,
    LossMetrics,
    PpoRunSettings,
    Rows,
    TrainState,
    TrpoSettings,
    UpdateConfig,
    VpgSettings,
)
from epg.core import flat
from epg.core.settings import linear
from epg.jit.program import CompiledStep, MethodSpec
from epg.rl import linear_baseline
from epg.rl.settings import PpoSettings
from epg.rl.trust_region import adapt_kl_weight, line_search, natural_step


def run_update(
    config: UpdateConfig, state: TrainState, batch: Batch
) -> tuple[TrainState, dict[str, float]]:
    with np.errstate(all="ignore"):  # what is not finite is skipped and counted
        update = _Update(config, state, batch)
        before, method = update.measures(state), config.method
        if isinstance(method, PpoRunSettings):
            state, metrics = update.ppo_step(state, method)
        elif isinstance(method, TrpoSettings):
            state, metrics = update.trust_region(state, method, before)
        else:
            state, metrics = update.vpg_step(state, method)
        state = update.with_fitted_baseline(state)
        after = update.measures(state)
        if config.model.objective == "kl" and isinstance(method, PpoRunSettings):
            state = state._replace(
                kl_weight=adapt_kl_weight(state.kl_weight, after.kl, method.target_kl)
            )
        return state, {
            "loss_before": before.loss,
            "loss_after": after.loss,
            "kl_before": before.kl,
            "kl_after": after.kl,
            "entropy": after.entropy,
            "value_loss": after.value_loss,
            "explained_variance": explained_variance(update.rows.value, update.rows.value_target),
            **metrics,
            "skipped_steps": int(state.policy.skipped + state.baseline.skipped),
        }


def explained_variance(value: np.ndarray, target: np.ndarray) -> float:
    """1 - Var(target - value) / Var(target); NaN if the target is constant."""
    variance = target.var(dtype=np.float64)
    return float(1 - (target - value).var(dtype=np.float64) / variance) if variance else np.nan


class _Update:
    def __init__(self, config: UpdateConfig, state: TrainState, batch: Batch) -> None:
        self._config, self._model, segment = config, config.model, batch.segment
        self._rng = np.random.default_rng(batch.seed)
        self._factor = config.update.rate_factor(batch.progress)
        ppo = _loss_settings(config, state.kl_weight, batch.progress)
        log_std = state.policy.weights[self._model.net.size :]
        limit = config.update.max_gradient_norm
        numbers = (log_std, 0, limit, batch.progress, batch.loss_theta, astuple(ppo))
        self._hyper = Hyperparams(*(np.array(each, np.float32) for each in numbers))

        steps, sequences = len(segment.reward), len(batch.memory)
        memory, blanks = batch.memory.repeat(steps // sequences, axis=0), np.zeros((4, steps))
        known = (segment.observation, segment.action, segment.output, memory, segment.reward)
        table = flat.join_columns(Rows(*known, segment.terminated, segment.ended, *blanks))
        self._table = table.reshape(sequences, -1, table.shape[1])
        given = (self._hyper, (state.policy.weights, state.baseline.weights))
        program = CompiledStep(
            MethodSpec(self._model, "advantages"), tuple(blanks), given, in_subprocess=False
        )
        program(self._table, segment.next_observation)
        table[:, -len(blanks) :] = np.transpose(program.state)
        self.rows = self._model.rows_of(table)

    def measures(self, state: TrainState) -> LossMetrics:
        given = (self._hyper, (state.policy.weights, state.baseline.weights))
        return LossMetrics(*map(float, self._once("measures", tuple(np.zeros(4)), given)))

    def ppo_step(
        self, state: TrainState, method: PpoRunSettings
    ) -> tuple[TrainState, dict[str, float]]:
        rate = method.learning_rate * self._factor
        policy, baseline = self._in_minibatches("joint_step", state[:2], self._at_rate(rate))
        baseline = baseline._replace(skipped=state.baseline.skipped)  # they are the same steps
        metrics = {"learning_rate": rate, "kl_weight": state.kl_weight}
        return state._replace(policy=policy, baseline=baseline), metrics

    def vpg_step(
        self, state: TrainState, method: VpgSettings
    ) -> tuple[TrainState, dict[str, float]]:
        rate = method.learning_rate * self._factor
        policy = self._once("policy_step", state.policy, self._at_rate(rate))
        return state._replace(policy=policy), {"learning_rate": rate}

    def trust_region(
        self, state: TrainState, method: TrpoSettings, before: LossMetrics
    ) -> tuple[TrainState, dict[str, float]]:
        policy, max_kl = state.policy, method.max_kl * self._factor
        weights: np.ndarray = policy.weights

        def times_fisher(vector: np.ndarray) -> np.ndarray:
            return np.asarray(self._once("curvature", (vector,), (weights,))[0], np.float64)

        def moved(fraction: float) -> TrainState:
            there = (weights + fraction * step).astype(np.float32)
            return state._replace(policy=policy._replace(weights=there))

        def is_acceptable(fraction: float) -> bool:
            after = self.measures(moved(fraction))
            return bool(after.kl <= max_kl and after.loss < before.loss)

        gradient = self._once("gradient", (weights,), (self._hyper, weights))[0].astype(np.float64)
        step = natural_step(gradient, times_fisher, max_kl, method.cg_steps, method.damping)
        if np.isfinite(gradient).all() and np.isfinite(step).all():
            state = moved(fraction := line_search(is_acceptable, method.backtracks))
        else:
            fraction = 0.0
            state = state._replace(policy=policy._replace(skipped=policy.skipped + 1))
        return state, {"max_kl": max_kl, "step_fraction": fraction}

    def with_fitted_baseline(self, state: TrainState) -> TrainState:
        baseline, method = state.baseline, self._config.method
        if self._model.is_linear:
            weights = linear_baseline.fit(self.rows.observation, self.rows.value_target)
            if np.isfinite(weights).all():
                return state._replace(baseline=baseline._replace(weights=weights))
            return state._replace(baseline=baseline._replace(skipped=baseline.skipped + 1))
        if isinstance(method, PpoRunSettings):  # its loss has trained the baseline too
            return state
        given = (self._at_rate(method.value_learning_rate * self._factor), state.policy.weights)
        return state._replace(baseline=self._in_minibatches("baseline_step", baseline, given))

    def _in_minibatches(self, name: str, state: Any, constants: Any) -> Any:
        """Shuffled passes. A few sequences are used twice, if that is needed to fill the last."""
        program, (sequences, length, _) = self._program(name, state, constants), self._table.shape
        size = min(max(self._config.update.minibatch // length, 1), sequences)
        size += -size % (self._config.on_policy.devices or 1)
        for _ in range(self._config.on_policy.passes):
            order = np.resize(self._rng.permutation(sequences), (-(-sequences // size), size))
            for minibatch in self._table[order]:
                program(minibatch)
        return program.state

    def _once(self, name: str, state: Any, constants: Any) -> Any:
        """On the whole batch."""
        program = self._program(name, state, constants)
        program(self._table)
        return program.state

    def _program(self, name: str, state: Any, constants: Any) -> Any:
        if devices := self._config.on_policy.devices:
            from epg.algorithms.on_policy.devices import OnDevices

            return OnDevices(MethodSpec(self._model, name), state, constants, devices)
        return CompiledStep(MethodSpec(self._model, name), state, constants, in_subprocess=False)

    def _at_rate(self, rate: float) -> Hyperparams:
        return self._hyper._replace(learning_rate=np.float32(rate))


def _loss_settings(config: UpdateConfig, kl_weight: float, progress: float) -> PpoSettings:
    """VPG's and TRPO's loss is PPO's, with the plain surrogate and no term for value or KL."""
    method = config.method
    if not isinstance(method, PpoRunSettings):
        shared = {key: getattr(method, key) for key in ("entropy_weight", "gamma", "gae_lambda")}
        return PpoSettings(kl_weight=0.0, value_weight=0.0, **shared)
    ppo = PpoSettings(*astuple(method)[: len(fields(PpoSettings))])
    clip = method.clip * linear(1.0, method.final_clip_factor, config.update.decay_span, progress)
    value_weight = 0.0 if config.model.is_linear else ppo.value_weight
    return replace(ppo, clip=clip, kl_weight=kl_weight, value_weight=value_weight)
