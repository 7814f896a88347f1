"""A run's report.html: one page that needs no other file, with its tests' tables, plots and video.

It is made afresh from the run's folder, where tests leave their parts of it as files.
"""

import fcntl
import hashlib
import html
import json
import math
import os
import shlex
import shutil
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from epg.core.errors import UsageError
from epg.core.info_metrics import COLUMN_ENDINGS, SUCCESS, keys_of_columns
from epg.core.messages import warn
from epg.core.settings import Table, as_text, flat_settings
from epg.core.statistics import digits_for
from epg.evaluate.result import EvalResult, run_folder_of
from epg.reports.figures import legible
from epg.reports.results import plot_thetas, tables_of
from epg.reports.tables import metric_cell, overrides_of
from epg.runs.config.layers import file_layer
from epg.runs.config.secrets import hide_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.metrics import column_from_the_start, verdict
from epg.runs.sheet import Sheet, read_sheet
from epg.runs.thetas.archive import atomic_write, read_meta

MEDIA_TYPES = {".png": "image/png", ".gif": "image/gif", ".mp4": "video/mp4"}

TEMPLATE = Path(__file__).with_name("page.html")
OUR_MARK = '<meta name="generator" content="epg">'
PICTURES = {
    "evolution.png": "Return by epoch",
    "learning.png": "Return by training steps",
    "lifetimes.png": "Return by update, in the periodic tests' lifetimes",
    "metrics.png": "Metrics from info, by training steps",
}
MOST_TESTS = 8  # rows of the periodic ones, beside the best
TURN_S = 5.0  # the longest wait for another job that is writing the page

LARGEST_VIDEO_MB = 50


def escape(text: str) -> str:
    return html.escape(legible(text))


def paragraph(text: str, kind: str = "", command: str = "") -> str:
    code = f" <code>{escape(command)}</code>" if command else ""
    return f"""<p{f' class="{kind}"' if kind else ""}>{escape(text)}{code}</p>\n"""


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first and the last column are text, and the rest numbers."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    lines = line("th", titles) + "".join(line("td", row) for row in rows)
    return f'<div class="scrolls"><table>\n{lines}</table></div>\n'


def definitions(title: str, values: Mapping[str, str]) -> str:
    pairs = (f"<dt>{escape(key)}</dt><dd>{escape(value)}</dd>\n" for key, value in values.items())
    return f"<div><h3>{escape(title)}</h3><dl>\n{''.join(pairs)}</dl></div>\n"


def embed(file: Path, description: str) -> str:
    """A picture or a film, with its bytes in the page."""
    kind = MEDIA_TYPES[file.suffix.lower()]
    source = f'src="data:{kind};base64,{b64encode(file.read_bytes()).decode()}"'
    if kind.startswith("image"):
        return f'<img alt="{escape(description)}" {source}>\n'
    playing = "controls autoplay loop muted playsinline"
    return f'<video aria-label="{escape(description)}" {playing} {source}></video>\n'


class Part(NamedTuple):
    """What a test puts into the page."""

    epoch: int  # of its theta
    html: str


@contextmanager
def optional(what: object) -> Iterator[None]:
    """No result is lost, and no command fails, for the sake of a picture or a page."""
    try:
        yield
    except Exception as error:
        warn(f"{what} was not brought up to date: {getattr(error, 'strerror', None) or error}")


def write_page(folder: RunFolder, parts: Mapping[str, Part], afresh: bool = False) -> None:
    """`parts` have names that start with "test" or "video". Unless `afresh`, others are kept."""
    with _in_turn(folder.path):
        old = folder.report.read_text("utf-8", "replace") if folder.report.exists() else ""
        if old and OUR_MARK not in old:
            raise UsageError("epg did not write the file of that name, and so leaves it alone.")
        if not folder.report_parts.exists():
            folder.report_parts.mkdir()
            if old and not afresh:  # it may hold the only copy of a test
                kept = shutil.copy(folder.report, folder.report_parts / "earlier.html")
                warn(f"{folder.report} is made afresh. The earlier page is kept as {kept}.")
        for name in _read_parts(folder) if afresh else ():
            (folder.report_parts / f"{name}.json").unlink()
        for name, part in parts.items():
            with atomic_write(folder.report_parts / f"{name}.json") as file:
                file.write(json.dumps(part._asdict()).encode())
        page = _page(folder, _read_parts(folder))
        with atomic_write(folder.report) as file:
            file.write(page.encode(errors="replace"))


def _read_parts(folder: RunFolder) -> dict[str, Part]:
    parts = {}
    for file in sorted(folder.report_parts.glob("*.json")):
        with suppress(ValueError, TypeError):  # the page says how to add it
            parts[file.stem] = Part(**json.loads(file.read_bytes()))
    return parts


