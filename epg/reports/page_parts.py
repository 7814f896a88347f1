"""Puts a test's tables, plots and video into the report of each run that it tested."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from epg.evaluate.result import EvalResult, run_folder_of
from epg.reports import markup
from epg.reports.page import Part, optional, write_page
from epg.reports.results import plot_thetas, tables_of
from epg.reports.tables import overrides_of
from epg.runs.folder import RunFolder

LARGEST_VIDEO_MB = 50


def add_to_reports(results: Sequence[EvalResult], video: Path | None) -> list[Path]:
    """Return the pages."""
    by_folder: dict[RunFolder, list[EvalResult]] = {}
    for result in results:
        if folder := run_folder_of(result.target.theta):
            by_folder.setdefault(folder, []).append(result)
    pages = []
    for folder, of_folder in by_folder.items():
        with optional(folder.report):
            epochs = [result.target.theta.meta["epoch"] for result in of_folder]
            # A test with other settings is kept beside the plain one.
            changes = "".join(map(overrides_of, of_folder)).encode(errors="replace")
            changes += b"by episode" * bool(of_folder[0].episodes)
            variant = f"-{hashlib.sha256(changes).hexdigest()[:8]}" if changes else ""
            parts = {f"test{variant}": Part(max(epochs), "".join(map(_test, of_folder)))}
            if video:
                parts[f"video{variant}"] = Part(
                    max(epochs), _video(video, of_folder, len(results) - len(of_folder))
                )
            write_page(folder, parts)
            pages.append(folder.report)
    return pages


def _theta_of(result: EvalResult) -> str:
    theta = result.target.theta
    return f"{theta.path.name}, as of epoch {theta.meta['epoch']}"


def _test(result: EvalResult) -> str:
    tables = "".join(
        markup.paragraph(f"{_theta_of(result)},{heading.removeprefix(result.name)}.")
        + markup.table(["", *titles, ""], rows)
        + "".join(markup.paragraph(f"{each}.", "remark") for each in footnotes)
        for heading, titles, rows, footnotes in tables_of(result)
    )
    with TemporaryDirectory() as scratch:
        plot_thetas(picture := Path(scratch, "test.png"), [result])
        return tables + markup.embed(picture, "The test's returns")


def _video(file: Path, results: Sequence[EvalResult], others: int) -> str:
    thetas = " and ".join(map(_theta_of, results)) + (", beside other thetas" if others else "")
    caption = f"{thetas}, on {results[0].target.task.env}, seed {results[0].seed}"
    caption += f"{overrides_of(results[0])}."
    if file.stat().st_size > LARGEST_VIDEO_MB * 1e6:
        advice = f"At over {LARGEST_VIDEO_MB} MB, {file} is too large for this page."
        return markup.paragraph(f"{caption} {advice} An .mp4 is far smaller than a .gif.")
    return markup.paragraph(caption) + markup.embed(file, "The policy at work")
