"""Tests an evolved loss: fresh policies learn new tasks under it, and under its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.jobs import Played, jobs_for_test, run_lifetimes, scores_of
from epg.algorithms.epg.spec import LOSSES, NO_REWARD, LifetimeResult, LifetimeSpec
from epg.core.settings import Settings, as_text
from epg.core.shapes import Shapes
from epg.core.task_data import name_of
from epg.evaluate.budget import Budget
from epg.evaluate.result import EvalResult, Overrides, episodes_of, is_the_start
from epg.evaluate.tester import FILMED_TASKS, Clip, Tester, baseline_clips, curve_of
from epg.rl.moments import Moments
from epg.rl.network import Actor
from epg.rollout.policy import Policy, PolicySettings
from epg.runs.thetas import reuse
from epg.runs.thetas.ancestry import ancestors_of, as_ancestor
from epg.runs.thetas.names import plain_value, without_folders
from epg.runs.thetas.theta_file import Theta
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class LossTarget:
    LEARNS: ClassVar[bool] = True
    PLOT: ClassVar[str] = "lifetimes"

    theta: Theta
    overrides: Overrides
    spec: LifetimeSpec
    initial: np.ndarray | None  # the theta that its evolution started from, if that is known
    budget: Budget | None = None  # which its `spec` keeps

    @classmethod
    def load(
        cls, theta: Theta, settings: Settings, shapes: Shapes, overrides: Overrides
    ) -> "LossTarget":
        spec = deployed_spec(reuse.fit_settings(theta, settings, shapes))
        return cls(theta, overrides, spec, reuse.initial_theta_of(theta, spec, shapes))

    @property
    def task(self) -> TaskSettings:
        return self.spec.task

    def evaluate(self, tester: Tester) -> EvalResult:
        executor, theta, config = tester.executor, self.theta.theta, self.spec.lifetime
        untrained = jobs_for_test(self.spec, tester.seeds, stops_after=0)
        before = run_lifetimes(executor, untrained, theta)
        tasks = [each.task for each in before]
        jobs, middle = tester.jobs(self.spec), config.updates // 2
        stages = [("before", 0), ("after", config.updates)]
        if not config.episodes:  # which may end before it
            stages.insert(1, (f"update {middle} of {config.updates}", middle))
        captions, updates = zip(*stages, strict=True)
        for index in {*range(min(tester.keeps, len(jobs))), *(filmed := _filmed_tasks(tasks))}:
            jobs[index] = jobs[index]._replace(snapshot_at=updates)
        lifetimes = run_lifetimes(executor, jobs, theta)
        share = f" with a PPO share of {self.spec.ppo_share:g}" if self.spec.ppo_share else ""
        kind = "learner" if self.spec.has_own_learner else "loss"
        age = "starting" if is_the_start(self.theta) else "evolved"
        is_fresh = not (config.gpi or self.spec.has_own_learner)  # or theta may hold its weights
        rows: dict[str, tuple[Sequence[Played], str]] = {
            "theta": (lifetimes, f"the {age} {kind}{share}"),
            "before": (before, "the untrained policy" if is_fresh else "before any update"),
        }
        tester.require_a_success(scores := scores_of(lifetimes), "lifetimes")
        if initial := self._run_initial(tester, lifetimes):
            start = f"the {kind} that its run started from, with the same settings"
            rows["initial"] = initial, start
        baselines = tester.baselines(self.spec, filmed)
        rows |= {name: (each.lifetimes, f"tuned {each.title}") for name, each in baselines.items()}
        if config.gpi:
            rows["prior"] = before, NO_REWARD
        if (entry := LOSSES.get(config.loss)) and entry.controls:
            rows |= resolve_name(entry.controls)(executor, jobs, lifetimes, theta, before)

        clips = [
            [
                Clip(caption, tester.seeds[index], index, actor)
                for caption, actor in zip(captions, lifetimes[index].snapshots, strict=False)
            ]
            + baseline_clips(baselines, tester.seeds[index], index)
            for index in filmed
        ]
        return EvalResult(
            self,
            tester.seed,
            tasks,
            scores={name: scores_of(row) for name, (row, _) in rows.items()},
            metrics={name: [each.metrics for each in row] for name, (row, _) in rows.items()},
            rows={name: description for name, (_, description) in rows.items()},
            setup=f"an update after each {config.with_pooled_batches().steps} steps"
            if config.episodes
            else f"{config.updates} updates of {config.batch} steps",
            clips=clips,
            curve=curve_of(jobs[0], lifetimes),
            lifetimes=lifetimes,
            baselines=baselines,
            learned=tester.final_policies([each.snapshots for each in lifetimes], scores),
            initial=initial,
            update_steps=config.batch,
            notes=[
                *(self._how_initial_differs() if initial else ()),
                *self._if_unlearnt(lifetimes),
            ],
            episodes=episodes_of({name: row for name, (row, _) in rows.items()}),
        )

    def policy_of(self, actor: Actor) -> Policy:
        clip = actor.clip if np.isfinite(actor.clip) else 0.0
        settings = PolicySettings(hidden=tuple(map(int, actor.widths[1:-1])), clip=clip)
        shapes = Shapes(len(actor.shift), len(actor.std), tuple(map(int, actor.choices)))
        shift, scale = actor.shift.astype(np.float64), actor.scale.astype(np.float64)
        steps = self.spec.lifetime.updates * self.spec.lifetime.batch
        return Policy(self.task, settings, shapes, Moments(steps, shift, scale**2))

    def _run_initial(self, tester: Tester, lifetimes: list[LifetimeResult]) -> list[LifetimeResult]:
        """Empty if the start is unknown."""
        if self.initial is None or not tester.has_controls:
            return []
        if np.array_equal(self.initial, self.theta.theta):
            return lifetimes
        jobs = [job._replace(eval_at=()) for job in tester.jobs(self.spec)]
        return run_lifetimes(tester.executor, jobs, self.initial)

    def _if_unlearnt(self, lifetimes: Sequence[LifetimeResult]) -> list[str]:
        config = self.spec.lifetime.with_pooled_batches()
        is_too_short = config.episodes and all(each.steps <= config.steps for each in lifetimes)
        note = f"No update came within these episodes: the first follows {config.steps:,} steps"
        return [note] if is_too_short else []

    def _how_initial_differs(self) -> list[str]:
        """From a test of the file that the run started from, which has settings of its own."""
        ours = as_ancestor(self.theta).settings | self.overrides
        notes = []
        for start in ancestors_of(self.theta)[:1]:
            changes = [
                f"{key}={plain_value(key, ours[key])} in place of {plain_value(key, value)}"
                for key, value in start.settings.items()
                if as_text(ours.get(key, value)) != as_text(value)
                # A loss that builds on `critic` is the same loss until it has been trained.
                and (key, value) != ("lifetime.loss", "critic")
            ]
            if changes:
                name = without_folders(start.name)
                notes.append(f"The row initial is no test of {name}: it has {', '.join(changes)}")
        return notes


def _filmed_tasks(tasks: Sequence[Any]) -> list[int]:
    """The first tasks that differ, and the first others if there are too few."""
    names = list(map(name_of, tasks))
    firsts = map(names.index, list(dict.fromkeys(names))[:FILMED_TASKS])
    return list(dict.fromkeys([*firsts, *range(len(tasks))]))[:FILMED_TASKS]
