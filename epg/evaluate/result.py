"""What a test of one theta finds, and what that theta cost to train."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.jobs import scores_of
from epg.algorithms.epg.spec import LifetimeResult
from epg.core.errors import UsageError
from epg.core.info_metrics import SUCCESS, InfoMetrics, by_key, keys_in
from epg.core.statistics import failure_value, fill_failures
from epg.evaluate.budget import Budget
from epg.evaluate.tester import Baseline, Clip, Episodes, Point, Tester, returns_by_episode
from epg.learners.theta import INITIAL_THETA
from epg.runs.folder import RunFolder
from epg.runs.metrics import read_rows
from epg.runs.thetas import shipped
from epg.runs.thetas.ancestry import Ancestor, ancestors_of, as_ancestor, steps_before
from epg.runs.thetas.names import method_of, told_apart, without_modules
from epg.runs.thetas.theta_file import LEARNED_ON, Theta
from epg.tasks.facts import NOT_CHOSEN, SplitUses, split_uses
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

Overrides = dict[str, Any]  # by section.key, how a test's settings differ from a plain test's
CONTROLS = ("before", "initial", "prior", "teacher", "random", *BASELINES)


def is_a_control(row: str) -> bool:
    return row in CONTROLS or row.startswith("random_")


class EvalTarget(Protocol):
    """A theta, and how it is tested on one family. There is a class for each kind of theta."""

    LEARNS: ClassVar[bool]  # within a test. Otherwise it takes its most likely actions.
    PLOT: ClassVar[str]  # "lifetimes", "returns" or "comparison"

    @property
    def theta(self) -> Theta: ...

    @property
    def overrides(self) -> Overrides: ...

    @property
    def task(self) -> TaskSettings: ...

    @property
    def budget(self) -> Budget | None: ...

    def evaluate(self, tester: Tester) -> "EvalResult": ...


@dataclass(frozen=True)
class EvalResult:
    """Everything in it is for the same tasks and seeds."""

    target: EvalTarget
    seed: int
    tasks: list[Any]
    scores: dict[str, np.ndarray]  # of "theta" and each control that applies
    metrics: dict[str, list[InfoMetrics]]  # with each of those scores
    rows: dict[str, str]  # those of them that a table shows, each with its description
    setup: str  # how it learned, for a heading; empty if it did not
    clips: list[list[Clip]]  # in rows
    curve: list[Point]
    lifetimes: Sequence[LifetimeResult] = ()  # of the lifetimes under a loss
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    comparisons: Sequence[tuple[str, str]] = ()  # pairs of rows, beside theta's with its controls
    learned: Sequence[Clip] = ()  # the policy that each task ended with, if it was kept
    initial: Sequence[LifetimeResult] = ()  # under the theta that evolution started from
    adapting_cpu_s: Sequence[float] = ()  # for each task, of a policy that adapts
    update_steps: int = 0  # between the points of the lifetimes' curves
    is_unseen: bool = False  # the family's tasks do not recur, so training met none of these
    splits: Sequence[str] = ()  # if the family names its own
    notes: Sequence[str] = ()  # what else a reader of its table must know
    rivals: Sequence[np.ndarray] = ()  # the scores of other runs, with which it is compared
    episodes: Mapping[str, Episodes] = field(default_factory=dict)  # by row, under `--episodes`
    label: str = ""  # its name in a paper, if it is shown in one

    @property
    def split(self) -> str:
        """That the tasks are from, if the family names its own."""
        return self.target.task.split if self.splits else ""

    @property
    def episode_count(self) -> int:
        return len(self.episodes["theta"][0]) if self.episodes else 0

    @property
    def name(self) -> str:
        return self.label or shipped.label(self.target.theta.path)

    @property
    def env(self) -> str:
        return without_modules(self.target.task.env) if self.label else self.target.task.env

    @property
    def overrides(self) -> Overrides:
        return self.target.overrides

    @cached_property
    def trained_by(self) -> Literal["theta", "its start", None]:
        """Which was trained on the tested split, or a part of it: theta, or an ancestor alone."""
        theta = self.target.theta
        if self._was_trained_on_the_split(as_ancestor(theta)):
            return "theta"
        return (
            "its start" if any(map(self._was_trained_on_the_split, ancestors_of(theta))) else None
        )

    @property
    def was_chosen_on_the_split(self) -> bool:
        """Whether its run's periodic tests, which choose the best theta, drew from it."""
        uses = self._uses_by(as_ancestor(self.target.theta))
        return bool(self.splits and uses and uses.choosing == self.split)

    def _was_trained_on_the_split(self, trained: Ancestor) -> bool:
        if not (uses := self._uses_by(trained)):
            return False
        pair = {uses.training, self.split or self.target.task.split}
        entry = FAMILIES.get(self.target.task.env)
        has_one_list = bool(entry and not entry.holds_out)
        return len(pair) == 1 or NOT_CHOSEN in pair or has_one_list  # NOT_CHOSEN is all of them

    def _uses_by(self, trained: Ancestor) -> SplitUses | None:
        """None if it was trained on other families."""
        if self.target.task.env not in map(str.strip, trained.env.split(",")):
            return None
        with suppress(UsageError):  # the family no longer has that split
            if self.splits:
                return split_uses(self.splits, trained.split)
        return SplitUses(*[trained.split] * len(SplitUses._fields))

    def with_baselines(self, baselines: Mapping[str, Baseline]) -> "EvalResult":
        """Each gets a row."""
        played = {name: each.lifetimes for name, each in baselines.items()}
        return replace(
            self,
            scores=self.scores | {name: scores_of(row) for name, row in played.items()},
            metrics=self.metrics | {name: [x.metrics for x in row] for name, row in played.items()},
            rows=self.rows | {name: f"tuned {each.title}" for name, each in baselines.items()},
            baselines=baselines,
            episodes={**self.episodes, **episodes_of(played)},
        )

    def metrics_in_episode(self, row: str, index: int) -> dict[str, np.ndarray]:
        """As `metrics_of`, which is of the last."""
        then = [each[index] for each in self.episodes[row]]
        return self._by_key(row, [x.metrics for x in then], np.array([x.score for x in then]))

    def teacher_share(self, row: str, index: int) -> float | None:
        """Of that episode's steps, those of the family's actor. None unless a loss learns."""
        if row not in self._learners or row in self.baselines:
            return None
        then = [each[index] for each in self.episodes[row]]
        return sum(each.teacher_steps for each in then) / max(sum(each.steps for each in then), 1)

    def counted(self, scores: np.ndarray, row: str = "theta") -> np.ndarray:
        """`scores` with each failure counted against theta.

        One of its own counts as far below every return of the test, and a control's as far above.
        """
        if np.isfinite(scores).all():
            return scores
        every = [*self.scores.values(), *self.greedy_scores().values(), *self.rivals, scores]
        every += map(returns_by_episode, self.episodes.values())
        sign = -1 if is_a_control(row) else 1
        return fill_failures(scores, sign * failure_value(sign * np.concatenate(every, None)))

    def greedy_scores(self) -> dict[str, np.ndarray]:
        """Of the lifetimes' final policies, when they take their most likely actions."""
        if any(each.greedy is None for each in self.lifetimes):  # a user's learner may have none
            return {}
        return {
            name: np.array([each.greedy for each in row]) for name, row in self._learners.items()
        }

    def metrics_of(self, row: str, greedy: bool = False) -> dict[str, np.ndarray]:
        """By key, a value for each task. Only a control's failure counts as a success."""
        records = (
            [each.greedy_metrics for each in self._learners[row]] if greedy else self.metrics[row]
        )
        return self._by_key(row, records, (self.greedy_scores() if greedy else self.scores)[row])

    def _by_key(
        self, row: str, records: Sequence[InfoMetrics], scores: np.ndarray
    ) -> dict[str, np.ndarray]:
        values = by_key(records, self.metric_keys)
        if SUCCESS in values:
            values[SUCCESS][np.isnan(scores)] = is_a_control(row)
        return values

    @cached_property
    def metric_keys(self) -> list[str]:
        greedy = (each.greedy_metrics for row in self._learners.values() for each in row)
        earlier = (x.metrics for row in self.episodes.values() for task in row for x in task)
        return keys_in(chain(greedy, earlier, *self.metrics.values()))

    @property
    def _learners(self) -> dict[str, Sequence[LifetimeResult]]:
        rows = {"theta": self.lifetimes, "initial": self.initial}
        rows |= {name: each.lifetimes for name, each in self.baselines.items() if self.lifetimes}
        return {name: row for name, row in rows.items() if row}

    def cpu_seconds(self) -> dict[str, float]:
        """Of each row's median lifetime, if SAC is among them, whose cost differs so much.

        Other tests show no time, and so repeat exactly.
        """
        if "sac" not in self.baselines:
            return {}
        rows = self._learners | {name: each.lifetimes for name, each in self.baselines.items()}
        of_lifetimes = {name: [x.cpu_s for x in row] for name, row in rows.items()}
        times = {"theta": self.adapting_cpu_s} | of_lifetimes
        known = {name: [x for x in row if x >= 0] for name, row in times.items()}
        return {name: float(np.median(row)) for name, row in known.items() if row}


