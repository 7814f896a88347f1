"""Writes tables as CSV, Markdown or LaTeX. In each, a user's names and values stay text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from textwrap import wrap

from epg.reports.figures import legible
from epg.reports.tables import Figures, Results
from epg.runs.thetas.archive import atomic_write

TEXT_COLUMNS = ("test", "row", "remark", "notes")
ENDINGS = {  # by how many numbers a cell has
    1: [""],
    2: [" low", " high"],
    3: ["", " low", " high"],
    4: ["", " low", " high", " tasks"],  # a metric that only some of them reported
}
LATIN_LETTERS = set(map(chr, range(0xC0, 0x100))) - set("ÐðÞþ") | {"²"}
LATEX_WORDS = {
    **{"\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde"},
    **{"<": "textless", ">": "textgreater", "|": "textbar"},
    **{'"': r"texttt{\char34}", "`": "`"},  # or they would be curly quotes
}


def write_tables(path: Path, tables: Sequence[Results]) -> None:
    with atomic_write(path) as file:
        file.write(FORMATS[path.suffix.lower()](tables).encode(errors="replace"))


def as_csv(tables: Sequence[Results]) -> str:
    """One sheet. Numbers have all their digits, and an interval has two columns."""
    records = []
    for table in tables:
        notes = " ".join(f"{note}." for note in table.footnotes)
        for name, *cells, remark in table.rows:
            texts = zip(TEXT_COLUMNS, (table.heading, name, remark, notes), strict=True)
            record: dict[str, str | float] = {key: _inert(text) for key, text in texts}
            for title, cell in zip(_distinct(table.titles), cells, strict=True):
                numbers = cell.numbers if isinstance(cell, Figures) else ()
                titles = (_inert(title + ending) for ending in ENDINGS.get(len(numbers), ()))
                record |= dict(zip(titles, numbers, strict=True))
            records.append(record)
    last = TEXT_COLUMNS[2:]
    names = dict.fromkeys(name for record in records for name in record if name not in last)
    writer = csv.DictWriter(text := io.StringIO(), [*names, *last], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def as_markdown(tables: Sequence[Results]) -> str:
    parts = []
    for heading, titles, rows, footnotes in tables:
        lines = [list(map(_markdown, line)) for line in (["", *titles, ""], *rows)]
        lines.insert(1, [":--", *["--:"] * len(titles), ":--"])
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        parts += [f"Test of {_markdown(heading)}.", table, *map(_markdown_paragraph, footnotes)]
    return "\n\n".join(parts) + "\n"


def as_latex(tables: Sequence[Results]) -> str:
    """It needs no package. The rows' remarks go into the caption."""
    lines = []
    for heading, titles, rows, footnotes in tables:
        names: dict[str, list[str]] = {}
        for name, *_, remark in rows:
            names.setdefault(remark, []).append(name)
        remarks = [f"{', '.join(each)}: {remark}" for remark, each in names.items() if remark]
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


def _distinct(titles: Sequence[str]) -> list[str]:
    """A user's metric or kind of task may have the name of another column."""
    taken, distinct = set(TEXT_COLUMNS), []
    for title in map(legible, titles):
        while title in taken:
            title += "'"
        taken |= {title + ending for ending in ENDINGS[4]}
        distinct.append(title)
    return distinct


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = legible(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@!])", r"\\\1", legible(text))


def _markdown_paragraph(text: str) -> str:
    """Its start must not pass for a list's."""
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _markdown(text).lstrip()) + "."


def _latex_cell(text: str) -> str:
    """An interval goes below its value, so that the table fits a page."""
    if not isinstance(text, Figures):
        return _latex(text)
    escaped = text.replace("%", r"\%").replace("-", "$-$").replace("±", r"$\pm$")
    value, bracket, interval = escaped.partition(" (")
    return _stacked([value, rf"\scriptsize({interval}"]) if bracket else value


def _stacked(lines: Iterable[str]) -> str:
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\{}".join(lines) + r"\end{tabular}"


def _latex(text: str) -> str:
    """pdfLaTeX stops at most characters beyond Western European letters."""
    shown = legible(text, lambda each: each.isascii() or each in LATIN_LETTERS)
    escaped = "".join(map(_latex_character, shown))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # two in a row would be joined


def _latex_character(character: str) -> str:
    if character in LATEX_WORDS:
        return rf"\{LATEX_WORDS[character]}{{}}"
    return rf"\{character}" if character in "&%$#_{}" else character
