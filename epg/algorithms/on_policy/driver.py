"""The on-policy driver, for VPG, PPO and TRPO: an epoch is one batch, and one update on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from epg.algorithms.common.collector import LEARNING, Collected, Collector, Timers, timed
from epg.algorithms.common.learner import LearnerBase, Round, end_epoch, stop_unless_finite
from epg.algorithms.common.policies import policy_net
from epg.algorithms.on_policy.spec import (
    Batch,
    Method,
    ModelSpec,
    OnPolicySettings,
    PpoRunSettings,
    TrainState,
    UpdateConfig,
)
from epg.algorithms.protocol import LOSS_THETA, Evaluation, Export, Metrics, Sizes, StepBytes
from epg.core.adam import AdamState
from epg.core.errors import UsageError
from epg.core.memory import DOUBLE
from epg.core.seeds import Purpose, job_seed
from epg.core.segment import Segment
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.parallel.executor import Executor, Pending
from epg.rl import linear_baseline
from epg.rl.settings import UpdateSettings
from epg.rollout.failures import with_penalties
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.stream import BehaviourPolicy, Rollout, SamplingSettings, cursors_in
from epg.strategies.protocol import State

SECTIONS = (PolicySettings, SamplingSettings, UpdateSettings, OnPolicySettings)
KEYS_OF = {"clip": ("clip", "final_clip_factor"), "kl": ("target_kl",)}  # PPO's objectives
DEVICES_WORKER = 0  # only one process may hold them


@dataclass(frozen=True)
class OnPolicy:
    base: LearnerBase
    collector: Collector
    config: UpdateConfig
    agents: int  # that act by this policy
    rounds: int = 1

    def init(self) -> State:
        base, (model, method, config, _) = self.base, self.config
        if config.devices:  # not sooner: the host that submits a job need not have them
            check = base.executor.start_at(DEVICES_WORKER, _refuse_missing, config.devices)
            base.executor.wait_for_any([check])
            check.results()
        rng = np.random.default_rng(job_seed(base.seed, Purpose.INITIAL_THETA))
        log_std = np.full(model.shapes.continuous, np.log(config.initial_std), np.float32)
        if config.initial_std == OnPolicySettings.initial_std:
            log_std = base.inherited("log_std", log_std)
        policy = np.concatenate([base.initial_theta(rng), log_std])
        if model.is_linear:
            baseline = np.zeros(linear_baseline.size(model.shapes.observations), np.float32)
        else:
            baseline = model.net.critic().initial_weights(rng)
        kl_weight = method.kl_weight if isinstance(method, PpoRunSettings) else 0.0
        train_state = TrainState(
            AdamState.starting_from(policy),
            AdamState.starting_from(base.inherited("baseline_weights", baseline)),
            kl_weight or float(model.objective == "kl"),
        )
        return base.init() | _arrays_of(train_state) | {LOSS_THETA: np.zeros(0, np.float32)}

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        timers, behaviour = Timers(self.base.executor), self._behaviour(state)
        with timers.phase():
            collected = self.collector.collect(behaviour, cursors_in(state), epoch, timers)
        with timers.phase():
            begun = self.begin_round(state, epoch, progress, timers, self.collector.free_worker())
            state, learning = begun.learn(collected)()
        state, steps, metrics = end_epoch(state, collected.taken)
        return state, steps, metrics | learning | timers.metrics

    def begin_round(
        self, state: State, number: int, progress: float, timers: Timers, worker_id: int
    ) -> Round:
        """The update sees observations as the policy saw them, before the normaliser moves on."""
        base, behaviour = self.base, self._behaviour(state)

        def learn(collected: Collected) -> Pending[tuple[State, Metrics]]:
            moved, rollouts = base.after(state, collected.taken), collected.batch
            if sum(len(rollout.segment.reward) for rollout in rollouts) < 2:  # its agents were away
                return lambda: (moved, {})
            segment = _end_to_end(rollouts, behaviour.policy, *base.reward_shift_and_scale(moved))
            seed = job_seed(base.seed, Purpose.UPDATE, number)
            batch = Batch(*self._in_sequences(segment, rollouts), moved[LOSS_THETA], progress, seed)
            return self._start_update(moved, batch, timers, worker_id)

        return Round(behaviour, learn)

    def summarise(self, state: State, rounds: Sequence[Metrics], progress: float) -> Metrics:
        return rounds[0]

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.base.evaluate(state, tasks)

    def export(self, state: State) -> Export:
        baseline = state["baseline.weights"]
        return self.base.export(state, log_std=self._log_std(state), baseline_weights=baseline)

    def _behaviour(self, state: State) -> BehaviourPolicy:
        base, policy = self.base, self.base.policy(state)
        is_whole = not base.sampling.chunk
        chunk = base.sampling.chunk_steps if policy.settings.memory and not is_whole else 0
        theta, std = base.theta(state), np.exp(self._log_std(state))
        gamma = self.config.method.gamma
        return BehaviourPolicy(
            policy, theta, std, base.seed, gamma, chunk=chunk, whole_episodes=is_whole
        )

    def _in_sequences(
        self, segment: Segment, rollouts: list[Rollout]
    ) -> tuple[Segment, np.ndarray]:
        """The rows of an update, and the memory before each sequence of them."""
        sampling, width = self.base.sampling, self.config.model.net.memory
        if not sampling.chunk:
            segment, sequences = packed(segment, self.config.on_policy.devices or 1)
            return segment, np.zeros((sequences, width), np.float32)
        segment = _filled(segment, sampling.batch * self.agents)
        if not width:
            return segment, np.zeros((len(segment.reward), 0), np.float32)
        return segment, np.concatenate([rollout.memory for rollout in rollouts])

    def _start_update(
        self, state: State, batch: Batch, timers: Timers, worker_id: int
    ) -> Pending[tuple[State, Metrics]]:
        config = self.config
        if size := len(batch.loss_theta):
            config = config._replace(
                model=replace(config.model, credit=CreditSettings.fitting(size))
            )
        optimisers = (AdamState.stored_in(state, name) for name in ("policy", "baseline"))
        job = partial(
            _update_in_worker, config, TrainState._make([*optimisers, float(state["kl_weight"])])
        )
        worker_id = DEVICES_WORKER if config.on_policy.devices else worker_id
        started = self.base.executor.start_at(worker_id, job, batch)

        def result() -> tuple[State, Metrics]:
            train_state, metrics = timers.result(started, worker_id, LEARNING)
            stop_unless_finite(train_state.policy.weights, train_state.baseline.weights)
            return state | _arrays_of(train_state), metrics

        return result

    def _log_std(self, state: State) -> np.ndarray:
        return state["policy.weights"][self.config.model.net.size :]


def build_learner(
    section: type[Method],
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: Shapes,
    start: Export | None,
    agents: int = 1,
) -> OnPolicy:
    """`section` is the algorithm's own. `start` is a saved policy to begin from."""
    base = LearnerBase.of(settings, seed, executor, shapes, start)
    config, method, objective = settings[OnPolicySettings], settings[section], "plain"
    if isinstance(method, PpoRunSettings):
        objective = method.objective
        method.refuse_unchosen("objective", KEYS_OF)
        method.refuse_changes(["objective"] if method.loss else [], "on an evolved loss")
    elif config.baseline == "linear":
        method.refuse_changes(["value_learning_rate"], "on a linear baseline")
        config.refuse_changes(["passes"], f"on {method.NAME} with a linear baseline")
    if not shapes.continuous:
        config.refuse_changes(["initial_std"], "on discrete actions")
    _refuse_unfit_sizes(base, settings[UpdateSettings].minibatch, config.devices)
    model = ModelSpec(shapes, base.first_policy.net, config.baseline == "linear", objective)
    worker_ids = range(sum(executor.workers))
    collector = Collector(executor, base.sampling, worker_ids, keeps_stale_steps=False)
    update = UpdateConfig(model, method, config, settings[UpdateSettings])
    return OnPolicy(base, collector, update, agents)


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    net, batch = policy_net(settings, shapes), settings[SamplingSettings].batch
    step, minibatch = StepBytes.of(net, shapes), min(settings[UpdateSettings].minibatch, batch)
    features = 2 * shapes.observations * (settings[OnPolicySettings].baseline == "linear")
    needs = [
        ("sampling.streams times sampling.steps times policy.hidden", batch * step.forward),
        ("on_policy.baseline for these observations", DOUBLE * features * batch),
        ("update.minibatch times policy.hidden", minibatch * step.backward),
    ]
    return Sizes(net, "policy.hidden", net.size, needs)


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return settings[SamplingSettings].streams, "streams"


