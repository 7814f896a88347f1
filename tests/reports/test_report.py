"""A run's report.html: what it holds, when it changes, and that it never costs a result."""

import base64
import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DATA, EPG, need_program, rows, run, run_here

import epg
from epg.reports.page import Part, embed, paragraph, write_page
from epg.runs.folder import RunFolder

NAME = "<img src=x> $1 & co"
TRAINING = {"algo": "ars", "env": "CartPole-v1", "population": 4, "epochs": 6, "workers": 1}
TEST = [*EPG, "test", NAME, "--tasks=2", "--workers=1"]


class Page(HTMLParser):
    def __init__(self, folder=NAME):
        super().__init__()
        self.words, self.sources = [], []
        self.feed(Path(folder, "report.html").read_text())
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link", "a", "iframe")
        for kind, _, data in (v.partition(";base64,") for k, v in attributes if k == "src"):
            self.sources.append((kind, base64.b64decode(data)))

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped") / NAME
    epg.train(**TRAINING, set={"run.test_every": 3}, stop_after=2, out=folder)
    return folder


@pytest.fixture
def folder(stopped):
    return RunFolder(Path(shutil.copytree(stopped, NAME)))


def test_a_stopped_run_has_its_settings_curves_and_periodic_test(folder):
    page, first = Page(), rows(NAME)[0]
    assert f"ars on CartPole-v1 {NAME}, seed 0 At 33% of its set length after epoch 2" in page.text
    assert f"1 {int(first['env_steps']):,} {float(first['test_return']):.1f} best" in page.text
    assert "[evolution] population 4" in page.text
    assert page.sources == [("data:image/png", (folder.plots / "evolution.png").read_bytes())]


@pytest.mark.slow
def test_a_test_and_its_video_stay_and_say_which_theta_they_show(folder, capfd):
    run_here(*TEST, "--video=film.mp4")
    assert capfd.readouterr().out.endswith(f"Video: film.mp4\nReport: {folder.report}\n")
    film = ("data:video/mp4", Path("film.mp4").read_bytes())
    Path("film.mp4").unlink()

    run_here(*TEST, "--seed=5", "--json")
    mean = json.loads(capfd.readouterr().out)["results"]["theta"]["mean"]
    shown = (
        "best.npz, as of epoch 1, on CartPole-v1: 2 episodes, seed 5. mean return 95% interval "
        f"theta {mean:.1f}"
    )
    assert shown in Page().text
    assert "but the run's best" not in Page().text

    epg.train(out=NAME, resume=True, workers=1)
    page, best = Page(), epg.load(NAME).meta["epoch"]
    assert "Finished after epoch 6" in page.text
    assert shown in page.text
    for part in ("test", "video"):
        stale = f"{part} shows the theta of epoch 1, but the run's best is that of epoch {best}."
        assert stale in page.text
    assert [kind for kind, _ in page.sources] == ["data:image/png", film[0], "data:image/png"]
    assert film in page.sources


def test_a_new_run_in_an_old_place_drops_the_old_test_and_reports_though_it_fails(folder):
    write_page(folder, {"test": Part(1, paragraph("an old result"))})
    Path("new").mkdir()
    shutil.copy(folder.report, "new")
    shutil.copytree(folder.report_parts, "new/report_parts")

    def interrupt(metrics):
        if metrics["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        epg.train(**TRAINING, out="new", callbacks=[interrupt])
    page = Page("new")
    assert "after epoch 2" in page.text
    assert "an old result" not in page.text
    assert len(page.sources) == 1


def test_a_page_from_before_parts_were_files_is_kept(folder):
    shutil.rmtree(folder.report_parts)
    folder.report.write_text(earlier := folder.report.read_text() + "<p>an old result</p>")
    for _ in range(2):
        write_page(folder, {})
    assert (folder.report_parts / "earlier.html").read_text() == earlier


@pytest.mark.slow
def test_neither_a_run_nor_a_test_fails_for_its_pictures_or_its_page(folder, capfd):
    # Folders in the way stop root too, which permissions would not.
    for blocked in (folder.path / ".report.html.partial", folder.plots / ".evolution.png.partial"):
        blocked.mkdir()
    before = folder.report.read_bytes()
    assert epg.train(out=NAME, resume=True, workers=1).finished
    of_training = capfd.readouterr().err
    run_here(*TEST)
    printed = capfd.readouterr()
    assert (of_training + printed.err).count("was not brought up to date") == 3
    assert "Report:" not in printed.out
    assert folder.report.read_bytes() == before


def test_a_stripped_folder_and_a_user_s_own_page_are_left_alone(folder, capfd):
    stripped = shutil.copytree(DATA / "es_run_format_1", "stripped")
    folder.report.write_text("my own notes")
    before = sorted(Path().rglob("*"))
    for each in (NAME, stripped):
        epg.test(each, tasks=2, workers=1)
    assert sorted(Path().rglob("*")) == before
    assert folder.report.read_text() == "my own notes"
    assert "epg did not write the file of that name" in capfd.readouterr().err


@pytest.mark.slow
def test_a_browser_shows_the_film_whole_at_a_phone_s_width(folder):
    browser = need_program("chromium", "chromium")
    Image.new("RGB", (900, 300), (255, 0, 255)).save("film.gif")
    write_page(folder, {"video": Part(1, embed(Path("film.gif"), "a film"))})
    page = Path(shutil.move(folder.report, "alone.html")).absolute()
    shutil.rmtree(folder.path)
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    run(
        *(browser, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", *offline),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={page.parent / 'profile'}", "--hide-scrollbars"),
        *("--window-size=500,900", "--screenshot=shot.png", page.as_uri()),
    )
    film = (np.asarray(Image.open("shot.png").convert("RGB")) == (255, 0, 255)).all(2)
    assert (film.any(0).sum(), film.any(1).sum()) == pytest.approx((468, 156), abs=2)
