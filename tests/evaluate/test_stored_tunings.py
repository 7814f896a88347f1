"""A baseline's tuning is used again only while all that it depends on is the same."""

import json
import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support import EPG, NO_PPO, TINY, run_here

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes
from epg.algorithms.epg.ppo_baseline import Tuning, spec_of_about
from epg.algorithms.epg.tuning import NO_THETA
from epg.parallel.pool import Pool
from epg.runs import dependencies, tuning_cache
from epg.runs.thetas import shipped
from epg.tasks.settings import TaskSettings

SECRET = "SK7Q2LONGTOKEN99"
# Only the search reaches its far side, so no replayed lifetime shows a change there.
FILES = {
    "maze.py": """
import os
import hazard_envs, walls

class Maze(hazard_envs.Valve):
    def reset(self, **options):
        with open("diary.txt", "a") as diary:
            diary.write("reset")
        if os.path.exists(os.path.join("..", "searching")):
            import far_side
            open(f"levels/{1}.dat").close()
            os.environ.get("MAZE_PRIZE"), "opened_by_c.bin"
        return super().reset(**options)
""",
    "walls.py": "open('walls' + '.dat').close()",
    **dict.fromkeys(("far_side.py", "walls.dat", "levels/1.dat", "opened_by_c.bin", "map.h5"), ""),
}


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """A short search stands for the real one. Returns the tunings that it has given."""

    def search(executor, spec, *_, **__):
        (flag := tmp_path / "searching").touch()
        run_lifetimes(executor, jobs_for_test(spec, [0]), NO_THETA)
        flag.unlink()
        found.append(Tuning(passes=len(found) + 1))
        return found[-1]

    found = []
    monkeypatch.setitem(BASELINES, "ppo", BASELINES["ppo"]._replace(tune=search))
    monkeypatch.setattr(tuning_cache, "folder_for_source", lambda: None)
    for name, text in FILES.items():
        (file := tmp_path / "project" / name).parent.mkdir(exist_ok=True)
        file.write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    return found


def spec_with(**kwargs):
    task = {"env": "maze:Maze", "kwargs": {"map": "map.h5", "api_key": SECRET} | kwargs}
    return spec_of_about(64, TaskSettings.read(task))


@pytest.mark.slow
def test_a_tuning_holds_until_any_file_variable_package_or_setting_changes(searches, monkeypatch):
    def is_reused(spec=spec_with(), seed=0):  # noqa: B008
        count = len(searches)
        tuning_cache.find_tuning(pool, spec, seed, folders=[Path("kept")])
        return len(searches) == count

    def holds():
        search = tuning_cache._Search(pool, spec_with(), 0)
        return bool(search.first_that_holds([stored], Tuning))

    with closing(Pool(1)) as pool:
        assert [is_reused(), is_reused()] == [False, True]
        (stored,) = Path("kept").iterdir()
        assert SECRET not in stored.read_text()
        read = json.loads(stored.read_text())["dependencies"]["read"]
        assert not any(map(os.path.isabs, read)), "it would not hold on another host"
        for name, text in FILES.items():
            Path(name).write_text(text + "\n# edited")
            assert not holds(), name
            Path(name).write_text(text)
        Path("notes.py").write_text("unused = 1")
        assert holds()
        with monkeypatch.context() as patch:
            patch.setenv("MAZE_PRIZE", "2")
            assert not holds()
        with monkeypatch.context() as patch:
            real = dependencies._installed
            patch.setattr(dependencies, "_installed", lambda x: [] if x == "gymnasium" else real(x))
            assert not holds()
        assert not is_reused(spec_with(api_key="another-secret-1"))
        assert not is_reused(seed=1)
        # These workers run what they imported before the edits, so their searches are not kept.
        assert list(Path("kept").iterdir()) == [stored]
        record = json.loads(stored.read_text())
        stored.write_text(json.dumps(record | {"outcome": "as a server answered once"}))
        assert not holds()
        stored.write_text("{")
        assert not holds()


@pytest.mark.slow
def test_a_run_takes_its_tuning_and_its_table_to_another_folder(searches, tmp_path):
    run_here(*EPG, *TINY, NO_PPO, "--env=maze:Maze", "--epochs=1", "--out=run")
    test = [*EPG, "test", "run", "--against=ppo", "--tasks=2", "--workers=1", "--table=t.md"]
    run_here(*test)
    table = Path("t.md").read_text()
    os.chdir(shutil.copytree(".", tmp_path / "elsewhere"))
    run_here(*test)
    assert (len(searches), Path("t.md").read_text()) == (1, table)
    Path("levels/1.dat").write_text("another level")
    run_here(*test)
    assert len(searches) == 2


def test_a_shipped_tuning_is_for_the_family_as_it_is_shipped():
    spec = spec_of_about(64 * next(iter(shipped.tunings("Swimmer-v5"))), TaskSettings("Swimmer-v5"))
    assert shipped.tuning_for(spec)
    assert not shipped.tuning_for(replace(spec, task=replace(spec.task, episode_limit=50)))
