import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, SAMPLE_RUN

import epg
from epg.algorithms.epg.spec import LOSSES
from epg.algorithms.registry import ALGORITHMS
from epg.launch.main import main
from epg.runs.config.layers import (
    file_layer,
    options_layer,
    preset_layer,
    presets,
    resolve,
    tuned_layer,
)
from epg.runs.config.settings import RunSettings
from epg.runs.limits import Limits
from epg.strategies.registry import STRATEGIES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "unknown command 'trian'. Did you mean 'train'?"),
        ("--popultion 4", "--population"),
        ("--algo EGP", "Did you mean 'epg'?"),
        ("--loss papr", "Did you mean 'paper'?"),
        ("--preset papers", "Did you mean 'paper'?"),
        ("--integrator euler", "Choose from: model, implicitfast."),
        ("--env DirHoper", "Did you mean 'DirHopper'?"),
        ("--env cartpol-v1", "Did you mean 'CartPole-v1'?"),
        ("--env qqq", "a Gymnasium id, or module:Name"),
        ("--env absent:Env", "cannot import module 'absent'"),
        ("--env toy_envs:Sid", "Did you mean 'Side'?"),
        ("--env toy_envs:Side-v1", "Did you mean 'Side-v0'?"),
        ("--env toy_envs:make_broken", f"KeyError: 'spring', at {ROOT}/tests/envs/toy_envs.py:"),
        ("--env toy_envs:Path", "not a gymnasium.Env"),
        ("--env toy_envs:HalfAFamily", "lacks set_task"),
        ("--env toy_envs:Ragged", "the observation space Sequence"),
        ("--env PointGoal --integrator implicitfast", "task.integrator has no effect on PointGoal"),
        ("--env CartPole-v1 --set task.split=left", "task.split has no effect on CartPole-v1"),
        ("--set es.sgima=1", "unknown setting 'es.sgima'. Did you mean 'es.sigma'?"),
        ("--loss guided --set sigma=1", "Did you mean 'es.sigma' or 'rehearsal.sigma'?"),
        ("--set lifetim.steps=8", "Did you mean 'lifetime.steps'?"),
        ("--set es.clip=0.1", "Did you mean 'ppo.clip'?"),
        ("--set es.qqq=1", "The keys of [es] are: mirrored, sigma"),
        ("--set trpo.qqq=1", "unknown setting 'trpo.qqq'"),
        ("--set es.sigma", "section.key=value"),
        ("--set es.sigma=0", "es.sigma must be above 0"),
        ("--set es.sigma=nan", "es.sigma must be a finite number"),
        ("--set es.sigma=inf", "es.sigma must be a finite number"),
        ("--set es.sigma=true", "es.sigma must be a finite number"),
        ("--set es.mirrored=1", "es.mirrored must be true or false"),
        ("--set ppo_share.end=2", "ppo_share.end must be at most 1"),
        ("--loss paper --set paper.buffer=20", "paper.buffer must be at least 21"),
        ("--set lifetime.hidden=64", "must be a list"),
        ("--set lifetime.hidden=[8,0]", "lifetime.hidden must be at least 1"),
        ("--set lifetime.steps=2.5", "must be a whole number"),
        ("--loss credit --set guided.gates=1", "guided.gates is a setting of the guided loss"),
        ("--preset quickstart --loss guided", "paper.buffer is a setting of the paper loss"),
        ("--env PointGoal,DirHopper --loss guided", "Use --loss critic"),
        ("--env PointGoal,PointGoal", "each family once"),
        ("--env PointGoal,DirHoper", "Did you mean 'DirHopper'?"),
        ("--population 7", "Use 6 or 8, or set es.mirrored=false."),
        ("--population 1", "must be at least 2"),
        ("--population 1e12", "must be at most 100,000"),
        ("--epochs 0", "must be at least 1"),
        ("--epochs many", "'many' is not a whole number"),
        ("--seed -1", "run.seed must be at least 0"),
        ("--updates 0", "lifetime.updates must be at least 1"),
        ("--workers 0", "workers must be at least 1"),
        ("--stop-after 0", "stop-after must be at least 1"),
        ("--max-time soon", "such as 90s, 45m or 1h30m"),
        ("--resume", "--resume needs --out"),
        ("--config absent.toml", "absent.toml: No such file"),
        ("--env toy_envs:Side --out /dev/null/run", "cannot make the run folder"),
        ("--init absent.npz", "there is no theta file or run folder absent.npz"),
        ("test", "THETA"),
        ("test sampel", "Did you mean sample?"),
        ("test sample --tasks 0", "tasks must be at least 1"),
        ("test sample --against trpo", "ppo"),
        ("test sample --split lft", "Did you mean 'left'?"),
        ("test sample --set es.sigma=1", "es.sigma has no effect in test mode"),
        ("test sample --set paper.bufer=30", "Did you mean 'paper.buffer'?"),
        ("test sample --video clip.avi", "must end in .gif or .mp4"),
        ("test sample --video /dev/null/clip.gif", "cannot write the video"),
        ("test sample --plot curves.gif", "must end in .png or .svg or .pdf"),
        ("test sample --plot /dev/null/curves.png", "cannot write the plot"),
        ("test DirHopper --set lifetime.loss=credit", "cannot be one of credit"),
        ("test DirHopper --env RandomWalker", "Use it with DirHopper"),
        ("export DirHopper theta.npy", "paper"),
        ("test sample --render", "no display"),
        ("export sample theta.txt", "must end in .npy"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(refusal, arguments, message):
    shutil.copytree(SAMPLE_RUN, "sample")
    has_no_pool = arguments.startswith(("export", "--workers"))
    assert message in refusal(*arguments.split(), *([] if has_no_pool else ["--workers=1"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [("[es]\nsgima = 1", "Did you mean 'es.sigma'?"), ("[es]\nsigma = = 1", "line 2")],
)
def test_a_bad_config_file(refusal, text, message):
    Path("bad.toml").write_text(text)
    assert message in refusal("--config", "bad.toml")


def test_python_raises_the_same_message():
    with pytest.raises(epg.UsageError, match=re.escape("Did you mean 'es.sigma'?")):
        epg.train(set={"es.sgima": 1})


def test_later_layers_win():
    Path("mine.toml").write_bytes(b"\xef\xbb\xbf[es]\r\nsigma = 3\r\nl2 = 4\r\n")
    options = options_layer(
        ["es.l2=.5", "run.seed=1", "paper.memory=True", "task.hold=[mass, gravity]"],
        seed=2,
        env=None,
    )
    table = resolve([preset_layer("paper"), file_layer("mine.toml"), options]).table()
    assert table["es"] | {"mirrored": False, "sigma": 3.0, "l2": 0.5} == table["es"]
    assert (table["run"]["seed"], table["paper"]["memory"]) == (2, True)
    assert table["task"]["hold"] == ("mass", "gravity")


def test_a_length_in_one_unit_replaces_an_earlier_one_in_the_other():
    def run_of(*layers):
        return resolve([options_layer(None, **layer) for layer in layers])[RunSettings]

    assert run_of({"epochs": 5}, {"total_steps": 1e3}).progress(epoch=5, steps=100) == 0.1
    assert run_of({"total_steps": 1e3}, {"epochs": 5}).progress(epoch=1, steps=10**6) == 0.2
    assert run_of({"epochs": 5, "total_steps": 1e3}).progress(epoch=1, steps=500) == 0.5
    lengthened = {"run": {"epochs": 13, "schedule_epochs": 10}}
    assert resolve([lengthened, {"run": {"epochs": 50}}])[RunSettings].schedule_length == (50, 0)


def test_the_paper_preset_is_the_originals_recipe():
    table = resolve([preset_layer("paper")]).table()
    original = {
        "run": {"epochs": 2000, "test_every": 50, "test_tasks": 7, "snapshot_every": 50},
        "task": {"env": "DirHopper", "integrator": "model"},
        "evolution": {"population": 8, "repeats": 1},
        "es": {"mirrored": False, "sigma": 0.01, "learning_rate": 0.01, "l2": 0.1}
        | {"final_rate_factor": 0.1, "decay_span": 0.5},
        "lifetime": {"loss": "paper", "updates": 128, "steps": 64, "minibatch": 32, "passes": 1}
        | {"learning_rate": 0.001, "hidden": (64, 64), "final_episodes": 3, "gpi": False},
        "paper": {"buffer": 512, "memory": False, "bonus": True, "windows": "newest"}
        | {"scale_rewards": False},
        "ppo_share": {"start": 1, "end": 0, "span": 1 / 8},
        "ppo": {"clip": 0.2, "kl_weight": 0.001, "value_weight": 1, "entropy_weight": 0}
        | {"gamma": 0.99, "gae_lambda": 0.95},
    }
    assert {
        name: {key: table[name][key] for key in keys} for name, keys in original.items()
    } == original


@pytest.mark.parametrize("name", presets())
def test_every_preset_changes_the_defaults(name):
    assert resolve([preset_layer(name)]).table() != resolve([]).table()


@pytest.mark.parametrize(
    ("text", "seconds"), [("2h", 7200), ("1h30m", 5400), ("1.5M", 90), (45, 45)]
)
def test_durations(text, seconds):
    assert Limits.read(None, text).seconds == seconds


def test_a_run_stops_if_its_next_epoch_might_pass_the_time_limit():
    limits = Limits.read(None, "1h")
    assert not limits.reached(epochs_run=99, longest_epoch_s=1000)
    assert limits.reached(epochs_run=1, longest_epoch_s=3000)


def test_list_names_what_there_is(capsys):
    assert main(["list"]) == 0
    names = re.findall(r"^  (\S+)", capsys.readouterr().out, re.MULTILINE)
    assert {"epg", "DirHopper", "NormalHopper", "RandomHopper", "PointGoal", "paper"} <= set(names)


def test_the_manual_gives_every_setting_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    assert page == runpy.run_path(str(ROOT / "docs/settings.py"))["page"]() + "\n", "run make docs"
    documented = re.findall(r"^\| `(\w+\.\w+)` \| `(.*?)` \|", page, re.MULTILINE)
    layer = options_layer([f"{key}={default}" for key, default in documented])
    defaults = {}
    for strategy in STRATEGIES:
        defaults |= resolve([{"evolution": {"strategy": strategy}}]).table()
    for loss in reversed(LOSSES):  # the default loss comes last
        defaults |= resolve([options_layer(None, loss=loss)]).table()
    for section in (each for entry in ALGORITHMS.values() for each in entry.sections):
        defaults[section.NAME] = section().values() | defaults.get(section.NAME, {})
    defaults["task"] |= {
        "kwargs": {},
        "wrapper_kwargs": {},
        "policy_of": {},
    }  # an empty table is not written
    defaults["lifetime"]["loss_kwargs"] = defaults["evolution"]["strategy_kwargs"] = {}
    assert json.dumps(layer, sort_keys=True) == json.dumps(defaults, sort_keys=True)


def test_the_paper_loss_keeps_its_own_defaults_on_every_family():
    for env in ("DirHopper", "PointGoal"):
        table = resolve([options_layer(None, loss="paper")], tuned_layer("epg", env)).table()
        assert (table["task"]["integrator"], table["lifetime"]["passes"]) == ("model", 1)
        assert (table["es"]["sigma"], table["ppo_share"]["start"]) == (0.05, 1)


@pytest.mark.parametrize(
    "options",
    [
        "--algo=ga --set=policy.clip=5",
        "--algo=ars --set=policy.activation=relu",
        "--algo=ppo --set=on_policy.baseline=linear --set=ppo.value_weight=2",
        "--algo=vpg --set=on_policy.baseline=linear --set=update.minibatch=32",
        "--algo=es --set=es.decay_span=0.5",
        "--algo=td3 --set=exploration.span=0.5",
        "--set=meta_critic.evolve=false --set=es.sigma=0.3",
        "--loss=guided --set=rehearsal.generations=0 --set=rehearsal.sigma=0.3",
    ],
)
def test_a_setting_that_others_leave_without_effect_is_refused(options, refusal):
    key = options.rpartition("--set=")[2].partition("=")[0]
    assert f"{key} has no effect" in refusal(*options.split())
