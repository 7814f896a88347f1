"""A test of several seeds, or of a sweep, as a table, as plain data and as a figure."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from epg.core.info_metrics import SUCCESS
from epg.core.statistics import digits_for
from epg.evaluate.bootstrap import Estimate
from epg.evaluate.result import is_the_start
from epg.evaluate.seeds import ENOUGH_SEEDS, SeedResults, SweepResults
from epg.reports.by_episode import episode_tables, episodes_as_data, plot_episodes
from epg.reports.figures import COLOURS, COLUMN, LINE_INCHES, figure_in
from epg.reports.result_plots import CONTROLS
from epg.reports.results import Report, as_report, report_of
from epg.reports.tables import (
    Figures,
    Results,
    cost_in_words,
    failures_in,
    figures,
    footnotes_of,
    metric_cell,
    pairing,
    particulars,
    share_cell,
    what_was_tested,
)
from epg.runs.thetas.names import method_of, told_apart, without_folders

UNLEARNED = ("before", "teacher")  # a table shows no gain over these
UNFINISHED = "{} is unfinished: it has not run to its end, and is tested as it is"
NO_THETA = "{} is missing: it has no theta, and is left out"
TICK_WIDTH = 22  # letters


def seed_tables(pooled: SeedResults) -> list[Results]:
    first = pooled.first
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
        described = "; ".join(
            _by_seed(pooled, [[each.rows.get(row, row)] for each in pooled.results])
        )
        rows.append([row, *cells, described + _failures_in(pooled, row)])
    titles = ["mean return", "IQM", *["P(better)"] * bool(gains), *keys]
    titles += ["CPU s a lifetime"] * bool(seconds)
    for control, (row, gain, probability) in gains.items():
        cells = [figures(form, *gain), "", share_cell(*probability)]
        rows.append(
            [f"{row} - {control}", *cells, *[""] * (len(titles) - 3), pairing(first, control)]
        )
    by_seed = zip(pooled.seeds, pooled.returns("theta").mean(1), strict=True)
    footnotes = [
        "In brackets: 95% intervals over seeds and tasks. IQM is the interquartile mean"
        + ". P(better) is the probability of improvement" * bool(gains),
        "Theta's mean by seed: " + ", ".join(f"{mean:{form}} ({seed})" for seed, mean in by_seed),
        *_notes(pooled),
    ]
    if first.label:
        costs = [[f"Training: {cost_in_words(each, timed=False)}"] for each in pooled.results]
        footnotes += _by_seed(pooled, costs)
    table = Results(_heading(pooled.name, pooled), titles, rows, footnotes)
    return [table, *episode_tables(pooled.name, pooled.results)]


def sweep_table(sweep: SweepResults) -> Results:
    form, rows = f".{digits_for(sweep.leader.returns('theta').ravel())}f", list[list[str]]()
    every = [cell.first for cell in sweep.cells]
    for cell, selection in zip(sweep.cells, sweep.selection, strict=True):
        mean, iqm, _ = cell.summaries["theta"]
        numbers = [
            Figures(str(len(cell.results)), len(cell.results)),
            Figures(f"{selection:{form}}", selection),
            figures(form, *mean),
            figures(form, *iqm),
        ]
        remark = "the winner" if cell is sweep.winner else "cannot win" * (not cell.is_complete)
        remark += _losses_of(cell) + _failures_in(cell) + particulars(cell.first, every)
        rows.append([cell.name, *numbers, remark.lstrip("; ")])
    rows += [[name, Figures("0", 0), "", "", "", "every run missing"] for name in sweep.absent]
    env, seed = every[0].env, every[0].seed
    heading = f"{sweep.name} on {env}: {what_was_tested(*every)}, seed {seed}"
    titles = ["seeds", "selection", "mean return", "IQM"]
    return Results(heading, titles, rows, _sweeps_notes(sweep))


def _sweeps_notes(sweep: SweepResults) -> list[str]:
    chosen = (
        "on selection tasks, which no other column uses"
        if sweep.is_on_other_tasks
        else "under selection seeds, which no other column uses. The family's tasks recur, so "
        "some of those are the same"
    )
    notes = [f"The winner has the highest return {chosen}"]
    if not all(cell.is_complete for cell in sweep.cells):
        notes.append(
            "Only a value whose runs are all finished can win"
            + ", so none does" * (not sweep.winner)
        )
    if (shared := sweep.shared_seeds) and any(set(cell.seeds) - shared for cell in sweep.cells):
        notes.append(f"The selection uses the seeds that they share: {sorted(shared)}")
    notes += dict.fromkeys(note for cell in sweep.cells for note in _caveats(cell))
    notes += [NO_THETA.format(run) for run in chain(*sweep.absent.values())]
    for cell in sweep.cells:
        own = _by_seed(cell, [each.notes for each in cell.results])
        notes += [f"{cell.name}: {note}" for note in own]
    return notes


def seed_report(pooled: SeedResults) -> Report:
    reports = [report_of(each) for each in pooled.results]
    shared = report_of(pooled.first).items()
    document = {key: value for key, value in shared if key not in ("results", "greedy")}
    document |= {
        "seeds": pooled.seeds,
        "enough_seeds": pooled.has_enough_seeds,
        "notes": _notes(pooled),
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
        if all(row in each.episodes for each in pooled.results):
            episodes = episodes_as_data(pooled.results, row, by_seed=True)
            document["results"][row]["episodes"] = episodes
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
    """The leader's, with every cell's beside it."""
    pairs = zip(sweep.cells, sweep.selection, strict=True)
    cells = [seed_report(cell) | {"selection": selection} for cell, selection in pairs]
    of_them_all = {
        "missing": [*chain(*(cell.missing for cell in sweep.cells), *sweep.absent.values())],
        "unfinished": [*chain(*(cell.unfinished for cell in sweep.cells))],
        "notes": list(dict.fromkeys([*_sweeps_notes(sweep), *_notes(sweep.leader)])),
        "winner": sweep.winner and sweep.winner.name,
        "sweep": cells,
    }
    return as_report(seed_report(sweep.leader) | of_them_all)


def plot_seeds(path: Path, groups: Sequence[SeedResults], sweeps: Sequence[SweepResults]) -> None:
    """Theta of each of these groups, and the controls of the first."""
    winners = [any(each is sweep.winner for sweep in sweeps) for each in groups]
    first = (groups := seeds_for_paper(groups))[0]
    if first.first.episodes:
        plot_episodes(path, [each.results for each in groups])
        return
    every = [each.first for each in groups]
    lines = [
        (
            each.name
            + ", at its runs' start" * all(is_the_start(x.target.theta) for x in each.results)
            + "; the winner" * is_the_winner
            + particulars(each.first, every)
            + _losses_of(each),
            each,
            "theta",
        )
        for each, is_the_winner in zip(groups, winners, strict=True)
    ]
    controls = [row for row in first.results[0].rows if row in first.rows and row != "theta"]
    lines += [(_name_of_row(first, row), first, row) for row in controls]
    labels = [fill(label + _failures_in(group, row), TICK_WIDTH) for label, group, row in lines]
    height = LINE_INCHES * len(lines) * (0.5 + max(label.count("\n") + 1 for label in labels))
    with figure_in(path, COLUMN, 0.7 + height) as figure:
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
        means.set_yticks(range(len(lines)), labels)
        means.set(xlabel="mean return", ylim=(len(lines) - 0.5, -0.5))
        iqms.set_xlabel("IQM")
        title = f"{every[0].env}, {what_was_tested(*every)}"
        title += ": 95% intervals over seeds and tasks. Dots are seeds"
        title += ". Grey rows belong to the first" * bool(groups[1:] and controls)
        title += "".join(f". Missing: {name}" for sweep in sweeps for name in sweep.absent)
        figure.suptitle(title, wrap=True)


def _name_of_row(pooled: SeedResults, row: str) -> str:
    return CONTROLS.get(row) or pooled.results[0].rows[row]


def seeds_for_paper(groups: Sequence[SeedResults]) -> list[SeedResults]:
    """As `result.for_paper`."""
    methods = [method_of(each.results[0].target.theta) for each in groups]
    names = [  # a cell's own name has its algorithm, if the cells differ in that
        each.cell
        if each.cell.startswith(method.split()[0])
        else f"{method}, {each.cell}".rstrip(", ")
        for each, method in zip(groups, methods, strict=True)
    ]
    folders = [each.results[0].target.theta.path.absolute().parents[2] for each in groups]
    return [
        replace(
            each,
            name=name,
            results=[replace(result, label=name) for result in each.results],
            missing=list(map(without_folders, each.missing)),
            unfinished=list(map(without_folders, each.unfinished)),
        )
        for each, name in zip(groups, told_apart(names, folders), strict=True)
    ]


def sweep_for_paper(sweep: SweepResults) -> SweepResults:
    absent = {name: list(map(without_folders, runs)) for name, runs in sweep.absent.items()}
    name = method_of(sweep.leader.results[0].target.theta)
    return sweep._replace(name=name, cells=seeds_for_paper(sweep.cells), absent=absent)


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
    first, count = pooled.first, len(pooled.results)
    planned = count + len(pooled.missing)
    seeds = f"{count} of " * (count < planned) + f"{planned} seed{'s' * (planned > 1)}"
    tested = f"{name} on {first.env}: {seeds}"
    return ", ".join(
        filter(None, [tested, what_was_tested(first), first.setup, f"test seed {first.seed}"])
    )


def _by_seed(pooled: SeedResults, texts: Sequence[Sequence[str]]) -> list[str]:
    """Each of the seeds' texts once. One that is not true of them all names its seeds."""
    seeds_of: dict[str, list[int]] = {}
    for seed, of_seed in zip(pooled.seeds, texts, strict=True):
        for text in of_seed:
            seeds_of.setdefault(text, []).append(seed)
    return [
        text + f" (seed {', '.join(map(str, seeds))})" * (seeds != pooled.seeds)
        for text, seeds in seeds_of.items()
    ]


def _failures_in(pooled: SeedResults, row: str = "theta") -> str:
    return failures_in(np.concatenate([each.scores[row] for each in pooled.results]))


def _losses_of(pooled: SeedResults) -> str:
    runs = len(pooled.results) + len(pooled.missing)
    counts = {"missing": len(pooled.missing), "unfinished": len(pooled.unfinished)}
    return "".join(f"; {count} of {runs} runs {how}" for how, count in counts.items() if count)


def _notes(pooled: SeedResults) -> list[str]:
    return [*_caveats(pooled), *_by_seed(pooled, list(map(footnotes_of, pooled.results)))]


def _caveats(pooled: SeedResults) -> list[str]:
    notes = list(map(NO_THETA.format, pooled.missing))
    notes += map(UNFINISHED.format, pooled.unfinished)
    if (count := len(pooled.results)) == 1:
        notes.append("One is too few seeds to tell: its intervals cover the tasks alone")
    elif count < ENOUGH_SEEDS:
        advice = f". Train {ENOUGH_SEEDS} or more" * (not pooled.first.label)
        notes.append(f"{count} are too few seeds to tell how runs vary{advice}")
    return notes
