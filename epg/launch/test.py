"""`epg test`: runs the tests that were asked for, and makes their tables, plots and videos."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from epg.core.errors import UsageError
from epg.core.messages import warn
from epg.core.settings import Table
from epg.core.task_data import name_of
from epg.evaluate import saved_policies, targets
from epg.evaluate.result import EvalResult, EvalTarget, for_paper
from epg.evaluate.seeds import SeedResults, SweepResults
from epg.evaluate.tester import require_a_success
from epg.parallel.executor import Executor
from epg.reports import figures, table_files
from epg.reports import video as videos
from epg.reports.by_episode import methods_by_episode
from epg.reports.figures import make_room_for, refuse_other_suffix
from epg.reports.page import add_to_reports
from epg.reports.results import Report, comparison_tables, plot_thetas, report_of, tables_of
from epg.reports.run_groups import SeedGroup, seed_groups_in
from epg.reports.seed_tables import (
    plot_seeds,
    seed_report,
    seed_tables,
    seeds_for_paper,
    sweep_for_paper,
    sweep_report,
    sweep_table,
)
from epg.reports.tables import Results, print_tables
from epg.reports.video_spec import Script
from epg.runs.config.layers import PathLike, user_path
from epg.runs.thetas import theta_file
from epg.runs.thetas.theta_file import Theta


@dataclass(frozen=True)
class Testing:
    """What `epg.test` was asked for."""

    options: Table
    tasks: int
    episodes: int  # 0 leaves a lifetime's length as it is
    seed: int
    against: Sequence[str]
    compare: bool
    prints: bool
    table: Path | None
    plot: Path | None
    video: Path | None
    render: bool
    policies: Path | None
    trust: bool

    def __post_init__(self) -> None:
        if self.plot:
            refuse_other_suffix("plot", self.plot, figures.SUFFIXES)
        if self.table:
            refuse_other_suffix("table", self.table, list(table_files.FORMATS))


def run_tests(executor: Executor, sources: Sequence[PathLike], asked: Testing) -> list[Report]:
    groups = [seed_groups_in(user_path(source)) for source in sources]
    if not any(groups):
        return _test_thetas(executor, sources, asked)
    if not all(groups):
        raise UsageError("give either folders of seeds or single thetas, not both.")
    if asked.compare or asked.policies:
        raise UsageError("--compare and --policies are for single thetas. Name one of the runs.")
    names = [os.fspath(source) for source in sources]
    return _test_seeds(executor, dict(zip(names, groups, strict=True)), asked)


def _test_thetas(executor: Executor, sources: Sequence[PathLike], asked: Testing) -> list[Report]:
    thetas = list(map(theta_file.load, sources))
    tested = _prepare(executor, thetas, asked)
    plots = {target.PLOT for target in tested}
    compares = asked.compare or "comparison" in plots
    if asked.plot and len(plots) > 1 and not (compares or asked.episodes):
        raise UsageError("a plot shows losses or policies, not both, unless you add --compare.")
    if asked.policies:
        saved_policies.refuse_unfit(asked.policies, tested)
    script = _prepare_outputs(tested, asked)
    results = targets.evaluate_all(
        executor, tested, asked.seed, asked.tasks, asked.against, compares, bool(asked.policies)
    )
    if asked.policies:
        saved_policies.save(asked.policies, results[0])
    side_by_side = asked.compare or (compares and len(sources) > 1 and not asked.episodes)

    def tables(in_a_paper: bool) -> list[Results]:
        shown = for_paper(results) if in_a_paper else results
        compared = comparison_tables(shown) if side_by_side else []
        by_episode = methods_by_episode([[each] for each in for_paper(results)])
        return [*chain(*map(tables_of, shown)), *by_episode, *compared]

    _show(tables, asked)
    if asked.plot:
        plot_thetas(asked.plot, results, compares)
    if script:
        videos.film(script, results)
    # A few tasks for their policies' sake must not take the place of the run's real test.
    _name_files(asked, [] if asked.policies else add_to_reports(results, asked.video))
    return [report_of(result, asked.compare) for result in results]


def _test_seeds(
    executor: Executor, folders: dict[str, list[SeedGroup]], asked: Testing
) -> list[Report]:
    """A folder with several groups is a sweep. Its cells compete where they share their tasks."""
    named = [(name, each) for name, groups in folders.items() for each in groups if each.thetas]
    prepared = [_prepare(executor, group.thetas, asked) for _, group in named]
    tested = [target for each in prepared for target in each]
    script = _prepare_outputs(tested, asked)
    every = targets.evaluate_all(
        executor, tested, asked.seed, asked.tasks, asked.against, pools=True
    )
    results = iter(_with_rivals(every))
    rivals: dict[tuple[str, object], list[SeedResults]] = {}
    for (folder, group), of_group in zip(named, prepared, strict=True):
        found = list(islice(results, len(of_group)))
        for task in dict.fromkeys(target.task for target in of_group):
            of_task = [each for each in found if each.target.task == task]
            pooled = SeedResults(
                group.label or folder, of_task, group.missing, group.unfinished, group.name
            )
            rivals.setdefault((folder, task), []).append(pooled)

    reports, drawn, sweeps, singles = list[Report](), list[SeedResults](), [], []
    for (folder, _), cells in rivals.items():
        absent = {each.label: each.missing for each in folders[folder] if not each.thetas}
        if len(cells) > 1 or (absent and len(folders[folder]) == len(absent) + 1):
            sweep = SweepResults(folder, cells, *_selection(executor, cells, asked), absent)
            sweeps.append(sweep)
            reports.append(sweep_report(sweep))
            drawn += sorted(cells, key=lambda cell: cell is not sweep.leader)
        else:
            alone = replace(cells[0], missing=[*cells[0].missing, *chain(*absent.values())])
            singles.append(alone)
            reports.append(seed_report(alone))
            drawn.append(alone)

    def tables(in_a_paper: bool) -> list[Results]:
        found = []
        for sweep in map(sweep_for_paper, sweeps) if in_a_paper else sweeps:
            found += [sweep_table(sweep), *seed_tables(sweep.leader)]
        found += chain(*map(seed_tables, seeds_for_paper(singles) if in_a_paper else singles))
        return found + methods_by_episode([each.results for each in seeds_for_paper(drawn)])

    _show(tables, asked)
    if asked.plot:
        plot_seeds(asked.plot, drawn, sweeps)
    if script:
        videos.film(script, [filmed := drawn[0].results[0]])
        warn(f"the video is of {filmed.name}.")
    _name_files(asked, [])
    return reports


def _prepare(executor: Executor, thetas: Sequence[Theta], asked: Testing) -> list[EvalTarget]:
    return targets.prepare(executor, thetas, asked.options, asked.trust, asked.episodes)


def _with_rivals(results: Sequence[EvalResult]) -> list[EvalResult]:
    """A failure then counts the same in every run that is tested on one family."""
    seen: dict[object, list[np.ndarray]] = {}
    for result in results:
        seen.setdefault(result.target.task, []).append(result.scores["theta"])
    for scores in seen.values():
        require_a_success({"theta": np.concatenate(scores)}, "tasks")
    return [replace(result, rivals=seen[result.target.task]) for result in results]


def _selection(
    executor: Executor, cells: Sequence[SeedResults], asked: Testing
) -> tuple[list[np.ndarray], bool]:
    """A split that was asked for is the one reported on, so the selection keeps away from it."""
    task = {key: value for key, value in asked.options.get("task", {}).items() if key != "split"}
    first, tested = cells[0].results[0], list[EvalTarget]()
    for cell in cells:
        thetas = [result.target.theta for result in cell.results]
        of_cell = _prepare(executor, thetas, replace(asked, options=asked.options | {"task": task}))
        tested += [target for target in of_cell if target.task.env == first.target.task.env]
    scores, names = targets.selection_scores(executor, tested, asked.seed, asked.tasks)
    by_cell = np.split(scores.mean(1), np.cumsum([len(cell.results) for cell in cells])[:-1])
    return by_cell, names.isdisjoint(map(name_of, first.tasks))


def _prepare_outputs(tested: Sequence[EvalTarget], asked: Testing) -> Script | None:
    """Whatever would keep a file from being made shows before the test."""
    is_filmed = asked.video or asked.render
    if len({target.task for target in tested}) > 1 and (asked.plot or is_filmed):
        raise UsageError("a plot or a video shows one family. Choose it with --env.")
    script = videos.prepare(tested[0].task, asked.video, asked.render) if is_filmed else None
    policy = asked.policies and asked.policies / "task_1.npz"
    for what, file in {"plot": asked.plot, "table": asked.table, "policy": policy}.items():
        if file:
            make_room_for(what, file)
    return script


def _show(tables: Callable[[bool], list[Results]], asked: Testing) -> None:
    """`tables` is told whether they are for a paper, as LaTeX is."""
    if asked.prints:
        print_tables(tables(False))
    if asked.table:
        table_files.write_tables(asked.table, tables(asked.table.suffix.lower() == ".tex"))


def _name_files(asked: Testing, pages: Sequence[Path]) -> None:
    written = {
        "Table": asked.table,
        "Plot": asked.plot,
        "Video": asked.video,
        "Policies": asked.policies,
    }
    for what, where in [*written.items(), *(("Report", page) for page in pages)]:
        if asked.prints and where:
            print(f"{what}: {where}", flush=True)
