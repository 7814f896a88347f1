"""A test's results as a table."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.core.errors import FAILURE_CAUSES
from epg.core.info_metrics import SUCCESS, gain_and_bounds, mean_and_bounds
from epg.core.settings import as_text
from epg.core.statistics import digits_for, interval_95
from epg.core.task_data import kinds_of, name_of
from epg.evaluate.result import EvalResult, cost_of
from epg.evaluate.tester import Baseline
from epg.reports.figures import legible
from epg.reports.progress import on_a_terminal
from epg.runs.thetas.names import plain_value
from epg.tasks.facts import NOT_CHOSEN

WIDEST_LINE = 200  # wide enough that no number is ever cut short


class Figures(str):
    """A cell's text, which keeps its numbers for a file: a value, an interval, or both."""

    numbers: tuple[float, ...]

    def __new__(cls, text: str, *numbers: float) -> "Figures":
        cell = super().__new__(cls, text)
        cell.numbers = tuple(map(float, numbers))
        return cell


def figures(form: str, value: float, low: float, high: float) -> Figures:
    return Figures(f"{value:{form}} ({low:{form}} to {high:{form}})", value, low, high)


def with_nulls(numbers: Any) -> Any:
    """A number or an array for JSON, which has no NaN."""
    return np.where(np.isnan(numbers), np.array(None), numbers).tolist()


class Results(NamedTuple):
    """A test's table as text. A row is a name, a number for each title, and a remark."""

    heading: str
    titles: list[str]
    rows: list[list[str]]
    footnotes: list[str]


def results_of(result: EvalResult) -> Results:
    kinds = np.array(kinds_of(result.tasks) or [], object)
    titles = ["mean return", "95% interval", *dict.fromkeys(kinds)]
    scores, greedy = result.scores, result.greedy_scores()

    def gain(of: dict[str, np.ndarray], one: str, other: str) -> np.ndarray:
        return np.asarray(result.counted(of[one], one) - result.counted(of[other], other))

    rows = [
        (
            name,
            result.counted(scores[name], name),
            _metric_cells(result, name),
            description + failures_in(scores[name]),
        )
        for name, description in result.rows.items()
    ]
    pairs = [
        ("theta", other) for other in ("initial", "prior", *result.baselines) if other in scores
    ]
    rows += [
        (
            " - ".join(pair),
            gain(scores, *pair),
            _metric_cells(result, *pair),
            pairing(result, pair[1]),
        )
        for pair in [*pairs, *result.comparisons]
    ]
    for other in (name for name in result.baselines if name in greedy):
        remark = "both with their most likely actions" + failures_in(
            greedy["theta"] - greedy[other]
        )
        metrics = _metric_cells(result, "theta", other, greedy=True)
        rows.append((f"greedy theta - {other}", gain(greedy, "theta", other), metrics, remark))
    seconds = result.cpu_seconds()
    digits, lines = digits_for(scores["theta"]), []
    for name, row, metrics, description in rows:
        means = [row.mean(), *(row[kinds == kind].mean() for kind in titles[2:])]
        mean, *by_kind = (Figures(f"{each:.{digits}f}", each) for each in means)
        time = [Figures(f"{seconds[name]:.2f}", seconds[name]) if name in seconds else ""] * bool(
            seconds
        )
        lines.append([name, mean, interval_of(row, digits), *by_kind, *metrics, *time, description])
    titles += [*result.metric_keys, *["CPU s a lifetime"] * bool(seconds)]
    cost = [f"Training: {cost_in_words(result, timed=False)}"] * bool(result.label)
    return Results(_heading(result), titles, lines, [*footnotes_of(result), *cost])


def pairing(result: EvalResult, control: str) -> str:
    return "paired by task" + f"; {control} is the row 'before'" * (control not in result.rows)


def cost_in_words(result: EvalResult, timed: bool = True) -> str:
    total, own, seconds = cost_of(result.target.theta)
    if own is None:
        return "not recorded"
    steps = f"{own:,} steps" + (f" in {seconds:,.0f} s" if timed and seconds is not None else "")
    if total is None:
        return f"{steps}, after a start whose cost is not recorded"
    return steps if total == own else f"{total:,} steps with its start's, {steps} without"


def footnotes_of(result: EvalResult) -> list[str]:
    footnotes = [*result.notes, *map(_tuning, result.baselines.values())]
    if any(map(failures_in, [*result.scores.values(), *result.greedy_scores().values()])):
        footnotes.append(_how_failures_count(result, digits_for(result.scores["theta"])))
    return footnotes


def metric_cell(mean: float, low: float, high: float, in_percent: bool) -> str:
    if np.isnan(mean):
        return "not reported"
    if in_percent:
        return share_cell(mean, low, high, "%")
    return figures(f".{digits_for(np.array([mean, low, high])) + 1}f", mean, low, high)


