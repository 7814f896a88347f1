"""Reads the README and docs/ as a user does: block by block."""

import re
import shlex
from typing import NamedTuple

from support import ROOT

from epg.launch.main import _with_command, commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = re.compile(r"(?:^| )(?:epg|python -m epg\.launch)(?= |$)")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        """A block that begins with a file's name is to be saved under it."""
        named = re.match(r"(?:#|<!--) (\w+\.(?:py|toml|xml))\b", self.text)
        return named and named[1]

    def lines(self):
        """The commands, without their comments."""
        joined = self.text.replace("\\\n", " ") if self.language == "sh" else ""
        return [line for each in joined.splitlines() if (line := each.partition("  #")[0].strip())]


def blocks(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [Block(*each) for each in found]


def parsed(line):
    """The name and the options of the epg command in a line, or None. Wrong options raise."""
    if not (program := PROGRAM.search(line)):
        return None
    name, *arguments = _with_command(shlex.split(line[program.end() :].partition("||")[0]))
    return name, commands.commands[name].make_context(name, arguments).params
