"""A test's results as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.core.errors import FAILURE_CAUSES
from epg.core.info_metrics import SUCCESS, mean_and_bounds
from epg.core.settings import as_text
from epg.core.statistics import finite_mean, interval_95
from epg.core.task_data import kinds_of, name_of
from epg.evaluate.result import EvalResult
from epg.evaluate.tester import Baseline
from epg.reports.progress import on_a_terminal

ORIGINS = {
    "shipped": "as shipped",
    "cached": "as searched before",
    "searched": "as searched just now",
}
WIDEST_LINE = 200  # wide enough that no number is ever cut short


def new_console() -> Any:
    from rich.console import Console

    return Console(
        markup=False,
        highlight=False,
        emoji=False,
        force_terminal=on_a_terminal(),
        width=WIDEST_LINE,
    )


def new_table(numbers: Sequence[str], last: str = "") -> Any:
    """A column of names, those with the titles `numbers`, and one of text."""
    from rich import box
    from rich.table import Column, Table

    columns = (Column(title, justify="right") for title in numbers)
    return Table("", *columns, last, box=box.SIMPLE_HEAD, pad_edge=False)


class Figures(str):
    """A cell's text, which keeps its numbers for a file: a value, an interval, or both."""

    numbers: tuple[float, ...]

    def __new__(cls, text: str, *numbers: float) -> "Figures":
        cell = super().__new__(cls, text)
        cell.numbers = tuple(map(float, numbers))
        return cell


def figures(form: str, value: float, low: float, high: float) -> Figures:
    return Figures(f"{value:{form}} ({low:{form}} to {high:{form}})", value, low, high)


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
            _metric_cells(result.metrics_of(name)),
            description + failures_in(scores[name]),
        )
        for name, description in result.rows.items()
    ]
    pairs = [("theta", other) for other in ("initial", *result.baselines) if other in scores]
    rows += [
        (" - ".join(pair), gain(scores, *pair), _metric_gains(result, *pair), "paired by task")
        for pair in [*pairs, *result.comparisons]
    ]
    for other in (name for name in result.baselines if name in greedy):
        remark = "both with their most likely actions" + failures_in(
            greedy["theta"] - greedy[other]
        )
        metrics = _metric_gains(result, "theta", other, greedy=True)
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
    return Results(_heading(result), titles, lines, footnotes_of(result))


def footnotes_of(result: EvalResult) -> list[str]:
    footnotes = list(map(_tuning, result.baselines.values()))
    if any(map(failures_in, [*result.scores.values(), *result.greedy_scores().values()])):
        footnotes.append(_how_failures_count(result, digits_for(result.scores["theta"])))
    return footnotes


def metric_cell(mean: float, low: float, high: float, is_a_rate: bool) -> str:
    if np.isnan(mean):
        return "not reported"
    form = ".0%" if is_a_rate else f".{digits_for(np.array([mean, low, high])) + 1}f"
    return figures(form, mean, low, high)


def _metric_cells(metrics: dict[str, np.ndarray], are_gains: bool = False) -> list[str]:
    cells = []
    for key, values in metrics.items():
        cell = metric_cell(
            *mean_and_bounds(values, key == SUCCESS and not are_gains), key == SUCCESS
        )
        known = np.isfinite(values).sum()
        is_partial = isinstance(cell, Figures) and known < len(values)
        cells.append(
            Figures(f"{cell}, of {known}", *getattr(cell, "numbers", ())) if is_partial else cell
        )
    return cells


def _metric_gains(result: EvalResult, one: str, other: str, greedy: bool = False) -> list[str]:
    ours, theirs = (result.metrics_of(row, greedy) for row in (one, other))
    return _metric_cells({key: ours[key] - theirs[key] for key in ours}, are_gains=True)


def failures_in(scores: np.ndarray) -> str:
    return f"; {failed} of {len(scores)} failed" if (failed := np.isnan(scores).sum()) else ""


def _how_failures_count(result: EvalResult, digits: int) -> str:
    low, high = (result.counted(np.array([np.nan]), row)[0] for row in ("theta", "ppo"))
    of_controls = f", and a control's as {high:.{digits}f}" * (len(result.scores) > 1)
    if SUCCESS in result.metric_keys:
        of_controls += ". Only a control's counts as a success"
    return f"A failure means that {FAILURE_CAUSES}. Theta's counts as {low:.{digits}f}{of_controls}"


def print_tables(tables: Sequence[Results]) -> None:
    console = new_console()
    for heading, titles, rows, footnotes in tables:
        console.print(heading, soft_wrap=True)
        table = new_table(titles)
        for row in rows:
            table.add_row(*row)
        console.print(table)
        for footnote in footnotes:
            console.print(footnote, soft_wrap=True)


def what_was_tested(result: EvalResult) -> str:
    """It goes wherever the test's figures do."""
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
        tested += " (which it was trained on)" * result.is_of_the_training_split
    elif split != "all":
        tested += f" on the {split}"
    return tested + overrides_of(result)


def overrides_of(result: EvalResult) -> str:
    changes = [f"{key}={as_text(value)}" for key, value in result.overrides.items()]
    return f", with {', '.join(changes)}" if changes else ""


def _heading(result: EvalResult) -> str:
    tested = f"{result.name} on {result.target.task.env}: {what_was_tested(result)}"
    return ", ".join(filter(None, [tested, result.setup, f"seed {result.seed}"]))


def digits_for(scores: np.ndarray) -> int:
    """One decimal, or more where returns are small."""
    size = float(finite_mean(np.abs(scores)))
    return int(np.clip(np.ceil(1 - np.log10(size or 1.0)), 1, 12))


def interval_of(scores: np.ndarray, digits: int) -> str:
    if len(scores) < 2:
        return "none"
    low, high = interval_95(scores)
    return Figures(f"{low:.{digits}f} to {high:.{digits}f}", low, high)


def _tuning(baseline: Baseline) -> str:
    title = f"{baseline.title}'s tuning, {ORIGINS[baseline.origin]}"
    return f"{title}: {baseline.steps:,} steps an update, {baseline.tuning.describe()}"