def _page(folder: RunFolder, parts: Mapping[str, Part]) -> str:
    table, sheet = file_layer(folder.config), read_sheet(folder.progress)
    run, best_file = RunSettings.read(table["run"]), folder.thetas / "best.npz"
    best = read_meta(best_file)["epoch"] if best_file.exists() else None
    command = f"epg test {shlex.quote(str(folder.path))}"
    commands = {"test": command, "video": f"{command} --video video.mp4"}
    pictures = [(folder.plots / name, text) for name, text in PICTURES.items()]
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        {name: _section(name, parts, best, how) for name, how in commands.items()},
        title=escape(f"{run.algo} on {table['task']['env']}"),
        state=paragraph(f"{folder.path.resolve().name}, seed {run.seed}", "remark")
        + paragraph(f"{_state(run, sheet)} {verdict(folder)}".strip()),
        training="".join(embed(file, text) for file, text in pictures if file.exists())
        + _periodic_tests(run, sheet, best),
        settings=_settings(hide_secrets(table)),
        time=escape(time.strftime("%Y-%m-%d at %H:%M %Z")),
    )


def _section(name: str, parts: Mapping[str, Part], best: int | None, command: str) -> str:
    """The plain test or video, and then those with other settings."""
    absent = paragraph(f"There is no {name} yet. To add it:", "remark", command)
    shown = [parts[key] for key in sorted(parts) if key.partition("-")[0] == name]
    return absent * (name not in parts) + "".join(_shown(name, x, best, command) for x in shown)


def _shown(name: str, part: Part, best: int | None, command: str) -> str:
    stale = (
        f"This {name} shows the theta of epoch {part.epoch}, but the run's best is that of epoch "
        f"{best}. For that one:"
    )
    warning = "" if best in (None, part.epoch) else paragraph(stale, "warning", command)
    return warning + part.html


def _state(run: RunSettings, sheet: Sheet) -> str:
    if not sheet.lines:
        return "No epoch has ended."
    epoch, steps, trained, seconds = (
        round(np.nanmax(sheet.column(name)))
        for name in ("epoch", "env_steps", "train_steps", "elapsed_s")
    )
    done = run.progress(epoch, trained)
    state = "Finished" if done == 1 else f"At {math.floor(100 * done)}% of its set length"
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{state} after epoch {epoch:,}, with {steps:,} environment steps in {clock}."


def _periodic_tests(run: RunSettings, sheet: Sheet, best: int | None) -> str:
    if not sheet.lines:
        return ""
    keys = keys_of_columns(sheet.names)
    names = [f"test_{key}{end}" for key in keys for end in COLUMN_ENDINGS]
    names = ["epoch", "env_steps", "test_return", *names]
    tests = np.transpose([column_from_the_start(sheet, name) for name in names])
    if not len(tests := tests[np.isfinite(tests[:, :3]).all(1)]):
        return ""
    shown, digits = tests[:, 0] == best, digits_for(tests[:, 2])
    shown[np.linspace(0, len(tests) - 1, MOST_TESTS).round().astype(int)] = True
    rows = []
    for (epoch, steps, mean), *metrics in tests[shown].reshape(-1, 1 + len(keys), 3).tolist():
        cells = [
            metric_cell(value, low, high, key == SUCCESS)
            for key, (value, low, high) in zip(keys, metrics, strict=True)
        ]
        remark = ", ".join(["the start"] * (epoch == 0) + ["best"] * (epoch == best))
        rows.append([f"{epoch:,.0f}", f"{steps:,.0f}", f"{mean:.{digits}f}", *cells, remark])
    text = (
        f"Periodic tests ({len(rows)} of {len(tests)}), each on {run.test_tasks} tasks or "
        "episodes. They choose the best theta, so its score here flatters it."
    )
    titles = ["epoch", "environment steps", "mean return", *keys, ""]
    return paragraph(text, "remark") + table(titles, rows)


def _settings(table: Table) -> str:
    return "".join(
        definitions(f"[{name}]", {k: as_text(v) for k, v in flat_settings(values).items()})
        for name, values in table.items()
    )


@contextmanager
def _in_turn(folder: Path) -> Iterator[None]:
    """A test may write the page while its run is going, or beside another test."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + TURN_S
    try:
        with suppress(OSError):  # this file system has no locks
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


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
        paragraph(f"{_theta_of(result)},{heading.removeprefix(result.name)}.")
        + table(["", *titles, ""], rows)
        + "".join(paragraph(f"{each}.", "remark") for each in footnotes)
        for heading, titles, rows, footnotes in tables_of(result)
    )
    with TemporaryDirectory() as scratch:
        plot_thetas(picture := Path(scratch, "test.png"), [result])
        return tables + embed(picture, "The test's returns")


def _video(file: Path, results: Sequence[EvalResult], others: int) -> str:
    thetas = " and ".join(map(_theta_of, results)) + (", beside other thetas" if others else "")
    caption = f"{thetas}, on {results[0].target.task.env}, seed {results[0].seed}"
    caption += f"{overrides_of(results[0])}."
    if file.stat().st_size > LARGEST_VIDEO_MB * 1e6:
        advice = f"At over {LARGEST_VIDEO_MB} MB, {file} is too large for this page."
        return paragraph(f"{caption} {advice} An .mp4 is far smaller than a .gif.")
    return paragraph(caption) + embed(file, "The policy at work")
