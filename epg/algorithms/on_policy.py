"""The on-policy driver, for VPG, PPO and TRPO: an epoch is one batch, and one update on it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from epg.algorithms.collecting import Collector
from epg.algorithms.driver import Driver, Evaluation, Export, Metrics
from epg.algorithms.footing import Footing, stop_unless_finite
from epg.algorithms.timers import LEARNING, Timers, timed
from epg.core.errors import UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.segment import Segment
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.learning import linear_baseline
from epg.learning.descent import Descent, UpdateSettings
from epg.learning.on_policy_recipe import (
    Course,
    Form,
    Lesson,
    Method,
    OnPolicySettings,
    PpoRunSettings,
    Pupil,
)
from epg.losses.credit_recipe import CreditSettings
from epg.parallel.executor import Executor, Pending
from epg.sampling.episode import Policy, PolicySettings
from epg.sampling.stream import Conduct, Harvest, SamplingSettings, bookmarks_in
from epg.strategies.protocol import State

SECTIONS = (PolicySettings, SamplingSettings, UpdateSettings, OnPolicySettings)
KEYS_OF = {"clip": ("clip", "final_clip_factor"), "kl": ("target_kl",)}  # PPO's objectives
DEVICES_SEAT = 0  # only one process may hold them
LOSS_THETA = "loss_theta"  # the state's entry for an evolved loss


@dataclass(frozen=True)
class OnPolicy:
    footing: Footing
    collector: Collector
    course: Course

    def init(self) -> State:
        footing, (form, method, own, _) = self.footing, self.course
        if own.devices:  # not sooner: the host that submits a job need not have them
            check = footing.executor.start_at(DEVICES_SEAT, _refuse_missing, own.devices)
            footing.executor.wait_for_any([check])
            check.results()
        rng = np.random.default_rng(job_seed(footing.seed, Purpose.INITIAL_THETA))
        log_std = np.full(form.shapes.continuous, np.log(own.initial_std), np.float32)
        if own.initial_std == OnPolicySettings.initial_std:
            log_std = footing.inherited("log_std", log_std)
        policy = np.concatenate([footing.initial_theta(rng), log_std])
        if form.is_linear:
            baseline = np.zeros(linear_baseline.size(form.shapes.observations), np.float32)
        else:
            baseline = form.net.critic().initial_weights(rng)
        kl_weight = method.kl_weight if isinstance(method, PpoRunSettings) else 0.0
        pupil = Pupil(
            Descent.starting_from(policy),
            Descent.starting_from(footing.inherited("baseline_weights", baseline)),
            kl_weight or float(form.objective == "kl"),
        )
        return footing.init() | _arrays_of(pupil) | {LOSS_THETA: np.zeros(0, np.float32)}

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """The update sees observations as the policy saw them, before the normaliser moves on."""
        footing, timers = self.footing, Timers(self.footing.executor)
        conduct = self._conduct(state)
        with timers.phase():
            batch, taken = self.collector.collect(conduct, bookmarks_in(state), epoch, timers)
            state = footing.after(state, taken)
        with timers.phase():
            segment = _end_to_end(batch, conduct.policy, footing.reward_scale(state))
            memory = np.concatenate([harvest.memory for harvest in batch])
            memory = memory if conduct.chunk else np.zeros((len(segment.reward), 0), np.float32)
            seed = job_seed(footing.seed, Purpose.UPDATE, epoch)
            lesson = Lesson(segment, memory, state[LOSS_THETA], progress, seed)
            pupil, learning = self._learned(state, lesson, timers)
        stop_unless_finite(pupil.policy.weights, pupil.baseline.weights)
        state, steps, metrics = footing.summed_up(state | _arrays_of(pupil), taken)
        return state, steps, metrics | learning | timers.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.footing.evaluate(state, tasks)

    def export(self, state: State) -> Export:
        baseline = state["baseline.weights"]
        return self.footing.export(state, log_std=self._log_std(state), baseline_weights=baseline)

    def _conduct(self, state: State) -> Conduct:
        footing, policy = self.footing, self.footing.policy(state)
        chunk = footing.sampling.chunk_steps if policy.settings.memory else 0
        theta, std = footing.theta(state), np.exp(self._log_std(state))
        return Conduct(policy, theta, std, footing.seed, self.course.method.gamma, chunk=chunk)

    def _learned(self, state: State, lesson: Lesson, timers: Timers) -> tuple[Pupil, Metrics]:
        course = self.course
        if size := len(lesson.loss_theta):
            course = course._replace(form=replace(course.form, credit=CreditSettings.fitting(size)))
        descents = (Descent.stored_in(state, name) for name in ("policy", "baseline"))
        job = partial(_learn, course, Pupil._make([*descents, float(state["kl_weight"])]))
        seat = DEVICES_SEAT if course.on_policy.devices else self.collector.free_seat()
        pupil, metrics = timers.result(
            self.footing.executor.start_at(seat, job, lesson), seat, LEARNING
        )
        return pupil, metrics

    def _log_std(self, state: State) -> np.ndarray:
        return state["policy.weights"][self.course.form.net.size :]


def build(
    section: type[Method],
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: Shapes,
    start: Export | None,
) -> Driver:
    """`section` is the algorithm's own. `start` is a saved policy to begin from."""
    footing = Footing.of(settings, seed, executor, shapes, start)
    own, method, objective = settings[OnPolicySettings], settings[section], "plain"
    if isinstance(method, PpoRunSettings):
        objective = method.objective
        method.refuse_unchosen("objective", KEYS_OF)
        method.refuse_changes(["objective"] if method.loss else [], "on an evolved loss")
    elif own.baseline == "linear":
        method.refuse_changes(["value_learning_rate"], "on a linear baseline")
        own.refuse_changes(["passes"], f"on {method.NAME} with a linear baseline")
    if not shapes.continuous:
        own.refuse_changes(["initial_std"], "on discrete actions")
    _refuse_unfit_sizes(footing, settings[UpdateSettings].minibatch, own.devices)
    form = Form(shapes, footing.first_policy.net, own.baseline == "linear", objective)
    seats = range(sum(executor.workers))
    collector = Collector(executor, footing.sampling, seats, keeps_stale_steps=False)
    return OnPolicy(footing, collector, Course(form, method, own, settings[UpdateSettings]))


