"""Configs as Windows saves them and as people type them."""

import shutil
from pathlib import Path

import pytest
import tomli_w
from support import SAMPLE_RUN

import epg
from epg.runs.config.files import MOST_BYTES
from epg.runs.config.layers import file_layer, options_layer, resolve
from epg.runs.run_settings import Layers, for_new_run

CLEAN = """\
# café
[run]
algo = "ars"
total_steps = 1000000

[task]
env = "Hopper-v5"
integrator = "implicitfast"

[policy]
normalise = false  # "True" stays text here
activation = "relu"
hidden = [16, 16]
"""


def resolved(data=None, preset=None, assignments=None, **options):
    """The text of the run's config.toml."""
    if data is not None:
        Path("mine.toml").write_bytes(data.encode() if isinstance(data, str) else data)
    config = None if data is None else "mine.toml"
    layers = Layers.read(preset, config, options_layer(assignments, **options))
    return tomli_w.dumps(for_new_run(layers)[0].table())


SAME_RUN = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "1e6": CLEAN.replace("1000000", "1e6").replace("16,", "1.6E1,"),
    "upper case": CLEAN.upper().replace("FALSE", "false"),
    "lower case": CLEAN.lower(),
    "title case": CLEAN.title().replace("False", "false"),
}


@pytest.mark.parametrize("data", SAME_RUN.values(), ids=SAME_RUN)
def test_another_way_to_write_it_gives_the_same_run(data):
    assert resolved(data) == resolved(CLEAN)
    assert "alive_bonus = 1.0" in resolved(data)  # which the shipped tuning sets


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({"preset": "QuickStart"}, {"preset": "quickstart"}),
        ({"env": "pointgoal", "loss": "PAPER"}, {"env": "PointGoal", "loss": "paper"}),
        ({"env": "dirhopper,GOALANT"}, {"env": "DirHopper,GoalAnt"}),
        ({"algo": "PPO", "env": "acrobot-V1"}, {"algo": "ppo", "env": "Acrobot-v1"}),
        ({"env": "cartpolenovel-v1"}, {"env": "CartPoleNoVel-v1"}),
        ({"init": "dirhopper"}, {"init": "DirHopper"}),
        (
            {"assignments": ["Evolution.Strategy=\u201cGA\u201d", "GA.Elites=2e0"]},
            {"assignments": ["evolution.strategy=ga", "ga.elites=2"]},
        ),
        (
            {"env": "RandomHopper", "assignments": ["task.hold=[mass]", "TASK.hold=[Gravity]"]},
            {"env": "RandomHopper", "assignments": ["task.hold=[gravity]"]},
        ),
    ],
)
def test_options_in_another_case_give_the_same_run(typed, meant):
    assert resolved(**typed) == resolved(**meant)


def test_a_users_own_names_keep_their_case():
    text = '[Task]\nEnv = "My_Envs:dirhopper"\n[Task.Kwargs]\nSize = "ALL"\nsize = true\nA = "True"'
    Path("mine.toml").write_text(text)
    task = resolve([file_layer("mine.toml"), options_layer("TASK.KWARGS.Tilt=Left")]).table()[
        "task"
    ]
    assert task["env"] == "My_Envs:dirhopper"
    assert task["kwargs"] == {"Size": "ALL", "size": True, "A": "True", "Tilt": "Left"}
    Path("dirhopper").mkdir()
    assert options_layer(None, init="dirhopper") == {"run": {"init": "dirhopper"}}


