"""Statistics over seeds and tasks, and the tables that hold them."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from support import need_program, run

from epg.evaluate import bootstrap
from epg.reports import table_files
from epg.reports.tables import Figures, Results, figures


def test_the_figures_are_rliables():
    """The values are from rliable 1.2.0's aggregate_iqm and probability_of_improvement."""
    ours = np.arange(35.0).reshape(5, 7) ** 2 % 23
    theirs = np.arange(35.0).reshape(5, 7) * 5 % 17
    assert bootstrap.interquartile_mean(ours) == pytest.approx(7.315789473684211)
    assert bootstrap.probability_of_improvement(ours, theirs) == pytest.approx(0.45714285714285713)


@pytest.mark.parametrize(("of_seeds", "of_tasks"), [(3, 0.3), (1, 2), (0, 1)])
def test_with_5_seeds_the_interval_covers_the_truth(of_seeds, of_tasks, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 100)
    rng, widths, covered = np.random.default_rng(0), [], 0
    for _ in range(200):
        returns = (
            rng.normal(0, of_seeds, (5, 1))
            + rng.normal(0, of_tasks, 32)
            + rng.normal(0, 1, (5, 32))
        )
        _, low, high = bootstrap.estimate(bootstrap.mean, returns)
        covered, widths = covered + (low < 0 < high), [*widths, high - low]
    assert covered >= 180
    error = np.sqrt(of_seeds**2 / 5 + of_tasks**2 / 32 + 1 / 160)
    assert np.mean(widths) < 1.5 * 2 * 1.96 * error


def test_a_certain_win_on_few_tasks_is_not_reported_as_certain():
    value, low, high = bootstrap.estimate_share(
        bootstrap.probability_of_improvement, np.ones((5, 4)), np.zeros((5, 4))
    )
    assert (value, high) == (1, 1)
    assert low == pytest.approx(0.51, abs=0.01)


HOSTILE = r"=1+1 \input{x} & 50% $_#^~ <b>|*a*|`--` [x](y) é 实验" + "\nnext"
TABLE = Results(
    HOSTILE,
    ["mean", HOSTILE],
    [
        [HOSTILE, figures(".1f", -1.25, -2, 0.5), "", HOSTILE],
        ["[1]", "none", Figures("3%", 0.03), ""],
    ],
    [HOSTILE],
)


def test_a_sheet_has_whole_numbers_in_their_own_columns_and_no_formula():
    titles, first, _ = csv.reader(io.StringIO(table_files.as_csv([TABLE])))
    assert titles[2:5] == ["mean", "mean low", "mean high"]
    assert first[2:5] == ["-1.25", "-2.0", "0.5"]
    assert all(text.startswith("'=1+1 ") for text in (*first[:2], first[-1], titles[5]))


def test_markdown_shows_a_users_text_as_it_was_typed():
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse(table_files.as_markdown([TABLE]))
    spans = [each.children for each in tokens if each.type == "inline"]
    assert {part.type for span in spans for part in span} == {"text"}
    texts = ["".join(part.content for part in span) for span in spans]
    assert (len(texts), texts.count(HOSTILE.replace("\n", " "))) == (14, 3)


@pytest.mark.slow
def test_latex_compiles_with_no_package_and_runs_none_of_a_users_text():
    table_files.write_tables(Path("table.tex"), [TABLE, TABLE])
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}\end{document}"
    )
    run(need_program("pdflatex", "texlive-latex-base"), "-halt-on-error", "paper.tex")
    assert "Missing character" not in Path("paper.log").read_text(errors="replace")
