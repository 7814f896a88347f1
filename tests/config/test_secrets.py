"""A secret's value is in no text and no shared file, and a change to it still shows."""

import json
import shutil
import subprocess
import traceback
from pathlib import Path

import numpy as np
import pytest
from learners import train_here
from support import EPG, mpirun, run, run_here

import epg
from epg.core import redaction, settings
from epg.core.errors import show
from epg.core.messages import warn
from epg.core.redaction import HIDDEN, redact
from epg.core.secrets import hide, secrets_in
from epg.launch.main import main
from epg.reports.run_groups import seed_groups_in
from epg.runs.thetas.theta_file import settings_of
from epg.runs.thetas.trust import remember

KEY = "zq81-Vx7k"
ARS = {"run.algo": "ars", "evolution.population": 2, "ars.top": 1, "run.test_tasks": 1}
OPTIONS = [*(f"--set={key}={value}" for key, value in ARS.items()), "--workers=1", "--epochs=1"]
PAID = ARS | {"task.env": "secret_envs:Paid"}


@pytest.fixture(autouse=True)
def _with_no_secret_known(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())
    settings._guard_output.cache_clear()


def holders(secret=KEY):
    spellings = (secret.encode(), secret.encode("utf-32-le"))
    files = (file for file in Path().rglob("*") if file.is_file())
    return {file for file in files if any(each in file.read_bytes() for each in spellings)}


def are_private(files):
    return {file.stat().st_mode & 0o777 for file in files} == {0o600}


@pytest.mark.parametrize(
    "keywords",
    [
        *({name: KEY} for name in ("hf_token", "PASSWORD", "clientSecret", "wandb_key", "apikey")),
        {"api_keys": ["other-1", KEY]},
        {"service": {"tokens": [KEY]}},
        {"credentials": {"live": [KEY]}},
        {"headers": [{"Authorization": KEY}]},
        {"headers": [["X-Api-Key", KEY]]},
        {"header": f"Authorization: Bearer {KEY}"},
        {"url": f"https://host/sim?map=3&key={KEY}&size=2"},
        {"url": f"postgres://me:{KEY}@db/runs"},
        {"urls": [f"redis://:{KEY}@db"]},
        {"dsn": f"host=db password={KEY} port=5"},
        {"options": json.dumps({"access_token": KEY})},
        {"arguments": ["--fast", "--api-key", KEY]},
        {"arguments": [f"--token={KEY}"]},
    ],
)
def test_a_secret_is_found_and_the_rest_is_kept(keywords):
    expected = json.dumps(keywords).replace(KEY, HIDDEN).replace("other-1", HIDDEN)
    assert json.dumps(hide(keywords)) == expected
    assert KEY in secrets_in(keywords, {})


def test_ordinary_keywords_are_no_secrets():
    plain = {
        "obs_key": "robot0_eye_in_hand_image",
        "map_key": "8x8",
        "max_tokens": 5,
        "monkey": "x",
    }
    plain |= {"use_token": True, "keys": ["position", "speed"], "items": ["key", "door"]}
    plain |= {"url": "http://host:80/a@b?level=2", "api_key": "{env:K}", "token_size": 3}
    plain |= {"db": "postgres://me:{env:K}@db?key={env:K}", "entry": "my_secret:Env"}
    assert hide(plain) == plain
    assert hide({"password": 1234, "door_key": "red"}) == {"password": HIDDEN, "door_key": HIDDEN}
    assert hide({"map_key": "AIzaSy4x9Qw7Lm2Zr8Tb"}) == {"map_key": HIDDEN}
    assert secrets_in({"door_key": "red"}, {}) == []


def test_redacting_finds_other_spellings_and_leaves_our_own_words():
    secrets = {"password": "a/b+c d'\\", "token": "test", "secret": 100, "api_key": "0"}
    redaction.learn(secrets_in(secrets | {"auth": f"Bearer {KEY}"}, {}))
    line = "100%  epoch 0  test 1.100"
    assert redact(line, is_ours=True) == line
    assert redact("bad token 'test' in tests 0") == f"bad token '{HIDDEN}' in tests 0"
    assert redact("?p=a%2Fb%2Bc+d%27%5C " + repr(secrets["password"])) == f'?p={HIDDEN} "{HIDDEN}"'
    assert "zq" not in show("x" * 92 + KEY * 2)


