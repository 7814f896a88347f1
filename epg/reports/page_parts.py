"""Puts a test's tables, plots and video into the report of each run that it tested."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from epg.learning.meta_recipe import Adapter
from epg.reports import markup
from epg.reports.comparison import plot_comparison
from epg.reports.page import Part, optional, write_page
from epg.reports.tables import results_of
from epg.reports.trial_plots import plot_test
from epg.runs.folder import RunFolder
from epg.runs.trial import Trial

LARGEST_VIDEO_MB = 50


def add_to_reports(trials: Sequence[Trial], video: Path | None) -> list[Path]:
    """Return the pages. A folder stripped of its plots and its report is left as it is."""
    by_folder: dict[RunFolder, list[Trial]] = {}
    for trial in trials:
        folder = RunFolder.of_theta(trial.subject.theta.path)
        if folder and (folder.plots.is_dir() or folder.report.exists()):
            by_folder.setdefault(folder, []).append(trial)
    pages = []
    for folder, own in by_folder.items():
        with optional(folder.report):
            epochs = [trial.subject.theta.meta["epoch"] for trial in own]
            parts = {"test": Part(max(epochs), "".join(map(_test, own)))}
            if video:
                parts["video"] = Part(max(epochs), _video(video, own, len(trials) - len(own)))
            write_page(folder, parts)
            pages.append(folder.report)
    return pages


def _theta_of(trial: Trial) -> str:
    theta = trial.subject.theta
    return f"{theta.path.name}, as of epoch {theta.meta['epoch']}"


def _test(trial: Trial) -> str:
    heading, titles, rows, footnote = results_of(trial)
    with TemporaryDirectory() as scratch:
        draw = plot_comparison if isinstance(trial.subject.plan, Adapter) else plot_test
        draw(picture := Path(scratch, "test.png"), [trial])
        return (
            markup.paragraph(f"{_theta_of(trial)},{heading.removeprefix(trial.subject.name)}.")
            + markup.table(["", *titles, ""], rows)
            + (markup.paragraph(f"{footnote}.", "remark") if footnote else "")
            + markup.embedded(picture, "The test's returns")
        )


def _video(file: Path, trials: Sequence[Trial], others: int) -> str:
    thetas = " and ".join(map(_theta_of, trials)) + (", beside other thetas" if others else "")
    caption = f"{thetas}, on {trials[0].subject.plan.task.env}, seed {trials[0].seed}."
    if file.stat().st_size > LARGEST_VIDEO_MB * 1e6:
        advice = f"At over {LARGEST_VIDEO_MB} MB, {file} is too large for this page."
        return markup.paragraph(f"{caption} {advice} An .mp4 is far smaller than a .gif.")
    return markup.paragraph(caption) + markup.embedded(file, "The policy at work")
