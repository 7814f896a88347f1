"""One update of VPG, PPO or TRPO on a batch. It runs in a worker."""

from dataclasses import astuple, fields, replace
from typing import Any

import numpy as np

from epg.core import columns
from epg.core.schedules import linear
from epg.learning import linear_baseline
from epg.learning.compiling import Iterated, Part
from epg.learning.on_policy_recipe import (
    Course,
    Knobs,
    Lesson,
    Measures,
    PpoRunSettings,
    Pupil,
    Rows,
    TrpoSettings,
    VpgSettings,
)
from epg.learning.trust_region import adapted, line_search, natural_step
from epg.losses.ppo_settings import PpoSettings


def learned(course: Course, pupil: Pupil, lesson: Lesson) -> tuple[Pupil, dict[str, float]]:
    with np.errstate(all="ignore"):  # what is not finite is skipped and counted
        update = _Update(course, pupil, lesson)
        before, method = update.measures(pupil), course.method
        if isinstance(method, PpoRunSettings):
            pupil, metrics = update.proximal(pupil, method)
        elif isinstance(method, TrpoSettings):
            pupil, metrics = update.trust_region(pupil, method, before)
        else:
            pupil, metrics = update.vanilla(pupil, method)
        pupil = update.with_fitted_baseline(pupil)
        after = update.measures(pupil)
        if course.form.objective == "kl" and isinstance(method, PpoRunSettings):
            pupil = pupil._replace(kl_weight=adapted(pupil.kl_weight, after.kl, method.target_kl))
        return pupil, {
            "loss_before": before.loss,
            "loss_after": after.loss,
            "kl_before": before.kl,
            "kl_after": after.kl,
            "entropy": after.entropy,
            "value_loss": after.value_loss,
            "explained_variance": explained_variance(update.rows.value, update.rows.value_target),
            **metrics,
            "skipped_steps": int(pupil.policy.skipped + pupil.baseline.skipped),
        }


def explained_variance(value: np.ndarray, target: np.ndarray) -> float:
    """1 - Var(target - value) / Var(target); NaN if the target is constant."""
    variance = target.var(dtype=np.float64)
    return float(1 - (target - value).var(dtype=np.float64) / variance) if variance else np.nan