@pytest.mark.parametrize("launcher", [[], pytest.param(mpirun(2), marks=pytest.mark.slow)])
def test_what_an_environment_prints_or_raises_has_no_secret(launcher):
    options = ["--env=secret_envs:Blabbing", f"--set=task.kwargs.url=http://host?key={KEY}"]
    failed = run(*launcher, *EPG, *OPTIONS, *options, "--set=task.kwargs.fails=true", status=1)
    told = f"{{'url': 'http://host?key={HIDDEN}'}}"
    for way in ("printed", "warned", "from C", "from a child", "401 for"):
        assert f"{way} {told}" in failed.stderr
    assert KEY not in failed.stdout + failed.stderr


def test_tasks_and_a_failure_in_training_show_no_secret():
    def leak(_):
        raise RuntimeError(f"the tracker refused {KEY}")

    given = ARS | {"task.env": "secret_envs:Blabbing", "task.kwargs.api_keys": [KEY]}
    with pytest.raises(epg.EpgError, match=f"the tracker refused {HIDDEN}") as raised:
        epg.train(set=given, epochs=1, workers=1, out="run", callbacks=leak)
    assert KEY not in "".join(traceback.format_exception(raised.value))
    assert f"refused {HIDDEN}" in Path("run/log.txt").read_text()
    assert epg.test("run", tasks=1, workers=1).tasks[0]["server"] == f"{{'api_keys': ['{HIDDEN}']}}"
    assert {file.name for file in holders()} == {"config.toml", "latest.npz", "previous.npz"}
    assert are_private(holders())


def test_a_plain_word_is_hidden_where_a_user_prints_it_and_not_where_we_do(capsys):
    redaction.learn(["epoch"])
    with redaction.redacted_streams():
        print("the password is epoch")
        warn("after epoch 1")
    assert capsys.readouterr() == (f"the password is {HIDDEN}\n", "note: after epoch 1\n")


@pytest.mark.slow
def test_a_learner_away_from_its_run_is_refused_for_its_secret():
    given = {"run.algo": "evolved", "task.env": "own_learners:Bandit", "run.test_tasks": 1}
    given |= {"lifetime.loss": "secret_learners:Licensed", "lifetime.loss_kwargs.token": KEY}
    train_here(given, 1)
    assert epg.load_policy("run")(np.zeros(1)) in range(3)
    with pytest.raises(epg.UsageError, match=r"loss_kwargs.token, which is a secret. Load the run"):
        epg.load_policy(shutil.copy("run/thetas/best.npz", "."))


def test_an_error_on_rank_0_has_no_secret_in_its_causes():
    with pytest.raises(epg.UsageError, match="bad options") as raised:
        epg.minimize(
            sum, [0.0], algo="secret_envs:Objecting", set={"evolution.strategy_kwargs.token": KEY}
        )
    assert KEY not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--config=bare.toml"],
        ["task.kwargs.password=banana"],
        ["train", "task.kwargs.password=banana"],
        ["--set=task.kwargs=password=banana"],
        ["--set=task.kwargs.password: banana"],
    ],
)
def test_a_slip_in_giving_a_secret_does_not_print_it(arguments, refusal):
    Path("bare.toml").write_text("[task.kwargs]\npassword = banana\n")
    assert HIDDEN in (message := refusal(*arguments))
    assert "banana" not in message


@pytest.mark.slow
def test_a_variables_value_reaches_the_environment_and_no_file(monkeypatch, capfd):
    given = ["--env=secret_envs:Paid", "--set=task.kwargs.door=ab{env:DOOR}", "--out=run"]
    run_here(*EPG, *OPTIONS, *given, status=2)
    assert "variable DOOR is not set" in capfd.readouterr().err
    monkeypatch.setenv("DOOR", KEY)
    run_here(*EPG, *OPTIONS, *given)
    assert not holders()
    assert epg.load("run").meta["settings"]["task"]["kwargs"] == {"door": "ab{env:DOOR}"}
    wage = epg.test("run", tasks=1, workers=1).results.theta.mean / 8
    assert len(KEY) < wage <= len(KEY) + 2


@pytest.mark.slow
def test_a_resume_notes_a_renewed_credential_and_refuses_any_other_change(monkeypatch, capfd):
    monkeypatch.setenv("DOOR", "first-1")
    first = {"url": f"http://a?key={KEY}", "door_key": "red", "door": "{env:DOOR}"}
    train_here(PAID | {"task.kwargs": first}, 1)
    train_here({}, 2)
    assert "has changed" not in capfd.readouterr().err
    for key, value in {"door_key": "blue", "url": f"http://b?key={KEY}"}.items():
        with pytest.raises(epg.UsageError, match=f"cannot change task.kwargs.{key}") as raised:
            train_here({f"task.kwargs.{key}": value}, 3)
        assert not {"'red'", "'blue'"} & set(str(raised.value).split())
        assert KEY not in str(raised.value)
    monkeypatch.setenv("DOOR", "other-2")
    train_here({"task.kwargs.url": "http://a?key=renewed-1"}, 3)
    for key in ("url", "door"):
        assert f"task.kwargs.{key}, which is secret, has changed" in Path("run/log.txt").read_text()


