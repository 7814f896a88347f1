"""Keeps a run's pictures and its report current while it trains, and however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

from epg.core.errors import WriteError
from epg.reports.page import optional, write_page
from epg.reports.run_plots import plot_run
from epg.runs.loop import Callback, Status
from epg.runs.opening import OpenRun

# Drawing takes half a second of a core that a worker could use.
FIRST_DRAW_AFTER_S, REDRAW_AFTER_S = 10.0, 60.0


@dataclass
class _Upkeep:
    run: OpenRun
    title: str
    afresh: bool  # a page that is there already is of another run
    undrawn: Status | None = None
    due_at: float = field(default_factory=lambda: monotonic() + FIRST_DRAW_AFTER_S)

    def __call__(self, status: Status) -> None:
        self.undrawn = status
        if monotonic() > self.due_at:
            self.due_at = monotonic() + REDRAW_AFTER_S
            self.catch_up()

    def catch_up(self) -> None:
        folder, status, self.undrawn = self.run.folder, self.undrawn, None
        with optional(folder.report):
            self.run.lock.confirm()
            if status:
                with optional(folder.plots):
                    plot_run(folder.plots, self.title, status.rows, status.curves)
            write_page(folder, {}, self.afresh)
            self.afresh = False


@contextmanager
def keeping_reports(run: OpenRun, title: str) -> Iterator[Callback]:
    upkeep = _Upkeep(run, title, afresh=run.start.position.epoch == 0)
    is_writable = True
    try:
        yield upkeep
    except WriteError:
        is_writable = False  # on a full disk, notes about pictures would only hide the error
        raise
    finally:
        if is_writable:
            upkeep.catch_up()
