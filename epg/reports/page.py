"""A run's report.html: one page that needs no other file.

It is made afresh from the run's folder, where tests leave their parts of it as files.
"""

import fcntl
import json
import math
import os
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from epg.config.layers import file_layer
from epg.config.secrets import hide_secrets
from epg.config.settings import RunSettings
from epg.core.errors import UsageError
from epg.core.info_metrics import COLUMN_ENDINGS, SUCCESS, keys_of_columns
from epg.core.settings import Table, as_text, flat_settings
from epg.core.statistics import digits_for
from epg.core.warnings import warn
from epg.reports import markup
from epg.reports.tables import metric_cell
from epg.runs.folder import RunFolder
from epg.runs.sheet import Sheet, read_sheet
from epg.runs.start_score import column_from_the_start, verdict
from epg.thetas.archive import atomic_write, read_meta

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
        title=markup.escape(f"{run.algo} on {table['task']['env']}"),
        state=markup.paragraph(f"{folder.path.resolve().name}, seed {run.seed}", "remark")
        + markup.paragraph(f"{_state(run, sheet)} {verdict(folder)}".strip()),
        training="".join(markup.embed(file, text) for file, text in pictures if file.exists())
        + _periodic_tests(run, sheet, best),
        settings=_settings(hide_secrets(table)),
        time=markup.escape(time.strftime("%Y-%m-%d at %H:%M %Z")),
    )


def _section(name: str, parts: Mapping[str, Part], best: int | None, command: str) -> str:
    """The plain test or video, and then those with other settings."""
    absent = markup.paragraph(f"There is no {name} yet. To add it:", "remark", command)
    shown = [parts[key] for key in sorted(parts) if key.partition("-")[0] == name]
    return absent * (name not in parts) + "".join(_shown(name, x, best, command) for x in shown)


def _shown(name: str, part: Part, best: int | None, command: str) -> str:
    stale = (
        f"This {name} shows the theta of epoch {part.epoch}, but the run's best is that of epoch "
        f"{best}. For that one:"
    )
    warning = "" if best in (None, part.epoch) else markup.paragraph(stale, "warning", command)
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
    return markup.paragraph(text, "remark") + markup.table(titles, rows)


def _settings(table: Table) -> str:
    return "".join(
        markup.definitions(f"[{name}]", {k: as_text(v) for k, v in flat_settings(values).items()})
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
