"""`test --episodes`: the return in each episode of a task, as a table, as data and as a figure."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from epg.core.info_metrics import SUCCESS, mean_and_bounds
from epg.core.statistics import digits_for, interval_95
from epg.evaluate import bootstrap
from epg.evaluate.bootstrap import Estimate
from epg.evaluate.result import EvalResult
from epg.evaluate.seeds import estimate_metrics
from epg.evaluate.tester import returns_by_episode
from epg.reports.figures import axes_in, draw_interval, pen
from epg.reports.result_plots import CONTROLS, WITH_BAND, distinct_baselines, legend_name
from epg.reports.tables import (
    Figures,
    Results,
    failures_in,
    metric_cell,
    what_was_tested,
    with_nulls,
)

Seeds = Sequence[EvalResult]  # of one run, or of several that differ only in their seed
EARNERS = {"teacher": "the family's actor", "policy": "the fresh policy", "both": "both"}
WHO_EARNS = (
    "Theta's return is earned by the family's actor, the fresh policy, or both. Actor's steps are "
    "the share that the actor took"
)
Line = tuple[str, Seeds, str]  # a name, and the results and the row that it stands for
FEW_EPISODES = 20  # they get markers
TAUGHT = {"marker": "s", "markersize": 6, "fillstyle": "none", "linestyle": ""}


def estimates(seeds: Seeds, row: str) -> list[Estimate]:
    """Each episode's mean return. With several seeds, its interval is over seeds and tasks."""
    returns = [each.counted(returns_by_episode(each.episodes[row]), row) for each in seeds]
    if len(seeds) == 1:
        return [Estimate(float(each.mean()), *interval_95(each)) for each in returns[0]]
    return [bootstrap.estimate(bootstrap.mean, each) for each in np.stack(returns, 1)]


def metrics_in(seeds: Seeds, row: str, index: int) -> dict[str, Estimate]:
    metrics = [each.metrics_in_episode(row, index) for each in seeds]
    if len(seeds) == 1:
        return {key: Estimate(*mean_and_bounds(key, x)) for key, x in metrics[0].items()}
    return estimate_metrics(metrics)


def teacher_share(seeds: Seeds, row: str, index: int) -> float | None:
    shares = [share for each in seeds if (share := each.teacher_share(row, index)) is not None]
    return float(np.mean(shares)) if shares else None


def episodes_as_data(seeds: Seeds, row: str, by_seed: bool = False) -> list[dict[str, Any]]:
    """With `by_seed`, `returns` has a list for each seed."""
    returns = np.stack([returns_by_episode(each.episodes[row]) for each in seeds], 1)
    entries = []
    for index, (mean, *bounds) in enumerate(estimates(seeds, row)):
        metrics = metrics_in(seeds, row, index).items()
        entry = {
            "mean": mean,
            "ci95": bounds,
            "returns": with_nulls(returns[index] if by_seed else returns[index, 0]),
            "failed": int(np.isnan(returns[index]).sum()),
            "metrics": {
                key: {"mean": with_nulls(x[0]), "ci95": with_nulls(x[1:])} for key, x in metrics
            },
        }
        if (share := teacher_share(seeds, row, index)) is not None:
            entry |= {"earned_by": _earner(share), "teacher_share": share}
        entries.append(entry)
    return entries


def episode_tables(name: str, seeds: Seeds) -> list[Results]:
    """There is none without `--episodes`."""
    if not (first := seeds[0]).episodes:
        return []
    columns = {row: estimates(seeds, row) for row in _rows_of(seeds)}
    form = _form_of(columns["theta"])
    keys = list(metrics_in(seeds, "theta", 0))
    shares = [teacher_share(seeds, "theta", index) for index in range(first.episode_count)]
    rows = []
    for index, share in enumerate(shares):
        metrics = metrics_in(seeds, "theta", index)
        cells: list[str] = [_cell(form, *each[index]) for each in columns.values()]
        cells += [metric_cell(*metrics[key], key == SUCCESS) for key in keys]
        cells += [Figures(_percent(share or 0), share or 0)] * any(shares)
        remarks = [] if share is None else [f"earned by {EARNERS[_earner(share)]}"]
        remarks += _failures([(row, seeds, row) for row in columns], index)
        rows.append([f"episode {index + 1}", *cells, "; ".join(remarks)])
    titles = [*columns, *(f"theta's {key}" for key in keys), *["actor's steps"] * any(shares)]
    footnotes = [_intervals_of([seeds]), *[WHO_EARNS] * any(shares)]
    heading = f"{name} on {first.env}, return by episode: {what_was_tested(*seeds)}"
    return [Results(heading, titles, rows, footnotes)]


