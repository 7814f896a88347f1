"""Shows a run's progress: a bar on a terminal, and plain lines anywhere else."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from time import monotonic

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.statistics import digits_for
from epg.runs.loop import Callback, Status
from epg.runs.metrics import start_row


def on_a_terminal() -> bool:
    """Open MPI gives a rank a terminal as its standard output even when that goes to a file."""
    return sys.stdout.isatty() and sys.stderr.isatty()


class TimeLeft:
    """Goes by the pace since this process's first epoch, which compiling makes slow."""

    def __init__(self, progress: float) -> None:
        self._since = (monotonic(), progress)
        self._warm = False

    def skip(self, progress: float) -> None:
        """This much more turns out to have been done before."""
        self._since = self._since[0], self._since[1] + progress

    def after(self, progress: float) -> str:
        now, (then, earlier) = monotonic(), self._since
        if not self._warm:
            self._since, self._warm = (now, progress), True
        seconds = (now - then) * (1 - progress) / max(progress - earlier, 1e-9)
        return f"{timedelta(seconds=round(seconds))} left"


@contextmanager
def show_progress(progress: float) -> Iterator[Callback]:
    """`progress` is how much of the run was done before."""
    time_left = TimeLeft(progress)
    if not on_a_terminal():

        def print_line(status: Status) -> None:
            for start in _start_lines(status):
                print(f"{0:4.0%}  {start}")
            line = f"{status.progress:4.0%}  {summary(status.rows[-1])}"
            print(f"{line}  {time_left.after(status.progress)}", flush=True)

        yield print_line
        return

    from rich.progress import BarColumn, Progress, TaskProgressColumn

    with Progress(BarColumn(20), TaskProgressColumn(), "{task.description}") as bar:
        task = bar.add_task("starting", total=1, completed=progress)  # type: ignore[arg-type]

        def move_bar(status: Status) -> None:
            row = status.rows[-1]
            for start in _start_lines(status):
                bar.console.print(start, highlight=False)
            if (
                math.isfinite(row["test_return"])
                or row.get("non_finite")
                or row.get("skipped_steps")
            ):
                bar.console.print(summary(row), highlight=False)
            text = _headline(row)
            left = time_left.after(status.progress)
            bar.update(task, completed=status.progress, description=f"{text}  {left}")

        yield move_bar


@contextmanager
def show_progress_of_all(names: Sequence[str]) -> Iterator[Callable[[int, float], Callback]]:
    """Yields what gives a run its callback, from its number and how much of it was done before."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    done, time_left = [0.0] * len(names), TimeLeft(0.0)
    text = TextColumn("{task.description}", markup=False)
    bars = Progress(BarColumn(20), TaskProgressColumn(), text, disable=not on_a_terminal())
    with nullcontext() if bars.disable else bars:
        overall = bars.add_task("all runs", total=len(names))

        def callback_for(number: int, before: float) -> Callback:
            done[number], name = before, names[number]
            time_left.skip(before / len(names))
            bar = bars.add_task(name, total=100, completed=round(100 * before), visible=before < 1)

            def show(status: Status) -> None:
                done[number], line = status.progress, f"{name}: {summary(status.rows[-1])}"
                left = time_left.after(share := sum(done) / len(names))
                bars.update(overall, completed=sum(done), description=f"all runs  {left}")
                bars.update(
                    bar, completed=100 * done[number], description=line, visible=done[number] < 1
                )
                for start in _start_lines(status) if bars.disable else ():
                    print(f"{share:4.0%}  {name}: {start}")
                if bars.disable or status.progress == 1:
                    print(f"{share:4.0%}  {line}  {left}", flush=True)

            return show

        yield callback_for


def _start_lines(status: Status) -> list[str]:
    """One, if the first epoch has just ended."""
    start = start_row(status.rows[-1])
    return [f"epoch 0  the start  test {_rounded(start['test_return'])}"] if start else []


def _rounded(score: float) -> str:
    return "failed" if math.isnan(score) else f"{score:.{digits_for(np.array([score]))}f}"


def _headline(row: Metrics) -> str:
    mean = row["return_mean"]
    nothing = "no return" if row.get("non_finite") else "no episode has ended"
    outcome = nothing if math.isnan(mean) else f"return {_rounded(mean)}"
    return f"epoch {row['epoch']}  {outcome}"


def summary(row: Metrics) -> str:
    parts = [_headline(row)]
    if row.get("ppo_share"):
        parts.append(f"PPO share {row['ppo_share']:.2f}")
    if row.get("non_finite"):
        parts.append(f"non-finite {row['non_finite']}")
    if row.get("skipped_steps"):
        parts.append(f"gradient steps skipped as non-finite {row['skipped_steps']}")
    if row.get("updates") == 0:
        parts.append("warming up, so nothing is learned yet")
    if "sampling_s" in row and 0 in (row.get("learning_rate"), row.get("max_kl")):
        parts.append("the step size has fallen to 0, so nothing is learned")
    if row.get("flat") and math.isfinite(row["return_mean"]):
        parts.append("rewards were flat, so nothing was learned")
    if math.isfinite(row["test_return"]):
        parts.append(f"test {_rounded(row['test_return'])}")
    return "  ".join(parts)