def _refuse_unfit_sizes(footing: Footing, minibatch: int, devices: int) -> None:
    batch, has_memory = footing.sampling.batch, footing.first_policy.settings.memory
    if batch < 2:
        raise UsageError("advantages are compared within a batch, so raise sampling.steps above 1.")
    units = {"sampling.chunk": footing.sampling.chunk_steps if has_memory else 0}
    units = {name: n for name, n in (units | {"on_policy.devices": devices}).items() if n}
    unit = int(np.prod(list(units.values())))
    sizes = {"update.minibatch": minibatch, "sampling.streams times sampling.steps": batch}
    for name, size in sizes.items():
        if size % unit:
            raise UsageError(
                f"{name} ({size}) must be a multiple of {' times '.join(units)} ({unit})."
            )


def _end_to_end(batch: list[Harvest], policy: Policy, reward_scale: float) -> Segment:
    """Normalised. Where the next row does not follow on, it is as if a time limit had come."""
    segment = Segment(*map(np.concatenate, zip(*(h.segment for h in batch), strict=True)))
    is_last = np.zeros((len(batch), len(batch[0].segment.ended)), bool)
    is_last[:, -1] = [*(a.stream != b.stream or not b.goes_on for a, b in pairwise(batch)), True]
    return segment._replace(
        observation=policy.seen(segment.observation),
        next_observation=policy.seen(segment.next_observation),
        reward=segment.reward / reward_scale,
        ended=segment.ended | is_last.ravel(),
    )


def _arrays_of(pupil: Pupil) -> State:
    descents = pupil.policy.arrays("policy") | pupil.baseline.arrays("baseline")
    return descents | {"kl_weight": np.array(pupil.kl_weight)}


@timed
def _learn(course: Course, pupil: Pupil, lesson: Lesson) -> Any:
    from epg.learning.on_policy_update import learned  # only workers load LLVM

    return learned(course, pupil, lesson)


def _refuse_missing(devices: int) -> None:
    from epg.learning.devices import refuse_missing

    refuse_missing(devices)
