"""What the `meta-critic` loss adds to an epoch: gradient steps, evolution and selection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.epg.meta_critic import replay
from epg.algorithms.epg.meta_critic.jobs import (
    Episodes,
    Generation,
    Played,
    Trained,
    Training,
    TrainingTasks,
)
from epg.algorithms.epg.meta_critic.replay import Chunks
from epg.algorithms.epg.search import Begun, CandidateLayout, Search, Stepped
from epg.algorithms.protocol import Metrics
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import linear
from epg.core.statistics import (
    failure_value,
    fill_failures,
    finite_mean,
    pessimistic_mean,
    selection_key,
)
from epg.learners.meta_critic.spec import CHUNK, PARAMETERS, MetaTheta, Workload
from epg.parallel.executor import Pending
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.noise import weighted_sum
from epg.strategies.protocol import State

ACTOR_ES = EsSettings(sigma=0.1, learning_rate=0.03, final_rate_factor=1, l2=0, momentum=0.5)
GROWTH, SHRINKING, STEP_SCALES = 1.25, 0.6, (0.1, 1.5)  # of its step size, after a gain or a loss
HORIZON_UNIT = 5.0  # of the horizon's noise and steps, in those of the actor's weights
HORIZONS, HORIZON_REACH = (-2.0, 4.0), 0.75  # an actor knows those near where it was trained
LAST_RATE_FACTOR = 0.1
KEPT_PAIRS = 16  # of a generation, one of whose episodes may go into the replay
ENOUGH_WINS = 0.75

# In a state
FIXED = "family"  # all of theta that lifetimes do not search
TRAINER, ACTOR = "trainer", "actor."  # begin the keys of the trainer's state, and of `ACTOR_ES`'s
STEP_SCALE = "actor_step_scale"
TRAINED_HORIZON, NEXT_HORIZON = "trained_horizon", "next_horizon"  # of theta's actor; of trainers
UNTAUGHT_TASKS, UNTAUGHT_RETURNS = "untaught_tasks", "untaught_returns"


@dataclass
class Tally:
    """What an epoch has played beside the lifetimes that evolve the loss."""

    steps: int = 0
    chunks: Chunks = field(default_factory=Chunks)  # for the replay
    metrics: Metrics = field(default_factory=dict)

    def scores_of(self, played: Sequence[Played]) -> np.ndarray:
        self.steps += sum(each.steps for each in played)
        self.chunks += [chunk for each in played for chunk in each.chunks]
        return np.array([each.score for each in played])


class MetaTraining(Search):
    """Lifetimes search only the end of theta. The rest is the family's networks."""

    def init(self) -> State:
        family = self._unpacked(self.first_theta).family
        trained = {TRAINED_HORIZON: family.horizon.copy()} if family.known.any() else {}
        return self._starting_at(self.first_theta) | trained

    def candidate_layout(self, state: State) -> CandidateLayout:
        return CandidateLayout(state[FIXED])

    def begin(self, state: State, epoch: int, progress: float) -> Begun:
        # Trainers take gradient steps, each on a worker of its own. The others run the lifetimes.
        trainers = self._start_trainers(state, epoch, progress)
        finish = partial(self._finish, state, trainers, epoch)
        return Begun(state, self.candidate_layout(state), self.families, finish)

    def _finish(self, old: State, trainers: Pending[list[Any]], epoch: int, told: State) -> Stepped:
        tally, evolves = Tally(), self.tasks.settings.evolve
        state = old | told | ({} if evolves else self._starting_at(self._theta(old)))
        # While the trainers go on, episodes evolve the actor.
        if evolves and self.tasks.settings.generations and TRAINED_HORIZON in state:
            state = self._evolve_actor(state, epoch, tally)
        if not epoch or self._unpacked(self._theta(state)).record.wins < ENOUGH_WINS:
            state = self._live_untaught(state, epoch, tally)

        # Returns choose the trainer that goes on, and whether its networks replace theta's.
        if trained := [each for each in trainers() if each]:
            state = self._count_wins(self._select(state, trained, epoch, tally), tally)
        return state, tally.steps, tally.metrics

    @property
    def tasks(self) -> TrainingTasks:
        return TrainingTasks(self.spec, self.shapes, self.evolution.seed)

    @property
    def work(self) -> Workload:
        steps = self.spec.lifetime.updates * self.spec.lifetime.steps
        return Workload(self.evolution.strategy.population, steps, self.tasks.settings.steps)

    def _start_trainers(self, state: State, epoch: int, progress: float) -> Pending[list[Any]]:
        executor, theta = self.executor, self._theta(state)
        horizon = state.get(NEXT_HORIZON, self._unpacked(theta).family.horizon)
        training = Training(
            self.tasks,
            np.append(theta, [horizon, linear(1.0, LAST_RATE_FACTOR, 1.0, progress)]),
            {key.removeprefix(TRAINER): x for key, x in state.items() if key.startswith(TRAINER)},
            list(replay.blocks_of(state).values()),
            self.work.trainer_steps,
        )
        batches = [
            executor.start_at(
                ~at % sum(executor.workers),  # the last, since rank 0 has work of its own
                training,
                job_seed(self.tasks.seed, Purpose.UPDATE, epoch, at),
            )
            for at in range(self.work.trainers)
        ]
        return lambda: [executor.results_of(batch)[0] for batch in batches]

    def _evolve_actor(self, state: State, epoch: int, tally: Tally) -> State:
        """ES on the actor's last layer and the horizon. It is kept if it gains in new episodes."""
        old, scale = self._theta(state), float(state.get(STEP_SCALE, 1))
        indices = self._unpacked(np.arange(len(old))).family
        places = np.concatenate([*indices.actor[-1], indices.horizon], axis=None)
        units = np.append(np.ones(len(places) - 1), HORIZON_UNIT).astype(np.float32)
        reach = np.clip(state[TRAINED_HORIZON] + np.array([-1, 1]) * HORIZON_REACH, *HORIZONS)
        sigma, rate = ACTOR_ES.sigma * scale**0.5, ACTOR_ES.learning_rate * scale
        es, seed = replace(ACTOR_ES, sigma=sigma, learning_rate=rate), self.tasks.seed
        strategy = AdamEs(es, self.work.episodes, job_seed(seed, Purpose.REHEARSAL))
        search = strategy.init(old[places] / units)
        search = {key: state.get(ACTOR + key, start) for key, start in search.items()}

        # Where ES has seldom gained, it gets less of the epoch.
        for _ in range(math.ceil(self.tasks.settings.generations * min(scale, 1) ** 0.5)):
            generation, count = int(search["generation"]), self.work.episodes
            episodes = self._episodes(old, Purpose.REHEARSAL, generation, count // 2)
            # The replay takes a part, since the trainer's own steps explore more widely.
            kept = KEPT_PAIRS * (CHUNK * len(tally.chunks) < self.work.trainer_steps // 2)
            play = Generation(episodes, old, places, units, strategy.perturbations, search, kept)
            played, draws = zip(*self.executor.map(play, range(count)), strict=True)
            noise = np.frombuffer(b"".join(draws), np.float32).reshape(-1, len(places))
            ascent = weighted_sum(strategy.weights(tally.scores_of(played)), noise)
            search, _ = strategy.ascend(search, ascent, count, 0.0)
            search["theta"][-1] = search["theta"][-1].clip(*reach / HORIZON_UNIT)
            if tally.steps > self.work.most_steps_of_episodes:
                break
        del tally.chunks[self.work.trainer_steps // 2 // CHUNK :]

        (new := old.copy())[places] = search.pop("theta") * units
        before, after = self._compare([old, new], 2 * epoch, tally)
        gained = selection_key(after) >= selection_key(before)
        return (
            self._with_family(state, new if gained else old)
            | {ACTOR + key: array for key, array in search.items()}
            | {STEP_SCALE: np.clip(scale * (GROWTH if gained else SHRINKING), *STEP_SCALES)}
            | {NEXT_HORIZON: (new if gained else old)[places[-1]]}
        )

    def _live_untaught(self, state: State, epoch: int, tally: Tally) -> State:
        """Lifetimes without the family's networks: a baseline, and steps for it to learn from."""
        count, theta = self.work.lifetimes, self._theta(state)
        known = self._unpacked(theta).family.known
        among = np.flatnonzero(known) if known.any() else np.arange(len(known))
        tasks, known[:] = among[(epoch * count + np.arange(count)) % len(among)], 0
        lived = self.executor.map(partial(self.tasks.live, theta), tasks.tolist())
        record = self._unpacked(theta := self._theta(state)).record
        record.untaught_reward[...] = _mean_reward(lived)
        baseline = {UNTAUGHT_TASKS: tasks, UNTAUGHT_RETURNS: tally.scores_of(lived)}
        return self._with_family(state, theta) | baseline

    def _select(self, state: State, trained: list[Trained], epoch: int, tally: Tally) -> State:
        """Theta keeps its networks only if they are clearly better, since they have seen less."""
        theta = self._theta(state)
        thetas = [np.append(each.family, theta[len(each.family) :]) for each in trained]
        own, *others = self._compare([theta, *thetas], 2 * epoch + 1, tally)
        best = max(range(len(others)), key=lambda at: selection_key(others[at]))
        if TRAINED_HORIZON not in state or not is_clearly_better(own, others[best]):
            horizon = self._unpacked(thetas[best]).family.horizon.copy()
            state = self._with_family(state, thetas[best]) | {TRAINED_HORIZON: horizon}
        tally.steps += sum(replay.steps_in(each.block) for each in trained)
        tally.metrics["evolved_actor_return"] = pessimistic_mean(own)
        tally.metrics["trained_actor_return"] = pessimistic_mean(others[best])

        blocks = [*([tally.chunks.pack()] if tally.chunks else []), trained[best].block]
        state = replay.with_blocks(state, blocks, epoch, self.tasks.settings.replay)
        return state | {TRAINER + path: array for path, array in trained[best].state.items()}

    def _count_wins(self, state: State, tally: Tally) -> State:
        """Of the actor, against the latest untaught lifetimes, in the tasks that it has met."""
        parts, tasks = self._unpacked(theta := self._theta(state)), state[UNTAUGHT_TASKS]
        played = self.executor.map(partial(self.tasks.play, theta), tasks.tolist())
        returns, parts.record.reward[...] = tally.scores_of(played), _mean_reward(played)
        met = parts.family.known[tasks] > 0
        parts.record.wins[...] = wins = share_of_wins(returns[met], state[UNTAUGHT_RETURNS][met])
        tally.metrics |= {"actor_wins": wins, "horizon": float(parts.family.horizon)}
        return self._with_family(state, theta)

    def _compare(self, thetas: list[np.ndarray], number: int, tally: Tally) -> list[np.ndarray]:
        """The returns of each theta's actor, in the same episodes."""
        episodes = self._episodes(thetas[-1], Purpose.EXPLORATION, number, self.work.episodes)
        jobs = range(episodes.count)
        started = [self.executor.start(partial(episodes.play, x), jobs) for x in thetas]
        return [tally.scores_of(pending()) for pending in started]

    def _episodes(self, theta: np.ndarray, purpose: Purpose, number: int, count: int) -> Episodes:
        known = np.flatnonzero(self._unpacked(theta).family.known)
        return Episodes(self.tasks, known, purpose, number, count)

    def _starting_at(self, theta: np.ndarray) -> State:
        searched = self.evolution.strategy.init(theta[-len(PARAMETERS) :])
        return self._with_family(searched, theta)

    def _with_family(self, state: State, theta: np.ndarray) -> State:
        return state | {FIXED: theta[: -len(PARAMETERS)]}

    def _theta(self, state: State) -> np.ndarray:
        return self.theta(state).astype(np.float32)

    def _unpacked(self, theta: np.ndarray) -> MetaTheta:
        return self.tasks.settings.unpack(theta, self.tasks.shapes)


def is_clearly_better(scores: np.ndarray, others: np.ndarray) -> bool:
    """It fails less often, or else leads by a standard error in the same episodes."""
    more_failures = np.isnan(scores).sum() - np.isnan(others).sum()
    gaps = (scores - others)[np.isfinite(scores - others)]
    if more_failures or not len(gaps):
        return bool(more_failures < 0)
    return bool(gaps.mean() > gaps.std() / len(gaps) ** 0.5)


def share_of_wins(scores: np.ndarray, others: np.ndarray) -> float:
    """Each task counts by the size of its gap. A failure counts as the worst score."""
    both = np.array([scores, others])
    ours, theirs = fill_failures(both, failure_value(both))
    gaps = np.nan_to_num(ours - theirs)
    return float(gaps.clip(0).sum() / (np.abs(gaps).sum() or 1))


def _mean_reward(played: Sequence[Played]) -> float:
    return float(np.nan_to_num(finite_mean([each.reward for each in played])))