def share_cell(value: float, low: float, high: float, kind: str = "f") -> Figures:
    """With enough digits that neither its interval looks like a point, nor nearly all like all."""
    gaps = [gap for gap in (abs(value), 1 - abs(value), high - low) if gap > 1e-9]
    digits = max(2, math.ceil(-math.log10(min(gaps)) - 1e-9))
    return figures(f".{digits - 2 * (kind == '%')}{kind}", value, low, high)


def _metric_cells(result: EvalResult, *rows: str, greedy: bool = False) -> list[str]:
    """Of one row, or of its gain over another."""
    cells, metrics = [], [result.metrics_of(row, greedy) for row in rows]
    for key in result.metric_keys:
        values = [each[key] for each in metrics]
        bounds = gain_and_bounds(key, *values) if rows[1:] else mean_and_bounds(key, *values)
        cell, is_known = metric_cell(*bounds, key == SUCCESS), np.isfinite(values).all(0)
        if isinstance(cell, Figures) and not is_known.all():
            cell = Figures(f"{cell}, of {is_known.sum()}", *cell.numbers, is_known.sum())
        cells.append(cell)
    return cells


def failures_in(scores: np.ndarray) -> str:
    return f"; {failed} of {len(scores)} failed" if (failed := np.isnan(scores).sum()) else ""


def _how_failures_count(result: EvalResult, digits: int) -> str:
    low, high = (result.counted(np.array([np.nan]), row)[0] for row in ("theta", "ppo"))
    of_controls = f", and a control's as {high:.{digits}f}" * (len(result.scores) > 1)
    if SUCCESS in result.metric_keys:
        of_controls += ". Only a control's counts as a success"
    return f"A failure means that {FAILURE_CAUSES}. Theta's counts as {low:.{digits}f}{of_controls}"


def print_tables(tables: Sequence[Results]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(
        markup=False,
        highlight=False,
        emoji=False,
        force_terminal=on_a_terminal(),
        width=WIDEST_LINE,
    )
    for heading, titles, rows, footnotes in tables:
        console.print(legible(heading), soft_wrap=True)
        numbers = (Column(legible(title), justify="right", overflow="fold") for title in titles)
        name, remark = (Column(overflow="fold") for _ in range(2))
        table = Table(name, *numbers, remark, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*map(legible, row))
        console.print(table)
        for footnote in footnotes:
            console.print(legible(footnote), soft_wrap=True)


def what_was_tested(result: EvalResult, *others: EvalResult) -> str:
    """It goes wherever the test's figures do. Of several, it has only what is true of them all."""
    count, distinct = len(result.tasks), len(set(map(name_of, result.tasks)))
    repeats, split = "lifetimes" if result.target.LEARNS else "episodes", result.target.task.split
    if result.is_unseen:
        tested = f"{count} unseen tasks"
    elif all(task == {} for task in result.tasks):
        tested = f"{count} {repeats}" + " of its one task" * result.target.LEARNS
    else:
        tested = f"{count} new {repeats} on {distinct} task{'s' * (distinct > 1)}"
    if result.split:
        tested += f" of the {result.split} split"
    elif split != NOT_CHOSEN:
        tested += f" on the {split}"
    shared = (part for part in PARTICULARS if all(part(x) == part(result) for x in others))
    return tested + "".join(part(result) for part in shared)


def particulars(result: EvalResult, every: Sequence[EvalResult]) -> str:
    """For its label: what `what_was_tested` leaves out, since it is not true of them all."""
    return "".join(part(result) for part in PARTICULARS if len(set(map(part, every))) > 1)


def use_of_the_split(result: EvalResult) -> str:
    """That a theta was trained on its own one family, where that has no splits, is no news."""
    if not result.trained_by:
        return " (which its run's best theta was chosen on)" * result.was_chosen_on_the_split
    when = ", in an earlier run" * (result.trained_by == "its start")
    if result.target.task.split != NOT_CHOSEN:
        return f" (which it was trained on{when})"
    is_its_own = result.target.task.env == result.target.theta.meta["env"]
    return f" (of a family that it was trained on{when})" * (not is_its_own)


def overrides_of(result: EvalResult) -> str:
    changes = [
        f"{key}={plain_value(key, value) if result.label else as_text(value)}"
        for key, value in result.overrides.items()
        if not (result.label and key == "task.env")  # which a title or a caption begins with
    ]
    return f", with {', '.join(changes)}" if changes else ""


PARTICULARS = (use_of_the_split, overrides_of)


def _heading(result: EvalResult) -> str:
    tested = f"{result.name} on {result.env}: {what_was_tested(result)}"
    return ", ".join(filter(None, [tested, result.setup, f"seed {result.seed}"]))


def interval_of(scores: np.ndarray, digits: int) -> str:
    if len(scores) < 2:
        return "none"
    low, high = interval_95(scores)
    return Figures(f"{low:.{digits}f} to {high:.{digits}f}", low, high)


def _tuning(baseline: Baseline) -> str:
    title = f"{baseline.title}'s tuning, as {baseline.origin}"
    return f"{title}: {baseline.steps:,} steps an update, {baseline.tuning.describe()}"
