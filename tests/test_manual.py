"""The manual against the product. `make test-docs` runs its commands, and the examples."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import PAGES, blocks, parsed
from support import BIN, ROOT, run

import epg
from epg.launch.main import commands
from epg.tasks.mujoco_import import NO_OPENGL

# They install or need a cluster. test_install.py and `make test-cluster` do as they do.
NOT_RUN = ("make ", "pip ", "python3 -m venv ", ". ", "srun ", "git clone ", "cd ")
SHORT_LIFETIMES = "--updates 4 --population 4 --set run.test_tasks=2"
# The others need other packages, and are run by tests/suites.
EXAMPLES = [
    x for x in sorted(ROOT.glob("examples/*.py")) if x.stem not in ("lpo", "sb3_credit", "trackers")
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_manual_shows_every_command_with_options_that_it_has():
    lines = [line for page in PAGES for block in blocks(page) for line in block.lines()]
    assert {command[0] for line in lines if (command := parsed(line))} == set(commands.commands)


def test_the_manual_names_the_whole_public_surface_and_no_more():
    manual = "\n".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?<![\w/.-])epg\.(\w+)", manual)) - {"launch", "md"}
    assert named == set(epg.__all__)
    options = [each for command in commands.commands.values() for each in command.params]
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    assert flags - set(re.findall(r"--[a-z-]+", manual)) == set()


def test_the_architecture_has_every_folder():
    listed = set(re.findall(r"`epg/(\w+)`", (ROOT / "docs/architecture.md").read_text()))
    assert listed == {file.parent.name for file in ROOT.glob("epg/*/__init__.py")}


def shortened(line):
    """The same command on a small budget. Of an option that is given twice, the last wins."""
    name, options = parsed(line) or (None, {})
    more = ""
    if name == "train" and not (options["resume"] or options["stop_after"]):
        is_epg = options["algo"] in (None, "epg")
        more = f"--epochs 2 {SHORT_LIFETIMES if is_epg else ''}"
    elif name == "test":
        more = "--tasks 2"
    elif name == "submit":
        more = "--dry-run"
    command, otherwise, rest = line.partition("||")
    return f"{command} {more} {otherwise}{rest}"


@pytest.mark.docs
@each_page
def test_a_pages_commands_work_in_their_order(page):
    shutil.copytree(ROOT / "examples", "examples")
    variables = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    variables["MUJOCO_GL"] = NO_OPENGL  # plain drawings are quick, and test_video.py has the others
    if page.name == "losses.md":  # whose reader has a theta of the original program's
        Path("path/to").mkdir(parents=True)
        np.save("path/to/theta.npy", np.random.default_rng(0).normal(0, 0.1, 9857))
    for block in blocks(page):
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        elif block.language == "python":
            run(sys.executable, "-c", block.text)
        for line in block.lines():
            if not line.startswith(NOT_RUN):
                run("bash", "-ec", shortened(line), env=variables)


@pytest.mark.docs
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.name)
def test_an_example_runs(example):
    printed = run(sys.executable, example).stdout
    if example.stem == "minimize":
        assert printed.count("at [1. 1. 1. 1.]") == 2
    elif example.stem == "plain_loop":
        first, last = map(int, re.findall(r"-?\d+", printed))
        assert first < -600 < -350 < last
        assert len(example.read_text().splitlines()) < 40
    elif example.stem in ("lpg", "recurrent"):
        means = dict(re.findall(r"^ (\w+) +(-?[\d.]+) ", printed, re.MULTILINE))
        control, low, high = (
            ("initial", -20, -5) if example.stem == "lpg" else ("before", -0.3, 0.8)
        )
        assert float(means[control]) < low < high < float(means["theta"])
    else:
        assert "before" in printed  # a row of the test's table
        assert epg.load(next(Path("runs").iterdir()) / "thetas/last.npz").meta["epoch"] > 0
