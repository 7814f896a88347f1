"""What the tests of all thetas share: the tasks, and the tuned baselines' lifetimes on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes
from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA, BaselineTuning
from epg.core.errors import FAILURE_CAUSES, EpgError
from epg.learners.source import Snapshot
from epg.parallel.executor import Executor
from epg.rl.network import Actor, JointActor
from epg.rollout.policy import Outcome
from epg.runs.tuning_cache import Origin, find_tuning
from epg.tasks.settings import TaskSettings

FILMED_TASKS, FILMED_EPISODES = 2, 3  # of what learns, and of a finished policy
COMPARED_EIGHTHS = (0, 1, 2, 4, 6)  # of a lifetime, beside its end
Episodes = Sequence[Sequence[Outcome]]  # for each task, its episodes in order


class Point(NamedTuple):
    """Of a curve of return against the environment steps that adapting took."""

    steps: float  # on average over the tasks
    scores: np.ndarray


class Baseline(NamedTuple):
    title: str
    tuning: BaselineTuning
    steps: int  # between its updates
    origin: Origin
    lifetimes: list[LifetimeResult]
    curve: list[Point]


class Clip(NamedTuple):
    """An episode that can be filmed."""

    caption: str
    seed: int
    task_index: int
    actor: Actor | JointActor | Snapshot
    task: TaskSettings | None = None  # if it is not the test's own, as in a trial


@dataclass(frozen=True)
class Tester:
    executor: Executor
    seed: int
    seeds: Sequence[int]  # of the tasks
    against: Sequence[str]  # the baselines' names
    compares: bool  # so lifetimes are scored on their way too
    keeps: int  # how many of the first tasks give their policies back
    has_controls: bool = True  # those that take lifetimes of their own
    pools: bool = False  # thetas are runs of one experiment, so one may fail on every task
    tunings: Sequence[Path] = ()  # the folders that keep the baselines'
    _known: dict[LifetimeSpec, Baseline] = field(default_factory=dict)  # shared, where equal

    def jobs(self, spec: LifetimeSpec) -> list[LifetimeJob]:
        eighths = COMPARED_EIGHTHS if self.compares else ()
        eval_at = tuple(sorted({spec.lifetime.updates * eighth // 8 for eighth in eighths}))
        jobs = jobs_for_test(spec, self.seeds)
        return [job._replace(eval_at=eval_at, greedy_too=True) for job in jobs]

    def baselines(self, spec: LifetimeSpec, filmed: Sequence[int] = ()) -> dict[str, Baseline]:
        """Each is tuned for the steps and networks of `spec`."""
        return {name: self._baseline(name, spec, filmed) for name in self.against}

    def _baseline(self, name: str, spec: LifetimeSpec, filmed: Sequence[int]) -> Baseline:
        if (spec := BASELINES[name].tuning().applied_to(spec)) not in self._known:
            tuning, origin = find_tuning(self.executor, spec, self.seed, name, self.tunings)
            jobs = self.jobs(tuned := tuning.applied_to(spec))
            for index in filmed:
                jobs[index] = jobs[index]._replace(snapshot_at=(tuned.lifetime.updates,))
            lifetimes = run_lifetimes(self.executor, jobs, NO_THETA)
            curve, steps = curve_of(jobs[0], lifetimes), tuned.lifetime.batch
            title = BASELINES[name].title
            self._known[spec] = Baseline(title, tuning, steps, origin, lifetimes, curve)
        return self._known[spec]

    def require_a_success(self, scores: np.ndarray, jobs: str) -> None:
        if not self.pools:
            require_a_success({"theta": scores}, jobs)

    def final_policies(
        self, snapshots: Sequence[Sequence[Actor | Snapshot]], scores: np.ndarray
    ) -> list[Clip]:
        return [
            Clip("after", self.seeds[index], index, actors[-1])
            for index, actors in enumerate(snapshots)
            if actors and np.isfinite(scores[index])
        ]


def baseline_clips(baselines: Mapping[str, Baseline], seed: int, task_index: int) -> list[Clip]:
    """The policies that they ended with on this task, where those were kept."""
    return [
        Clip(f"tuned {each.title}", seed, task_index, actor)
        for each in baselines.values()
        for actor in each.lifetimes[task_index].snapshots
    ]


def curve_of(job: LifetimeJob, lifetimes: Sequence[LifetimeResult]) -> list[Point]:
    if (config := job.spec.lifetime).episodes:
        return curve_by_episode([each.episodes for each in lifetimes])
    scores = np.transpose([(*each.scores_along, each.score) for each in lifetimes])
    return list(map(Point, config.batch * np.array([*job.eval_at, config.updates], float), scores))


def curve_by_episode(episodes: Episodes) -> list[Point]:
    """An episode has the steps of those before it to adapt from."""
    steps = np.mean([[each.steps for each in of_task] for of_task in episodes], 0)
    return list(map(Point, (np.cumsum(steps) - steps).tolist(), returns_by_episode(episodes)))


def returns_by_episode(episodes: Episodes) -> np.ndarray:
    """[episodes, tasks]"""
    return np.transpose([[each.score for each in of_task] for of_task in episodes])


def require_a_success(scores: dict[str, np.ndarray], jobs: str = "lifetimes") -> None:
    for name, each in scores.items():
        if np.isnan(each).all():
            raise EpgError(f"all {len(each)} {jobs} for {name!r} failed: {FAILURE_CAUSES}.")
