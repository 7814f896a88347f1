"""RL² (Duan et al. 2016): PPO trains a policy with a memory on trials of several episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from epg.algorithms.common.policies import needs_a_survey, with_survey
from epg.algorithms.on_policy import driver as on_policy
from epg.algorithms.on_policy.spec import PpoRunSettings
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics, Sizes
from epg.core.errors import UsageError
from epg.core.info_metrics import periodic_test_columns
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Section, Settings, setting
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor, Pending
from epg.rl.network import Actor
from epg.rollout.policy import Episode, Policy, PolicySettings
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

FIRST_REWARD = "first_reward"  # in the state, and in a theta's arrays


@dataclass(frozen=True)
class Rl2Settings(Section):
    NAME: ClassVar[str] = "rl2"

    episodes: int = setting(2, least=1, most=1000)
    """Episodes in a trial."""
    test_episodes: int = setting(0, least=0, most=100)
    """Episodes that test mode shows, if that is more."""


SECTIONS = (*on_policy.SECTIONS, PpoRunSettings, Rl2Settings)
parallel_jobs = on_policy.parallel_jobs


def as_seen(settings: Settings, shapes: Shapes) -> tuple[Settings, Shapes]:
    """To the policy, a trial is one episode, and the feedback is part of an observation."""
    task = replace(settings[TaskSettings], trial=settings[Rl2Settings].episodes)
    return settings.replacing(task), shapes.with_feedback()


def with_first_reward(task: TaskSettings, arrays: Mapping[str, np.ndarray]) -> TaskSettings:
    """A trial's first observation has no last reward, so one of random play stands in for it.

    A 0 there, as policies without this array have, would let an offset swamp the rewards' spread.
    """
    return replace(task, first_reward=float(arrays.get(FIRST_REWARD, 0.0)))


@dataclass(frozen=True)
class Rl2:
    """It is PPO on trials. Its periodic test scores a trial's last episode."""

    ppo: on_policy.OnPolicy

    def init(self) -> State:
        base = self.ppo.base
        inherited = {FIRST_REWARD: base.inherited(FIRST_REWARD, np.zeros(()))} if base.start else {}
        return self.ppo.init() | inherited

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """To PPO a trial is one episode, but the metrics are of the real ones."""
        base, first = self.ppo.base, self.ppo.base.first_policy
        if needs_a_survey(first) and not base.policy(state).moments.rows:
            seed = job_seed(base.seed, Purpose.SURVEY, epoch)  # that of the survey's first step
            (reward,) = base.executor.map(partial(_any_reward, first), [seed])
            state = state | {FIRST_REWARD: np.array(reward)}
        policy = replace(first, task=with_first_reward(first.task, state))
        ppo = replace(self.ppo, base=replace(base, first_policy=policy))
        driver = with_survey(ppo, base.executor, policy, base.seed)
        state, steps, metrics = driver.step(state, epoch, progress)
        count, trials = policy.task.trial, metrics["episodes"]
        means = ("return_mean", "return_min", "return_max", "episode_length")
        metrics |= {key: metrics[key] / count for key in means}
        return state, steps, metrics | {"episodes": trials * count, "trials": trials}

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        base, (theta, _, arrays) = self.ppo.base, self.export(state)
        actor = base.policy(state).actor(theta)._replace(std=np.exp(arrays["log_std"]))
        seeds = periodic_test_seeds(base.seed, tasks)
        task = with_first_reward(base.first_policy.task, state)
        pending = start_trials(base.executor, task, actor, seeds)

        def evaluation() -> Evaluation:
            trials = pending()
            columns = periodic_test_columns([each.metrics for each in trials])
            scores, steps = np.array([t.score for t in trials]), sum(t.steps for t in trials)
            return Evaluation(scores, steps, np.zeros(0), columns)

        return evaluation

    def export(self, state: State) -> Export:
        export, reward = self.ppo.export(state), state.get(FIRST_REWARD, np.zeros(()))
        return export._replace(arrays={**export.arrays, FIRST_REWARD: reward})


def start_trials(
    executor: Executor,
    task: TaskSettings,
    actor: Actor,
    seeds: Sequence[int],
    adapting: int | None = None,
) -> Pending[list[Episode]]:
    """Each has the score and the metrics of its last episode, and the steps of all."""
    return executor.start(partial(_play_trial, task, actor, adapting), list(enumerate(seeds)))


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is a saved policy to begin from."""
    if not settings[PolicySettings].memory:
        raise UsageError(
            "rl2 adapts through its memory, so policy.memory cannot be 0.", "policy.memory"
        )
    settings, shapes = as_seen(settings, shapes)
    return Rl2(on_policy.build_learner(PpoRunSettings, settings, seed, executor, shapes, start))


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    return on_policy.sizes(*as_seen(settings, shapes))


def _any_reward(policy: Policy, seed: int) -> float:
    from epg.algorithms.rl2.trial import any_reward

    return any_reward(policy, seed)


def _play_trial(
    task: TaskSettings, actor: Actor, adapting: int | None, job: tuple[int, int]
) -> Episode:
    from epg.algorithms.rl2.trial import play_trial  # only workers load numba and MuJoCo

    task_index, seed = job
    return play_trial(task, actor, seed, task_index, adapting)
