"""Pieces of HTML. Each takes plain text, and escapes it."""

import html
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path

from epg.reports.text import legible

MEDIA_TYPES = {".png": "image/png", ".gif": "image/gif", ".mp4": "video/mp4"}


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