def _refuse_unfit_sizes(base: LearnerBase, minibatch: int, devices: int) -> None:
    batch, has_memory = base.sampling.batch, base.first_policy.settings.memory
    if batch < 2:
        raise UsageError(
            "advantages are compared within a batch, so raise sampling.steps above 1.",
            "sampling.steps",
        )
    if not base.sampling.chunk:  # the sequences are fitted to each batch
        return
    units = {"sampling.chunk": base.sampling.chunk_steps if has_memory else 0}
    units = {name: n for name, n in (units | {"on_policy.devices": devices}).items() if n}
    unit = int(np.prod(list(units.values())))
    counts = {"update.minibatch": minibatch, "sampling.streams times sampling.steps": batch}
    for name, size in counts.items():
        if size % unit:
            raise UsageError(
                f"{name} ({size}) must be a multiple of {' times '.join(units)} ({unit}).",
                *name.split(" times "),
                *units,
            )


def _end_to_end(
    batch: list[Rollout], policy: Policy, reward_shift: float, reward_scale: float
) -> Segment:
    """Normalised. Where the next row does not follow on, it is as if a time limit had come."""
    segment = Segment(*map(np.concatenate, zip(*(h.segment for h in batch), strict=True)))
    is_last, ends = np.zeros_like(segment.ended), np.cumsum([len(h.segment.ended) for h in batch])
    breaks = [*(a.stream != b.stream or not b.goes_on for a, b in pairwise(batch)), True]
    is_last[ends[breaks] - 1] = True
    return segment._replace(
        observation=policy.seen(segment.observation),
        next_observation=policy.seen(segment.next_observation),
        reward=with_penalties((segment.reward - reward_shift) / reward_scale),
        ended=segment.ended | is_last,
    )


