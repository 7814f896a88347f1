"""Whatever a user has typed is shown as it was typed."""

import csv
import io
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest

from epg.reports import table_files
from epg.reports.figures import axes_in
from epg.reports.tables import Figures, Results, print_tables

TEXT = "$a_$ \\frac{ $\\$ 实 \x1b[2J \udcff"
SHOWN = "$a_$ \\frac{ $\\$ U+5B9E U+001B[2J U+DCFF"


def test_no_text_of_a_figure_is_maths_or_lacks_a_glyph():
    with (
        warnings.catch_warnings(action="error"),
        axes_in(Path("p.svg"), TEXT, TEXT, TEXT) as axes,
    ):
        axes.plot([0, 1], label=TEXT)
        axes.set_yticks([0], [TEXT])
    ElementTree.parse("p.svg")
    assert Path("p.svg").read_text().count(f"<!-- {SHOWN} -->") == 5


def test_a_title_of_any_length_stays_within_its_figure():
    with axes_in(Path("p.png"), "task.kwargs.grid=" + "[1,2]," * 5000, "x", "y") as axes:
        axes.plot([0, 1], label="line")
    axes.figure.draw_without_rendering()
    title, figure = axes.title.get_window_extent(), axes.figure.bbox
    assert figure.x0 <= title.x0 < title.x1 <= figure.x1
    assert axes.bbox.height > 1.5 * axes.figure.dpi  # inches, as under a title of one line


def test_a_terminal_is_sent_no_command_and_no_name_is_cut_short(capfd):
    print_tables([Results(TEXT, [TEXT], [[TEXT, "1", "#" * 300]], [TEXT])])
    printed = capfd.readouterr().out
    assert "\x1b" not in printed
    assert printed.count("#") == 300


def test_a_metric_with_the_name_of_another_column_keeps_both():
    cells = [Figures("", number) for number in range(3)]
    table = Results("heading", ["row", "seeds", "seeds"], [["theta", *cells, ""]], ["A note"])
    (record,) = csv.DictReader(io.StringIO(table_files.as_csv([table])))
    assert list(record.values()) == ["heading", "theta", "0.0", "1.0", "2.0", "", "A note."]


@pytest.mark.parametrize("note", ["- a", "1. a", "+ a", "    a", "2) a"])
def test_a_note_in_markdown_is_a_paragraph(note):
    from markdown_it import MarkdownIt

    page = MarkdownIt().render(table_files.as_markdown([Results("heading", [], [], [note])]))
    assert page.endswith(f"<p>{note.strip()}.</p>\n")