def episodes_of(rows: Mapping[str, Sequence[Any]]) -> dict[str, Episodes]:
    """Of those rows whose tasks were played episode by episode."""
    return {name: [x.episodes for x in row] for name, row in rows.items() if row[0].episodes}


def is_the_start(theta: Theta) -> bool:
    """Whether it is still the theta that its run started from."""
    if INITIAL_THETA in theta.arrays:
        return bool(np.array_equal(theta.arrays[INITIAL_THETA], theta.theta))
    return theta.meta.get("epoch") == 0 and LEARNED_ON not in theta.meta


def run_folder_of(theta: Theta) -> RunFolder | None:
    """That a test may add to. One that is stripped of its plots and its report is left as it is."""
    folder = RunFolder.of_theta(theta.path)
    return folder if folder and (folder.plots.is_dir() or folder.report.exists()) else None


class Cost(NamedTuple):
    """In environment steps, with periodic tests. None where it was not recorded."""

    env_steps: int | None  # with those of every theta that it descends from
    own_env_steps: int | None  # of its own run
    seconds: float | None  # of that run by the clock, on however many processes it had


def cost_of(theta: Theta) -> Cost:
    """A theta file holds no time, so that it repeats exactly. Its run's progress.csv does."""
    own, before, seconds = as_ancestor(theta).env_steps, steps_before(theta), None
    epoch, folder = theta.meta.get("epoch"), RunFolder.of_theta(theta.path)
    if isinstance(epoch, int) and epoch > 0 and folder:
        with suppress(UsageError, OSError, LookupError, ValueError):
            row = read_rows(folder, epoch).rows[-1]
            if row["epoch"] == epoch and own in (None, row["env_steps"]):
                own, seconds = int(row["env_steps"]), row["elapsed_s"]
    return Cost(None if own is None or before is None else own + before, own, seconds)


def for_paper(results: Sequence[EvalResult]) -> list[EvalResult]:
    """Each goes by its method's name, and shows no module or path."""
    thetas = [each.target.theta for each in results]
    labels = told_apart(list(map(method_of, thetas)), [each.path for each in thetas])
    return [replace(each, label=label) for each, label in zip(results, labels, strict=True)]