def methods_by_episode(groups: Sequence[Seeds]) -> list[Results]:
    """Side by side, for each family on which there are several."""
    tables = []
    for task in dict.fromkeys(seeds[0].target.task for seeds in groups):
        if len(rivals := [x for x in groups if x[0].target.task == task and x[0].episodes]) < 2:
            continue
        lines = _lines_of(rivals)
        columns = [estimates(seeds, row) for _, seeds, row in lines]
        form, rows = _form_of(columns[0]), []
        for index, cells in enumerate(zip(*columns, strict=True)):
            taught = [name for name, seeds, row in lines if teacher_share(seeds, row, index)]
            remarks = [f"{name}: the family's actor took steps" for name in taught]
            remark = "; ".join([*remarks, *_failures(lines, index)])
            rows.append([f"episode {index + 1}", *(_cell(form, *x) for x in cells), remark])
        heading = f"Return by episode on {rivals[0][0].env}: {what_was_tested(*chain(*rivals))}"
        tables.append(Results(heading, [name for name, *_ in lines], rows, [_intervals_of(rivals)]))
    return tables


def plot_episodes(path: Path, groups: Sequence[Seeds]) -> None:
    """The groups are of one family."""
    every, lines = list(chain(*groups)), _lines_of(groups)
    title = f"{every[0].env}, {what_was_tested(*every)}"
    with axes_in(path, title, "episode in a new task", WITH_BAND) as axes:
        x, marked = np.arange(every[0].episode_count) + 1, False
        for number, (label, seeds, row) in enumerate(lines):
            scores = np.concatenate(
                [returns_by_episode(each.episodes[row]) for each in seeds], None
            )
            marker = "o" if len(x) <= FEW_EPISODES else ""
            mean, low, high = np.transpose(estimates(seeds, row))
            style = pen(number) | {"marker": marker, "label": label + failures_in(scores)}
            line = draw_interval(axes, x, mean, low, high, **style)
            if row == "theta":
                taught = np.array([bool(teacher_share(seeds, row, i)) for i in range(len(x))])
                axes.plot(x[taught], mean[taught], color=line.get_color(), **TAUGHT)
                marked |= bool(taught.any())
        if marked:
            axes.plot([], [], color="0.3", label="the family's actor took steps", **TAUGHT)


def _lines_of(groups: Sequence[Seeds]) -> list[Line]:
    """Each group's theta, a lone group's controls, and the baselines."""
    firsts = [seeds[0] for seeds in groups]
    lines = [(legend_name(seeds, firsts), seeds, "theta") for seeds in groups]
    if len(groups) == 1:
        lines += [(CONTROLS[row], groups[0], row) for row in _rows_of(groups[0]) if row in CONTROLS]
    return lines + [(name, [result], row) for name, result, row in distinct_baselines(firsts)]


def _failures(lines: Sequence[Line], index: int) -> list[str]:
    found = {
        name: failures_in(np.array([task[index].score for x in seeds for task in x.episodes[row]]))
        for name, seeds, row in lines
    }
    return [f"{name}:{failed.removeprefix(';')}" for name, failed in found.items() if failed]


def _intervals_of(groups: Sequence[Seeds]) -> str:
    return f"Means and 95% intervals over {'seeds and ' * any(x[1:] for x in groups)}tasks"


def _form_of(column: Sequence[Estimate]) -> str:
    return f".{digits_for(np.ravel(column))}f"


def _rows_of(seeds: Seeds) -> list[str]:
    return [row for row in seeds[0].rows if all(row in each.episodes for each in seeds)]


def _earner(share: float) -> str:
    return {0.0: "policy", 1.0: "teacher"}.get(share, "both")


def _cell(form: str, mean: float, low: float, high: float) -> Figures:
    """These intervals are symmetric, and a table has many."""
    margin = f" ± {(high - low) / 2:{form}}" * (high > low)  # a single task has none
    return Figures(f"{mean:{form}}{margin}", mean, low, high)


def _percent(share: float) -> str:
    """Some is never shown as none, nor nearly all as all."""
    return f"{share if share in (0, 1) else np.clip(share, 0.01, 0.99):.0%}"