class _Update:
    def __init__(self, course: Course, pupil: Pupil, lesson: Lesson) -> None:
        self._course, self._form, segment = course, course.form, lesson.segment
        self._rng = np.random.default_rng(lesson.seed)
        self._factor = course.update.rate_factor(lesson.progress)
        ppo = _loss_settings(course, pupil.kl_weight, lesson.progress)
        log_std, limit = (
            pupil.policy.weights[self._form.net.size :],
            course.update.max_gradient_norm,
        )
        numbers = (log_std, 0, limit, lesson.progress, lesson.loss_theta, astuple(ppo))
        self._knobs = Knobs(*(np.array(each, np.float32) for each in numbers))

        steps, sequences = len(segment.reward), len(lesson.memory)
        memory, blanks = lesson.memory.repeat(steps // sequences, axis=0), np.zeros((4, steps))
        known = (segment.observation, segment.action, segment.output, memory, segment.reward)
        table = columns.joined(Rows(*known, segment.terminated, segment.ended, *blanks))
        self._table = table.reshape(sequences, -1, table.shape[1])
        given = (self._knobs, (pupil.policy.weights, pupil.baseline.weights))
        program = Iterated(Part(self._form, "advantages"), tuple(blanks), given, apart=False)
        program.advance(self._table, segment.next_observation)
        table[:, -len(blanks) :] = np.transpose(program.now())
        self.rows = self._form.rows_of(table)

    def measures(self, pupil: Pupil) -> Measures:
        given = (self._knobs, (pupil.policy.weights, pupil.baseline.weights))
        return Measures(*map(float, self._once("measures", tuple(np.zeros(4)), given)))

    def proximal(self, pupil: Pupil, method: PpoRunSettings) -> tuple[Pupil, dict[str, float]]:
        rate = method.learning_rate * self._factor
        policy, baseline = self._in_minibatches("joint_step", pupil[:2], self._at_rate(rate))
        baseline = baseline._replace(skipped=pupil.baseline.skipped)  # they are the same steps
        metrics = {"learning_rate": rate, "kl_weight": pupil.kl_weight}
        return pupil._replace(policy=policy, baseline=baseline), metrics

    def vanilla(self, pupil: Pupil, method: VpgSettings) -> tuple[Pupil, dict[str, float]]:
        rate = method.learning_rate * self._factor
        policy = self._once("policy_step", pupil.policy, self._at_rate(rate))
        return pupil._replace(policy=policy), {"learning_rate": rate}

    def trust_region(
        self, pupil: Pupil, method: TrpoSettings, before: Measures
    ) -> tuple[Pupil, dict[str, float]]:
        policy, max_kl = pupil.policy, method.max_kl * self._factor
        weights: np.ndarray = policy.weights

        def times_fisher(vector: np.ndarray) -> np.ndarray:
            return np.asarray(self._once("curvature", (vector,), (weights,))[0], np.float64)

        def moved(fraction: float) -> Pupil:
            there = (weights + fraction * step).astype(np.float32)
            return pupil._replace(policy=policy._replace(weights=there))

        def is_acceptable(fraction: float) -> bool:
            after = self.measures(moved(fraction))
            return bool(after.kl <= max_kl and after.loss < before.loss)

        gradient = self._once("gradient", (weights,), (self._knobs, weights))[0].astype(np.float64)
        step = natural_step(gradient, times_fisher, max_kl, method.cg_steps, method.damping)
        if np.isfinite(gradient).all() and np.isfinite(step).all():
            pupil = moved(fraction := line_search(is_acceptable, method.backtracks))
        else:
            fraction, pupil = (
                0.0,
                pupil._replace(policy=policy._replace(skipped=policy.skipped + 1)),
            )
        return pupil, {"max_kl": max_kl, "step_fraction": fraction}

    def with_fitted_baseline(self, pupil: Pupil) -> Pupil:
        baseline, method = pupil.baseline, self._course.method
        if self._form.is_linear:
            weights = linear_baseline.fitted(self.rows.observation, self.rows.value_target)
            if np.isfinite(weights).all():
                return pupil._replace(baseline=baseline._replace(weights=weights))
            return pupil._replace(baseline=baseline._replace(skipped=baseline.skipped + 1))
        if isinstance(method, PpoRunSettings):  # its loss has trained the baseline too
            return pupil
        given = (self._at_rate(method.value_learning_rate * self._factor), pupil.policy.weights)
        return pupil._replace(baseline=self._in_minibatches("baseline_step", baseline, given))

    def _in_minibatches(self, name: str, state: Any, constants: Any) -> Any:
        """Shuffled passes. A few sequences are used twice, if that is needed to fill the last."""
        program, (sequences, length, _) = self._program(name, state, constants), self._table.shape
        size = min(self._course.update.minibatch // length, sequences)
        for _ in range(self._course.on_policy.passes):
            order = np.resize(self._rng.permutation(sequences), (-(-sequences // size), size))
            for minibatch in self._table[order]:
                program.advance(minibatch)
        return program.now()

    def _once(self, name: str, state: Any, constants: Any) -> Any:
        """On the whole batch."""
        (program := self._program(name, state, constants)).advance(self._table)
        return program.now()

    def _program(self, name: str, state: Any, constants: Any) -> Any:
        if devices := self._course.on_policy.devices:
            from epg.learning.devices import OnDevices

            return OnDevices(Part(self._form, name), state, constants, devices)
        return Iterated(Part(self._form, name), state, constants, apart=False)

    def _at_rate(self, rate: float) -> Knobs:
        return self._knobs._replace(learning_rate=np.float32(rate))


def _loss_settings(course: Course, kl_weight: float, progress: float) -> PpoSettings:
    """VPG's and TRPO's loss is PPO's, with the plain surrogate and no term for value or KL."""
    method = course.method
    if not isinstance(method, PpoRunSettings):
        shared = {key: getattr(method, key) for key in ("entropy_weight", "gamma", "gae_lambda")}
        return PpoSettings(kl_weight=0.0, value_weight=0.0, **shared)
    own = PpoSettings(*astuple(method)[: len(fields(PpoSettings))])
    clip = method.clip * linear(1.0, method.final_clip_factor, course.update.decay_span, progress)
    value_weight = 0.0 if course.form.is_linear else own.value_weight
    return replace(own, clip=clip, kl_weight=kl_weight, value_weight=value_weight)
