"""Writes tables as CSV, Markdown or LaTeX. In each, a user's names and values stay text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from textwrap import wrap

from epg.reports.tables import Figures, Results
from epg.thetas.archive import atomic_write

ENDINGS = {1: [""], 2: [" low", " high"], 3: ["", " low", " high"]}  # by the numbers in a cell
LATIN_LETTERS = set(map(chr, range(0xC0, 0x100))) - set("ÐðÞþ") | {"²"}
LATEX_WORDS = {
    **{"\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde"},
    **{"<": "textless", ">": "textgreater", "|": "textbar"},
}


def write_tables(path: Path, tables: Sequence[Results]) -> None:
    with atomic_write(path) as file:
        file.write(FORMATS[path.suffix.lower()](tables).encode(errors="replace"))


def as_csv(tables: Sequence[Results]) -> str:
    """One sheet. Numbers have all their digits, and an interval has two columns."""
    records = []
    for table in tables:
        for name, *cells, remark in table.rows:
            record: dict[str, str | float] = {"test": _inert(table.heading), "row": _inert(name)}
            for title, cell in zip(table.titles, cells, strict=True):
                numbers = cell.numbers if isinstance(cell, Figures) else ()
                titles = (_inert(title + ending) for ending in ENDINGS.get(len(numbers), ()))
                record |= dict(zip(titles, numbers, strict=True))
            records.append(record | {"remark": _inert(remark)})
    names = dict.fromkeys(name for record in records for name in record if name != "remark")
    writer = csv.DictWriter(text := io.StringIO(), [*names, "remark"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_markdown(tables: Sequence[Results]) -> str:
    parts = []
    for heading, titles, rows, footnotes in tables:
        lines = [list(map(_markdown, line)) for line in (["", *titles, ""], *rows)]
        lines.insert(1, [":--", *["--:"] * len(titles), ":--"])
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        parts += [f"Test of {_markdown(heading)}.", table, *(f"{_markdown(x)}." for x in footnotes)]
    return "\n\n".join(parts) + "\n"


def as_latex(tables: Sequence[Results]) -> str:
    """It needs no package. The rows' remarks go into the caption."""
    lines = []
    for heading, titles, rows, footnotes in tables:
        remarks = [f"{name}: {remark}" for name, *_, remark in rows if remark]
        caption = " ".join(f"{_latex(each)}." for each in (heading, *remarks, *footnotes))
        head = (
            " & ".join(["", *(_stacked(map(_latex, wrap(title, 10))) for title in titles)]) + r" \\"
        )
        body = ["{} " + " & ".join(map(_latex_cell, row[:-1])) + r" \\" for row in rows]
        lines += [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{2pt}"]
        lines += [rf"\caption[]{{{caption}}}", rf"\begin{{tabular}}{{l{'r' * len(titles)}}}"]
        lines += [
            r"\hline",
            head,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


FORMATS: dict[str, Callable[[Sequence[Results]], str]] = {
    ".csv": as_csv,
    ".md": as_markdown,
    ".tex": as_latex,
}


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = _one_line(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@!])", r"\\\1", _one_line(text))


def _latex_cell(text: str) -> str:
    """An interval goes below its value, so that the table fits a page."""
    if not isinstance(text, Figures):
        return _latex(text)
    value, bracket, interval = text.replace("%", r"\%").replace("-", "$-$").partition(" (")
    return _stacked([value, rf"\scriptsize({interval}"]) if bracket else value


def _stacked(lines: Iterable[str]) -> str:
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\{}".join(lines) + r"\end{tabular}"


def _latex(text: str) -> str:
    return "".join(map(_latex_character, _one_line(text))).replace("--", "-{}-")


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at most characters beyond Western European letters, so those are spelt out."""
    if character in LATEX_WORDS:
        return rf"\{LATEX_WORDS[character]}{{}}"
    if character in "&%$#_{}":
        return rf"\{character}"
    is_known = character.isascii() or character in LATIN_LETTERS
    return character if is_known else f"U+{ord(character):04X}"