@pytest.mark.slow
def test_a_thetas_digests_are_of_no_use_to_another_account(monkeypatch):
    digests = []
    for account in ("mine", "theirs"):
        monkeypatch.setenv("XDG_STATE_HOME", str(Path(account).absolute()))
        for number in range(2):
            trained = train_here(PAID | {"task.kwargs.token": "guess"}, 1, f"{account}-{number}")
            digests.append(epg.load(trained).meta["digests"]["task.kwargs.token"])
    assert digests[0] == digests[1] != digests[2] == digests[3]


@pytest.mark.parametrize("sweep", [[], ["--sweep=task.kwargs.token=first-1,second-2"]])
@pytest.mark.slow
def test_a_batch_script_has_its_secrets_in_private_files(sweep, monkeypatch, capfd):
    Path("bin").mkdir()
    for name, body in {"sbatch": "echo 7", "sinfo": ""}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    given = ["--env=secret_envs:Paid", f"--set=task.kwargs.api_key={KEY}", "--out=run", *sweep]
    for more in (["--dry-run"], []):
        assert main(["submit", *OPTIONS, *given, *more]) == 0
    assert KEY not in "".join(capfd.readouterr())
    script = Path("run/job.sbatch").read_text()
    assert "second-2" not in script
    assert Path("run/job.sbatch") not in holders()
    assert are_private(holders())
    head = f"SLURM_ARRAY_TASK_ID=1\n{script.partition('# ---- The rest')[0]}"
    printed = subprocess.check_output(["bash", "-c", head + 'echo "${train[@]}"'])
    run_here(*EPG, *printed.decode().split(), "--out=started")
    kwargs = settings_of(epg.load("started"))["task"]["kwargs"]
    assert kwargs == {"api_key": KEY} | ({"token": "second-2"} if sweep else {})


@pytest.mark.slow
def test_a_test_with_another_hidden_value_says_so(monkeypatch):
    monkeypatch.setenv("DOOR", "first-1")
    given = {"door_key": "red", "map_key": "hard", "door": "{env:DOOR}"}
    theta = shutil.copy(train_here(PAID | {"task.kwargs": given}, 1).path / "thetas/last.npz", ".")

    def overrides(theta, **keywords):
        return epg.test(theta, tasks=1, workers=1, set={"task.kwargs": given | keywords}).overrides

    assert overrides("run") == overrides(theta) == {}
    monkeypatch.setenv("DOOR", "other-2")
    assert overrides("run", door_key="blue", map_key="easy") == {
        "task.kwargs.door": "{env:DOOR}",
        "task.kwargs.door_key": HIDDEN,
        "task.kwargs.map_key": "easy",
    }
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another account").absolute()))
    epg.load(theta, trust=True)
    assert overrides(theta) == {"task.kwargs.door_key": HIDDEN}  # for all that it can tell


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kwargs": {"url": "http://theirs?{env:HOME}"}}, "would read an environment variable"),
        (
            {"wrappers": ["hazard_envs:Valve"], "wrapper_kwargs": {"Valve": {"f": "os:system"}}},
            "would import and call os:system",
        ),
    ],
)
@pytest.mark.slow
def test_a_strangers_theta_gets_no_variable_or_function_unless_it_is_trusted(change, cause):
    theta = epg.load(train_here(PAID, 1))
    theta.meta["settings"]["task"] |= change
    np.savez("theirs.npz", meta=json.dumps(theta.meta), theta=theta.theta, **theta.arrays)
    remember({"hazard_envs:Valve"})
    with pytest.raises(epg.UsageError, match=cause):
        epg.test("theirs.npz", workers=1)


@pytest.mark.slow
def test_runs_that_differ_only_in_a_secret_are_not_pooled_as_seeds():
    for seed, token in enumerate(["first-1", "other-2", "first-1"]):
        train_here(PAID | {"task.kwargs.token": token}, 1, f"all/{seed}", seed=seed)
    groups = seed_groups_in(Path("all"))
    assert [len(group.thetas) for group in groups] == [2, 1]
    assert all(f"token={HIDDEN}" in group.label for group in groups)
