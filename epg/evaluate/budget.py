"""How many episodes of a task a test gives a method: as `--episodes` says, or as a suite does."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from epg.algorithms.epg.ppo_baseline import spec_of_about
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.maml.spec import AdaptSettings
from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Settings, Table, flat_settings
from epg.parallel.executor import Executor
from epg.rl.moments import Moments
from epg.rollout.policy import Policy, PolicySettings
from epg.tasks.facts import TEST
from epg.tasks.registry import protocol_of
from epg.tasks.settings import TaskSettings

MEASURED_TASKS = 8
# These say how long a test is, and how it is scored.
LENGTH_KEYS = {
    *("lifetime.updates", "lifetime.final_episodes"),
    *("adapt.test_steps", "adapt.test_episodes", "rl2.episodes", "rl2.test_episodes"),
}
PROTOCOL_KEYS = LENGTH_KEYS | {"adapt.steps", "adapt.batch"}


class Budget(NamedTuple):
    episodes: int  # in which a method may adapt
    scored: int  # that follow, and teach it nothing. With none, each of the others counts.
    length: int  # of the longest episode

    @property
    def is_by_episode(self) -> bool:
        return not self.scored

    def lifetime(self, settings: LifetimeSettings) -> LifetimeSettings:
        """By episode, it has room for every step. Otherwise it has the whole updates that fit."""
        steps = self.episodes * self.length
        if self.is_by_episode:
            return replace(settings, updates=-(-steps // settings.steps), episodes=self.episodes)
        if steps < settings.steps:
            raise UsageError(
                f"the protocol gives {steps:,} steps to adapt, and an update takes "
                f"{settings.steps:,}. Lower lifetime.steps, or give --updates."
            )
        return replace(settings, updates=steps // settings.steps, final_episodes=self.scored)

    def baseline(self, task: TaskSettings) -> LifetimeSpec:
        spec = spec_of_about(1, task)
        return replace(spec, lifetime=self.lifetime(spec.lifetime))

    def describe(self) -> str:
        episodes = f"{self.episodes} episode{'s' * (self.episodes > 1)}"
        if self.is_by_episode:
            return f"{episodes} of at most {self.length:,} steps"
        return f"{episodes} to adapt and {self.scored} to score"


def budget_for(
    executor: Executor, task: TaskSettings, episodes: int, options: Table
) -> Budget | None:
    """None leaves the test's length to the theta's settings, and to the `options`."""
    asked, protocol = flat_settings(options).keys(), protocol_of(task.env)
    if episodes:
        for key in sorted(asked & LENGTH_KEYS):
            raise UsageError(f"{key} has no effect with --episodes. Leave one of them out.")
        length = protocol.length if protocol else executor.map(_longest_episode, [task])[0]
        return Budget(episodes, 0, length)
    if protocol and not asked & PROTOCOL_KEYS:
        return Budget(protocol.episodes, protocol.scored, protocol.length)
    return None


def with_budget(settings: Settings, budget: Budget | None) -> Settings:
    """In place of the lengths that the theta was trained with."""
    if budget and (lifetime := settings.get(LifetimeSettings)):
        return settings.replacing(budget.lifetime(lifetime))
    if budget and budget.scored and (adapt := settings.get(AdaptSettings)):
        batch, scored = budget.episodes * budget.length, budget.scored
        return settings.replacing(
            replace(adapt, steps=1, batch=batch, test_steps=1, test_episodes=scored)
        )
    return settings


def in_equal_shares(task: TaskSettings, count: int) -> int:
    """The least number of tasks from `count` on, in which a suite's kinds come equally often."""
    if not (protocol := protocol_of(task.env)):
        return count
    kinds = protocol.test_kinds if task.split == TEST else protocol.training_kinds
    return -(-count // kinds) * kinds


def _longest_episode(task: TaskSettings) -> int:
    """Where a limit lies in the environment's own code, episodes of random actions show it."""
    from epg.tasks.environments import compiled_family, declared_episode_limit

    if compiled_family(task):
        return declared_episode_limit(task)
    played = [each for index in range(MEASURED_TASKS) for each in _random_episode(task, index)]
    lengths, declared = {steps for steps, _ in played}, declared_episode_limit(task)
    cut_off = [steps for steps, terminated in played if not terminated]
    if len(lengths) == 1 and (cut_off or not declared):
        return max(lengths)
    return declared or (max(lengths) if cut_off else task.episode_limit)


def _random_episode(task: TaskSettings, index: int) -> Sequence[tuple[int, bool]]:
    """Its steps, and whether it terminated. Nothing, if it failed."""
    from epg.rollout.sampler import Sampler, open_task

    seed = job_seed(0, Purpose.TUNING, index=index)
    with closing(open_task(task, seed, index)[1]) as loop, suppress(NonFiniteError):
        policy = Policy(
            task, PolicySettings(), loop.shapes, Moments.empty(loop.shapes.observations)
        )
        sampler = Sampler(loop)
        *_, last = sampler.episode(sampler.begin_scoring(policy.noise_actor(), seed))
        return [(sampler.steps, bool(last.terminated[-1]))]
    return []
