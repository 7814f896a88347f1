"""What makes a figure fit for a paper, and the checks that its file can be written."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from epg.core.errors import UsageError
from epg.core.statistics import finite_mean, interval_95
from epg.reports.text import legible, shortened
from epg.thetas.archive import atomic_write

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
SUFFIXES = (".png", ".svg", ".pdf")
LONGEST_NAME, LEGEND_WIDTH = 40, 100  # characters
TITLE_LETTERS_AN_INCH, MOST_LINES, LINE_INCHES = 10, 6, 0.17
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # TrueType; many publishers refuse the default, Type 3
    "svg.hashsalt": "epg",  # so that the same figure gives the same file
    "text.parse_math": False,  # a $ in a name is a $
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def figure_in(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield a figure of this many inches, and then save it."""
    from matplotlib import rc_context  # slow to import
    from matplotlib.figure import Figure

    with rc_context(STYLE):
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        _make_texts_plain(figure)
        kind = path.suffix[1:].lower()
        with atomic_write(path) as file:
            figure.savefig(file, format=kind, dpi=200, metadata=UNDATED.get(kind))


def _make_texts_plain(figure: Any) -> None:
    """Any text may be a user's. We wrap titles, since Matplotlib would read them as maths."""
    from matplotlib.font_manager import FontProperties, findfont, get_font
    from matplotlib.text import Text

    glyphs = get_font(findfont(FontProperties())).get_charmap()

    def plain(text: str) -> str:
        return "\n".join(legible(line, lambda c: ord(c) in glyphs) for line in text.split("\n"))

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if hasattr(formatter := axis.get_major_formatter(), "func"):  # the ticks have names
            axis.set_major_formatter(lambda *tick, name=formatter.func: plain(name(*tick)))
    for text in figure.findobj(Text):
        text.set_text(plain(text.get_text()))
        if text.get_wrap():
            letters = round(TITLE_LETTERS_AN_INCH * figure.get_figwidth())
            lines = textwrap.wrap(shortened(text.get_text(), MOST_LINES * letters), letters)
            text.set(text="\n".join(lines), wrap=False)
            figure.set_figheight(figure.get_figheight() + LINE_INCHES * len(lines[2:]))


@contextmanager
def axes_in(
    path: Path, title: str, x_title: str, y_title: str, columns: int = 4, panels: int = 0
) -> Iterator[Any]:
    """Yield a figure's first axes. What is drawn with a label joins a legend of these `columns`.

    The figure's further axes are `panels` small ones to its right.
    """
    with figure_in(path, 8.5 if panels else 6.5, 4.0) as figure:
        mosaic = [[0, 0, 0, place + 1] for place in range(panels)] or [[0]]
        axes = figure.subplot_mosaic(mosaic)[0]
        axes.set_prop_cycle(color=COLOURS)
        axes.set_title(title, wrap=True)
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.locator_params(axis="x", integer=True, nbins=8, min_n_ticks=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        yield axes
        for label in figure.legend(loc="outside lower center", ncols=columns).get_texts():
            width = LEGEND_WIDTH // min(columns, 2)
            label.set_text(textwrap.fill(shortened(label.get_text(), MOST_LINES * width), width))


def as_label(theta: str) -> str:
    """Short enough for a legend, which would also leave out a name that starts with _."""
    name = theta.removesuffix("/thetas/best.npz")
    return f" {name}" if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


def pen(number: int) -> dict[str, str]:
    """Dashes differ as well as colours, for print in grey."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


def mean_and_interval(samples: np.ndarray) -> np.ndarray:
    """[3, X] the mean and its 95% interval at each place, of what is finite in `samples` [N, X]."""
    known = [each[np.isfinite(each)] for each in samples.T]
    bounds = [interval_95(each) if len(each) else (np.nan, np.nan) for each in known]
    return np.vstack([finite_mean(samples), *np.reshape(bounds, (-1, 2)).T])


def draw_band(axes: Any, x: np.ndarray, samples: np.ndarray, **style: Any) -> Any:
    """Draw `mean_and_interval`, and return the mean's line."""
    mean, low, high = mean_and_interval(samples)
    (line,) = axes.plot(x, mean, **({"marker": "o"} if len(x) == 1 else {}) | style)
    if len(x) == 1:
        axes.vlines(x, low, high, color=line.get_color(), alpha=0.5)
    else:
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    return line


def refuse_other_suffix(what: str, file: Path, suffixes: Sequence[str]) -> None:
    if file.suffix.lower() not in suffixes:
        example = file.stem + suffixes[0]
        raise UsageError(f"a {what} must end in {' or '.join(suffixes)}, as in {example}.")


def make_room_for(what: str, file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write the {what} {file}: {error.strerror}.") from error
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"cannot write the {what} {file}. Choose another place.")
