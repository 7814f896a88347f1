"""No built-in update falls back to XLA, and one that does says why."""

from dataclasses import replace
from pathlib import Path

import pytest
from learners import ALGOS, RECURRENT, Here, small, train_here
from support import EPG, NO_PPO, TINY_LIFETIME, run

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.algorithms.epg.spec import LOSSES
from epg.algorithms.sac import baseline as sac
from epg.core import messages
from epg.core.shapes import Shapes
from epg.jit import library
from epg.jit.cache import source_digest
from epg.jit.translator import lower
from epg.jit.translator.machine import Program
from epg.launch.doctor.checkup import check_default_update, compile_update
from epg.runs.config.layers import options_layer, resolve

ACTIONS = {
    "continuous": Shapes(11, 3),
    "discrete": Shapes(4, 0, (2,)),
    "mixed": Shapes(5, 2, (3, 2)),
}
ON_CREDIT = "lifetime.loss=guided guided.base=credit"
META = {"task.env": "toy_envs:Side", "policy.hidden": [8], "adapt.batch": 40, "meta.tasks": 2}
META |= {"run.test_tasks": 2, "adapt.test_episodes": 2}


@pytest.fixture(autouse=True)
def _as_in_a_new_worker(monkeypatch):
    monkeypatch.setattr(library, "_LOADED", {})
    monkeypatch.setattr(messages, "_made", set())
    monkeypatch.setattr(messages, "_waiting", [])


def assert_all_is_machine_code():
    assert library.fallback_causes() == []
    loaded = (each for found in library._LOADED.values() for each in found.programs.values())
    assert set(map(type, loaded)) == {Program}


@pytest.mark.parametrize(
    "actions", [pytest.param(x, marks=[pytest.mark.slow] * (x != "mixed")) for x in ACTIONS]
)
@pytest.mark.parametrize("loss", [*(f"lifetime.loss={x}" for x in LOSSES), ON_CREDIT])
def test_every_loss_is_machine_code_at_its_default_size(loss, actions):
    spec = deployed_spec(resolve([options_layer(loss.split())]))
    compile_update(ACTIONS[actions], replace(spec, ppo_share=0.5))  # which traces PPO too
    assert_all_is_machine_code()


@pytest.mark.parametrize("tuning", [Tuning(), sac.Tuning()], ids=["ppo", "sac"])
def test_each_baseline_is_machine_code(tuning):
    compile_update(ACTIONS["mixed"], tuning.applied_to(deployed_spec(resolve([]))))
    assert_all_is_machine_code()


@pytest.mark.parametrize(
    "settings",
    [
        *(pytest.param(small(algo), id=algo) for algo in ALGOS),
        pytest.param(small("sac") | {"sac.dropout": 0.1}, id="sac"),
        pytest.param(small("sac", "Choose"), id="discrete sac"),
        pytest.param(small("ppo", "Recall") | RECURRENT, id="recurrent"),
        *(pytest.param(META | {"run.algo": a}, id=a) for a in ("maml", "promp", "multitask")),
    ],
)
def test_every_gradient_learner_is_machine_code(settings):
    train_here(settings, 2)
    assert_all_is_machine_code()


def test_the_cause_is_given_again_once_the_cache_has_it(monkeypatch):
    (folder := Path(source_digest())).mkdir()
    monkeypatch.setattr(library, "folder_for_source", lambda: folder)
    monkeypatch.delitem(lower.RULES, "tanh")
    for entries in (0, 1):
        assert sum(not file.suffix for file in folder.iterdir()) == entries
        library._LOADED.clear()
        found = check_default_update(Here())
        assert found.fact == "runs under XLA, because it uses tanh"
        assert "because it uses tanh." in messages._made.pop()
        messages._made.clear()
        assert found.advice
        assert not found.is_a_fault


@pytest.mark.slow
def test_a_users_loss_that_falls_back_gets_one_note_a_run_and_doctor_shows_it():
    Path("ranked.py").write_text(
        "import plug_ins\n"
        "class Ranked(plug_ins.Clipped):\n"
        "    def __call__(self, theta, steps):\n"
        "        import jax.numpy as jnp\n"
        "        return jnp.sort(steps.ratio) + theta[0] * steps.kl\n"
    )
    own = ["--set=task.env=toy_envs:Side", "--set=lifetime.loss=ranked:Ranked"]
    trained = run(*EPG, *TINY_LIFETIME, *own, NO_PPO, "--workers=2", "--epochs=2", "--out=run")
    (note,) = (line for line in trained.stderr.splitlines() if "XLA" in line)
    assert "update runs under XLA, not as machine code, because it uses sort." in note

    printed = run(*EPG, "doctor", *own, "--workers=1").stdout
    assert "Update       runs under XLA, because it uses sort\n" in printed
    assert "warning: an update runs under XLA" in printed