def test_paths_may_have_a_tilde_and_backslashes(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("Old").mkdir()
    Path("Old/Theta.npz").write_bytes(epg.load("DIRHOPPER").path.read_bytes())
    wanted = resolved('run.init = "Old/Theta.npz"')
    for path in ('"~/Old/Theta.npz"', r"'~\Old\Theta.npz'", r'".\\Old\\Theta.npz"'):
        assert resolved(f"run.init = {path}") == wanted
    assert file_layer("~/mine.toml") == file_layer(r".\mine.toml")


# Its lines look like keys and headers, and are none.
DECOY = '[task.kwargs]\ntext = """\n[es]\nsigma = 1 # [\n"""\nrows = [\n[1]\n]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[es]\n\nsgima = 1", "line 3: unknown setting 'es.sgima'. Did you mean 'es.sigma'?"),
        ("[es]\nsigma = 1\nsgima = 1", "line 3: unknown setting"),
        ("\nsigma = 1", "line 2: unknown setting 'sigma'"),
        ("[Lifetim]\nsteps = 8", "line 2: unknown setting 'lifetim.steps'"),
        ('[es]\r\n"Sigma" = "big"', "line 2: es.sigma must be a finite number, not 'big'"),
        (f"{DECOY}[es]\nsigma = 0", "line 10: es.sigma must be above 0"),
        ("\nes = { l2 = 1, sigma = 0 }", "line 2: es.sigma must be above 0"),
        ("\n\nlifetime.hidden = [\n8,\n0]", "line 3: lifetime.hidden must be at least 1"),
        ("[task]\nsplit = 'lft'\nenv = 'PointGoal'", "line 2: unknown task.split 'lft'"),
        ("[trpo]\nmax_kl = 1", "line 2: trpo.max_kl is a setting of trpo"),
        ("[es]\nsigma = 1\n[ES]\nSigma = 2", "lines 2 and 4: es.sigma is given twice"),
        ("[es]\nsigma = 1\nsigma = 2", "line 3: `sigma = 2` is not valid TOML"),
        (
            "run.algo = 'dqn'\n[replay]\ncapacity = 1\nwarm_up = 2",
            "lines 3 and 4: replay.warm_up (2) is more",
        ),
        ('[run]\ninit = "runs\\best"', "line 2: run.init has a control character"),
        ('[run]\ninit = "C:\\Users\\me"', 'line 2: `init = "C:\\Users\\me"` is not valid TOML'),
        ('[run]\ninit = "café"', "line 2: run.init cannot be read"),
        ("[task]\nenv = \u201cMaze\u201d", "line 2: `env = \ufffdMaze\ufffd` is not valid TOML"),
    ],
)
def test_a_mistake_gets_its_file_and_line(text, message):
    Path("mine.toml").write_bytes(text.encode("cp1252"))
    with pytest.raises(epg.UsageError) as refusal:
        resolve([file_layer("mine.toml")])
    assert str(refusal.value).startswith(f"mine.toml, {message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[run]\nepochs = "many"', "line 2: run.epochs must be a whole number"),
        ('[run]\ninit = "~/no such run"', "line 2: there is no theta file"),
        ('[task]\nenv = "Maze"\nsplit = "left"', "line 3: task.split has no effect on Maze"),
        ('task.env = "Maze"\nevolution.population = 7', "line 2: population must be even"),
        (
            'task.env = "Maze"\n[evolution]\npopulation = 1e5\nrepeats = 1e3',
            "lines 3 and 4: evolution.population times evolution.repeats is 100,000,000",
        ),
    ],
)
def test_so_does_one_that_only_opening_the_run_finds(refusal, text, message):
    Path("mine.toml").write_text(text)
    assert refusal("--config=mine.toml", "--workers=1").startswith(f"error: mine.toml, {message}")


def test_so_does_an_edit_to_the_config_of_a_run_that_is_resumed():
    shutil.copytree(SAMPLE_RUN, "run")
    lines = (file := Path("run/config.toml")).read_text().splitlines()
    at = next(number for number, line in enumerate(lines) if line.startswith("sigma"))
    file.write_text("\n".join([*lines[:at], "sigma = 0.7", *lines[at + 1 :]]))
    with pytest.raises(epg.UsageError, match=f"config.toml, line {at + 1}: cannot change es.sigma"):
        epg.train(out="run", resume=True, workers=1)


def test_an_empty_file_gets_a_notice(capsys):
    assert resolved("# nothing\n") == resolved()
    assert "mine.toml sets nothing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("env = DirHopper", "Text needs quotes"),
        ("sigma = 0,5", "Write numbers as 0.5"),
        ("sigma = .5", "0 before the point"),
        ("gpi = yes", "true or false"),
        ("gpi = False", "true or false"),
        ("env = \u201cMaze\u201d", "straight quotes"),
        ("env = \u2018Maze\u2019", "straight quotes"),
        ("sigma\u00a0=\u00a01", "no-break space"),
        ("sigma: 1", "key = value"),
        ("; a remark", "starts with #"),
        ('init = "old\\run\\a"', "with / in place"),
    ],
)
def test_what_is_not_toml_gets_a_hint(line, hint):
    with pytest.raises(epg.UsageError, match=f"^mine.toml, line 2: .*{hint}"):
        resolved(f"[run]\n{line}\n\n")


@pytest.mark.parametrize("assignment", ["es.sigma=0", "es.sgima=1"])
def test_the_file_is_not_blamed_for_an_option(assignment):
    with pytest.raises(epg.UsageError) as refusal:
        resolved("[es]\nsigma = 1", assignments=assignment)
    assert "mine.toml" not in str(refusal.value)


def test_a_huge_endless_or_binary_file_is_refused():
    with pytest.raises(epg.UsageError, match="over 16 MiB"):
        file_layer("/dev/zero")
    with pytest.raises(epg.UsageError, match="over 16 MiB"):
        resolved(b"#" * (MOST_BYTES + 1))
    with pytest.raises(epg.UsageError, match="nested too deeply"):
        resolved("a = " + "[" * 10_000)
    with pytest.raises(epg.UsageError, match="not a text file"):
        file_layer(epg.load("DirHopper"))
