"""A test of several seeds, or of a sweep, as a table, as plain data and as a figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epg.core.info_metrics import SUCCESS
from epg.evaluate.bootstrap import Estimate
from epg.evaluate.seeds import ENOUGH_SEEDS, SeedResults, SweepResults
from epg.reports.figures import COLOURS, as_label, figure_in
from epg.reports.results import Report, as_report, report_of
from epg.reports.tables import (
    Figures,
    Results,
    digits_for,
    failures_in,
    figures,
    footnotes_of,
    metric_cell,
    what_was_tested,
)

UNLEARNED = ("before", "prior", "teacher")  # a table shows no gain over these


def seed_table(pooled: SeedResults) -> Results:
    first = pooled.results[0]
    gains = {row: x for row, x in pooled.improvements.items() if row not in UNLEARNED}
    form, keys = (
        f".{digits_for(pooled.returns('theta').ravel())}f",
        list(pooled.summaries["theta"].metrics),
    )
    seconds, rows = _cpu_seconds(pooled), []
    for row in (row for row in first.rows if row in pooled.summaries):
        mean, iqm, metrics = pooled.summaries[row]
        cells: list[str] = [figures(form, *mean), figures(form, *iqm), *[""] * bool(gains)]
        cells += [metric_cell(*metrics[key], key == SUCCESS) for key in keys]
        if seconds:
            cells.append(Figures(f"{seconds[row]:.2f}", seconds[row]) if row in seconds else "")
        failures = failures_in(np.concatenate([each.scores[row] for each in pooled.results]))
        rows.append([row, *cells, first.rows[row] + failures])
    titles = ["mean return", "IQM", *["P(better)"] * bool(gains), *keys]
    titles += ["CPU s a lifetime"] * bool(seconds)
    for control, (row, gain, probability) in gains.items():
        cells = [figures(form, *gain), "", figures(".2f", *probability)]
        rows.append([f"{row} - {control}", *cells, *[""] * (len(titles) - 3), "paired by task"])
    by_seed = zip(pooled.seeds, pooled.returns("theta").mean(1), strict=True)
    footnotes = [
        "In brackets: 95% intervals over seeds and tasks. IQM is the interquartile mean"
        + ". P(better) is the probability of improvement" * bool(gains),
        "Theta's mean by seed: " + ", ".join(f"{mean:{form}} ({seed})" for seed, mean in by_seed),
        *_caveats(pooled),
        *dict.fromkeys(note for each in pooled.results for note in footnotes_of(each)),
    ]
    return Results(_heading(pooled.name, pooled), titles, rows, footnotes)


def sweep_table(sweep: SweepResults) -> Results:
    form, rows = f".{digits_for(sweep.winner.returns('theta').ravel())}f", []
    for cell, selection in zip(sweep.cells, sweep.selection, strict=True):
        mean, iqm, _ = cell.summaries["theta"]
        numbers = [
            Figures(f"{selection:{form}}", selection),
            figures(form, *mean),
            figures(form, *iqm),
        ]
        count = Figures(str(len(cell.results)), len(cell.results))
        failures = failures_in(np.concatenate([each.scores["theta"] for each in cell.results]))
        remark = ("the winner" * (cell is sweep.winner) + failures).removeprefix("; ")
        rows.append([cell.name, count, *numbers, remark])
    first = sweep.winner.results[0]
    heading = (
        f"{sweep.name} on {first.target.task.env}: {what_was_tested(first)}, seed {first.seed}"
    )
    chosen = (
        "on selection tasks, which no other column uses"
        if sweep.is_on_other_tasks
        else "under selection seeds, which no other column uses. The family's tasks recur, so "
        "some of those are the same"
    )
    footnotes = [f"The winner has the highest return {chosen}"]
    footnotes += dict.fromkeys(note for cell in sweep.cells for note in _caveats(cell))
    return Results(heading, ["seeds", "selection", "mean return", "IQM"], rows, footnotes)


def seed_report(pooled: SeedResults) -> Report:
    reports = [report_of(each) for each in pooled.results]
    document = {key: value for key, value in reports[0].items() if key not in ("results", "greedy")}
    document |= {
        "seeds": pooled.seeds,
        "enough_seeds": pooled.has_enough_seeds,
        "results": {},
    }
    for row, (mean, iqm, metrics) in pooled.summaries.items():
        document["results"][row] = {
            **_with_interval("mean", "ci95", mean),
            **_with_interval("iqm", "iqm_ci95", iqm),
            "returns": [each.results[row].returns for each in reports],
            "failed": sum(each.results[row].failed for each in reports),
            "metrics": {
                key: _with_interval("mean", "ci95", each)
                | {"values": [r.results[row].metrics.get(key, {}).get("values") for r in reports]}
                for key, each in metrics.items()
            },
        }
    for row, seconds in _cpu_seconds(pooled).items():
        document["results"][row]["cpu_s"] = seconds
    document["improvement"] = {
        row: _with_interval("probability", "ci95", each.probability)
        | _with_interval("gain", "gain_ci95", each.gain)
        for row, each in pooled.improvements.items()
    }
    return as_report(
        document | {"name": pooled.name, "missing": pooled.missing, "unfinished": pooled.unfinished}
    )


def sweep_report(sweep: SweepResults) -> Report:
    """The winner's, with every cell's beside it."""
    pairs = zip(sweep.cells, sweep.selection, strict=True)
    cells = [seed_report(cell) | {"selection": selection} for cell, selection in pairs]
    return as_report(seed_report(sweep.winner) | {"winner": sweep.winner.name, "sweep": cells})


def plot_seeds(path: Path, groups: Sequence[SeedResults]) -> None:
    """Theta of each of these groups, and the controls of the first."""
    first = groups[0]
    lines = [(as_label(each.name) if groups[1:] else "theta", each, "theta") for each in groups]
    lines += [
        (row, first, row) for row in first.results[0].rows if row in first.rows and row != "theta"
    ]
    with figure_in(path, 7.0, 1.6 + 0.35 * len(lines)) as figure:
        means, iqms = figure.subplots(1, 2, sharey=True)
        for y, (_, group, row) in enumerate(lines):
            colour = COLOURS[0] if row == "theta" else "0.4"
            for axes, (value, low, high) in zip(
                (means, iqms), group.summaries[row][:2], strict=True
            ):
                axes.barh(y, high - low, 0.6, low, color=colour, alpha=0.3)
                axes.vlines(value, y - 0.3, y + 0.3, color=colour)
                axes.use_sticky_edges = False
            if np.ptp(by_seed := group.returns(row).mean(1)):
                means.plot(by_seed, np.full(len(by_seed), y), ".", color=colour)
        means.set_yticks(range(len(lines)), [label for label, _, _ in lines])
        means.set(xlabel="mean return; dots: the seeds", ylim=(len(lines) - 0.5, -0.5))
        iqms.set_xlabel("interquartile mean")
        tested = first.results[0]
        title = f"{tested.target.task.env}, {what_was_tested(tested)}"
        figure.suptitle(f"{title}: 95% intervals over seeds and tasks", fontsize=10, wrap=True)


def _with_interval(name: str, interval: str, estimate: Estimate) -> dict[str, Any]:
    value, *bounds = (None if np.isnan(number) else number for number in estimate)
    return {name: value, interval: bounds}


def _cpu_seconds(pooled: SeedResults) -> dict[str, float]:
    times = [each.cpu_seconds() for each in pooled.results]
    return {
        row: float(np.median([x[row] for x in times if row in x]))
        for row in times[0]
        if row in pooled.rows
    }


def _heading(name: str, pooled: SeedResults) -> str:
    first, count = pooled.results[0], len(pooled.results)
    tested = f"{name} on {first.target.task.env}: {count} seed{'s' * (count > 1)}"
    return ", ".join(
        filter(None, [tested, what_was_tested(first), first.setup, f"test seed {first.seed}"])
    )


def _caveats(pooled: SeedResults) -> list[str]:
    notes = [f"{run} has no theta, and is left out" for run in pooled.missing]
    notes += [f"{run} has not run to its end, and is tested as it is" for run in pooled.unfinished]
    if (count := len(pooled.results)) == 1:
        notes.append("One is too few seeds to tell: its intervals cover the tasks alone")
    elif count < ENOUGH_SEEDS:
        notes.append(
            f"{count} are too few seeds to tell how runs vary. Train {ENOUGH_SEEDS} or more"
        )
    return notes