def _filled(segment: Segment, steps: int) -> Segment:
    """An update is compiled for one size. Where agents were away, earlier rows fill the gap."""
    if len(segment.ended) == steps:
        return segment
    filled = Segment(*(np.resize(column, (steps, *column.shape[1:])) for column in segment))
    filled.ended[-1] = True
    return filled


def _arrays_of(train_state: TrainState) -> State:
    optimisers = train_state.policy.arrays("policy") | train_state.baseline.arrays("baseline")
    return optimisers | {"kl_weight": np.array(train_state.kl_weight)}


@timed
def _update_in_worker(config: UpdateConfig, train_state: TrainState, batch: Batch) -> Any:
    from epg.algorithms.on_policy.update import run_update  # only workers load LLVM

    return run_update(config, train_state, batch)


def _refuse_missing(devices: int) -> None:
    from epg.algorithms.on_policy.devices import refuse_missing

    refuse_missing(devices)


def packed(segment: Segment, multiple: int = 1) -> tuple[Segment, int]:
    """Return the rows of a `multiple` of sequences, end to end, and how many those are.

    `segment` has whole episodes. Each lies within one sequence, and every sequence starts with one.
    An update is compiled for each shape, so episodes of several lengths get a round one. What room
    they leave is filled with the first steps of episodes in turn, as if a time limit had come.
    """
    ends = np.flatnonzero(segment.ended) + 1
    episodes = np.split(np.arange(ends[-1]), ends[:-1])
    lengths = np.diff(ends, prepend=0)
    are_equal = lengths.min() == lengths.max()
    length = int(lengths[0]) if are_equal else _rounded_up(int(lengths.max()), digits=1)
    sequences = _first_fit(episodes, length)
    count = len(sequences) if are_equal else _rounded_up(len(sequences), digits=3)
    sequences += [[] for _ in range(count + -count % multiple - len(sequences))]
    turn = 0
    for sequence in sequences:
        while room := length - sum(map(len, sequence)):
            sequence.append(episodes[turn % len(episodes)][:room])
            turn += 1
    rows = np.concatenate([episode for sequence in sequences for episode in sequence])
    filled = Segment(*(column[rows] for column in segment))
    filled.ended[length - 1 :: length] = True
    return filled, len(sequences)


def _first_fit(episodes: list[np.ndarray], length: int) -> list[list[np.ndarray]]:
    """From the longest to the shortest, each goes into the first sequence with room."""
    sequences: list[list[np.ndarray]] = [[] for _ in episodes]
    room = np.full(len(episodes), length)
    for episode in sorted(episodes, key=len, reverse=True):
        first = (room >= len(episode)).argmax()
        sequences[first].append(episode)
        room[first] -= len(episode)
    return [each for each in sequences if each]


def _rounded_up(number: int, digits: int) -> int:
    """To so many significant binary digits."""
    unit = 1 << max(number.bit_length() - digits, 0)
    return number + -number % unit
