import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import EPG, run

import epg
from epg.algorithms.epg.builder import deployed_spec
from epg.core.shapes import Shapes
from epg.launch.main import main
from epg.learners.guided.spec import GuidedSettings
from epg.runs.config.layers import file_layer, preset_layer, resolve, tuned_layer
from epg.runs.run_settings import Layers, for_new_run
from epg.runs.thetas import shipped
from epg.runs.thetas.theta_file import settings_of
from epg.tasks.registry import FAMILIES

NAMES = ["DirHalfCheetah", "DirHopper", "GoalAnt", "RandomHopper", "RandomReacher", "RandomWalker"]
OTHERS = {"PaperHopper": "RandomHopper", "PaperDirHopper": "DirHopper"}
OTHERS |= {f"Guided{name}": name for name in NAMES}


def default_plan(env, *layers):
    return deployed_spec(resolve([{"task": {"env": env}}, *layers], tuned_layer("epg", env)))


@pytest.mark.parametrize("name", [*NAMES, *OTHERS])
def test_a_shipped_theta_is_listed_and_comes_with_the_config_that_made_it(name, capsys):
    theta = epg.load(name)
    config = resolve([file_layer(theta.path.with_suffix(".toml"))])
    tested_with = {"lifetime": {"learning_rate": 0.0015}} if name == "PaperHopper" else {}
    assert resolve([config.table(), tested_with]).table() == resolve([settings_of(theta)]).table()
    assert theta.meta["env"] == OTHERS.get(name, name)
    assert not theta.meta["settings"]["run"]["init"]
    assert theta.meta["settings"]["task"]["split"] == ("right" if "GoalAnt" in name else "all")
    assert shipped.tuning_for(deployed_spec(config))
    assert main(["list"]) == 0
    assert f"  {name} " in capsys.readouterr().out.split("Shipped thetas")[1]


@pytest.mark.parametrize("name", ["portable", "portable-start"])
def test_portable_comes_with_its_config_which_has_no_held_out_body(name):
    theta = epg.load(name)
    config = resolve([file_layer(theta.path.with_suffix(".toml"))]).table()
    saved = resolve([theta.meta["settings"]]).table()
    assert saved["critic"].pop("rounds") > config["critic"].pop("rounds")
    assert config == saved
    assert config["run"]["init"] == "portable-start" or config["critic"]["start"] == "unevolved"
    assert not re.search(
        "Walker|Ant|Reacher|Swimmer|(?<!Double)Pendulum|Acrobot", config["task"]["env"]
    )


@pytest.mark.parametrize("baseline", ["ppo", "sac"])
def test_a_tuning_is_shipped_for_just_the_lifetimes_that_it_was_searched_in(baseline):
    tunings = tomllib.loads((shipped.TUNINGS / f"{baseline}.toml").read_text())
    ours = {name for name in FAMILIES if not name.startswith("Pearl/")}  # those are tuned on use
    assert tunings.keys() >= ours
    assert all(shipped.tuning_for(default_plan(env), baseline) for env in ours)
    assert shipped.tuning_for(default_plan("DirHopper", preset_layer("hop")), baseline)
    spec = default_plan("DirHopper")
    for change in ({"updates": 129}, {"steps": 32}, {"hidden": (32,)}):
        changed = replace(spec, lifetime=replace(spec.lifetime, **change))
        assert not shipped.tuning_for(changed, baseline)


@pytest.mark.slow
def test_the_shipped_hopper_hops_both_ways_with_every_control_a_plot_and_a_video():
    files = ["--video=hop.gif", "--plot=hop.svg"]
    command = [*EPG, "test", "DirHopper", "--against=ppo", "--tasks=6", "--workers=1", *files]
    printed = run(*command, env={"MUJOCO_GL": "disable"}).stdout
    assert printed.startswith(
        "the shipped theta DirHopper on DirHopper: 6 new lifetimes on 2 tasks"
    )
    assert "PPO's tuning, as shipped" in printed
    found = re.findall(r"^ *([a-z -]+?) +(\S+) +\S+ to \S+ +(\S+) +(\S+)", printed, re.MULTILINE)
    rows = {name: list(map(float, numbers)) for name, *numbers in found}
    gains = ["theta - initial", "theta - prior", "theta - ppo", "greedy theta - ppo"]
    assert list(rows) == ["theta", "before", "initial", "ppo", "prior", "teacher", *gains]
    assert min(rows["theta"]) > 2 * rows["ppo"][0] > 200
    assert abs(rows["prior"][0]) < 150 < min(rows["teacher"])
    assert Path("hop.gif").stat().st_size > 100_000
    assert all(label in Path("hop.svg").read_text() for label in ("evolved loss", "tuned PPO"))


def test_a_guided_runs_config_still_starts_from_the_theta_that_it_named():
    stored = epg.load("GuidedDirHopper").path.with_suffix(".toml").read_text()
    Path("old.toml").write_text(stored.replace('init = ""', 'init = "DirHopper"'))
    settings, start = for_new_run(Layers.read(None, "old.toml", {}))[:2]
    assert (settings.table()["run"]["init"], start.path.stem) == ("GuidedDirHopper",) * 2


def test_a_users_own_file_wins_over_a_shipped_name(refusal):
    assert "Did you mean DirHopper?" in refusal("test", "DirHoper")
    Path("DirHopper").write_text(json.dumps("mine"))
    assert "not a NumPy" in refusal("test", "DirHopper")


@pytest.mark.slow
def test_as_a_start_a_guided_theta_keeps_its_loss_and_on_its_own_family_its_survey():
    def survey(theta):
        return GuidedSettings().unpack(np.asarray(theta), Shapes(11, 3)).survey

    small = {"rehearsal.generations": 0, "run.test_tasks": 1, "lifetime.hidden": [8]}
    options = {"epochs": 1, "updates": 8, "population": 4, "set": small, "workers": 1}
    start = "GuidedDirHopper"
    same = epg.train(init=start, preset="quickstart", env="DirHopper", **options, out="same")
    np.testing.assert_equal(survey(same.theta), survey(epg.load(start)))
    other = epg.train(init=start, env="RandomHopper", **options, out="other")
    assert (survey(same.theta).axes.any(), survey(other.theta).axes.any()) == (True, False)
