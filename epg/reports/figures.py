"""What makes a figure fit for a paper, and any text of a user's fit to be shown."""

import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from epg.core.errors import UsageError
from epg.core.statistics import finite_mean, interval_95
from epg.runs.thetas.archive import atomic_write

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
SUFFIXES = (".png", ".svg", ".pdf")
COLUMN, TWO_COLUMNS, PIXELS = 3.25, 6.75, 1300  # inches, as ICML has them; and a PNG's width
LETTERS_AN_INCH, MOST_LINES, LINE_INCHES = 15, 8, 0.14
MARGIN, HANDLE_LETTERS = 0.6, 7  # left of the axes, in inches; and before a label
DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1,
    "legend.handlelength": 2.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # TrueType; many publishers refuse the default, Type 3
    "svg.hashsalt": "epg",  # so that the same figure gives the same file
    "text.parse_math": False,  # a $ in a name is a $
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def legible(text: str, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """On one line. A character that the medium lacks, or might obey, is spelt out, as U+5B9E."""

    def shown(character: str) -> str:
        if character.isspace():
            return " "
        is_shown = character.isprintable() and can_show(character)
        return character if is_shown else f"U+{ord(character):04X}"

    return "".join(map(shown, text))


def shortened(text: str, most: int) -> str:
    """It keeps both its ends."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"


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
            figure.savefig(file, format=kind, dpi=PIXELS / width, metadata=UNDATED.get(kind))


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
            letters = round(LETTERS_AN_INCH * (figure.get_figwidth() - MARGIN))
            lines = textwrap.wrap(shortened(text.get_text(), MOST_LINES * letters), letters)
            text.set(text="\n".join(lines), wrap=False)
            figure.set_figheight(figure.get_figheight() + LINE_INCHES * len(lines[1:]))


@contextmanager
def axes_in(
    path: Path,
    title: str,
    x_title: str,
    y_title: str,
    panels: Sequence[float] = (),
    width: float = COLUMN,
) -> Iterator[Any]:
    """Yield a figure's first axes. What is drawn there with a label joins a legend.

    Its further axes lie below those, and are `panels` inches high.
    """
    height = 0.8 + 0.45 * width
    with figure_in(path, width, height + sum(panels) + 0.45 * len(panels)) as figure:
        ratios = [height - 0.6, *panels]
        axes = figure.subplots(len(ratios), squeeze=False, height_ratios=ratios)[0, 0]
        axes.set_prop_cycle(color=COLOURS)
        axes.set_title(title, wrap=True)
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.locator_params(axis="x", integer=True, nbins=round(1.5 * width), min_n_ticks=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        yield axes
        add_legend(figure, *axes.get_legend_handles_labels())


def add_legend(figure: Any, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the axes, in as many columns as fit. The figure grows to make room for it."""
    letters = round(LETTERS_AN_INCH * figure.get_figwidth()) + HANDLE_LETTERS  # in smaller type
    longest = letters - HANDLE_LETTERS
    texts = [textwrap.fill(shortened(each, MOST_LINES * longest), longest) for each in labels]
    columns = int(np.clip(letters // (max(map(len, texts), default=0) + HANDLE_LETTERS), 1, 4))
    lines = -(-sum(text.count("\n") + 1 for text in texts) // columns)
    figure.set_figheight(figure.get_figheight() + LINE_INCHES * lines)
    figure.legend(handles, texts, loc="outside lower center", ncols=columns)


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
    return draw_interval(axes, x, *mean_and_interval(samples), **style)


def draw_interval(
    axes: Any, x: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray, /, **style: Any
) -> Any:
    (line,) = axes.plot(x, mean, **({"marker": "o"} if len(x) == 1 else {}) | style)
    if len(x) == 1:
        axes.vlines(x, low, high, color=line.get_color(), alpha=0.5)
    else:
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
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
