"""A config as a dict or from Hydra, and the settings that a callback is given."""

import json
from pathlib import Path

import plug_ins
import pytest
import tomli_w

import epg
from epg.core.redaction import HIDDEN
from epg.runs.config.layers import config_layer
from epg.runs.run_settings import Layers, for_new_run

KEY = "zq81-Tk77-hidden"
CONFIG = {
    "run": {"algo": "ES", "epochs": 2},
    "task": {"env": "secret_envs:Paid", "kwargs": {"Sizes": [1, {"a": 2}], "api_key": KEY}},
    "policy": {"hidden": [4]},
    "evolution": {"population": 4},
}


def settings_of(config):
    return for_new_run(Layers.read(None, config, {}))[0].table()


def test_a_dict_gives_the_settings_that_a_file_does():
    Path("mine.toml").write_text(tomli_w.dumps(CONFIG))
    assert settings_of(CONFIG) == settings_of("mine.toml")
    spelt = CONFIG | {"policy": {"Hidden": (4,), "clip": None}, "es": None, "run.seed": 0}
    assert settings_of(spelt) == settings_of(CONFIG)
    assert config_layer({"evolution": {"strategy": plug_ins.Greedy}}) == {
        "evolution": {"strategy": "plug_ins:Greedy"}
    }


def test_a_hydra_config_is_resolved():
    omegaconf = pytest.importorskip("omegaconf")
    config = omegaconf.OmegaConf.create(
        CONFIG | {"policy": {"hidden": ["${evolution.population}"]}}
    )
    omegaconf.OmegaConf.set_struct(config, True)  # as Hydra does
    assert repr(settings_of(config)) == repr(settings_of(CONFIG))
    for value, cause in (("???", "Missing"), ("${nowhere}", "nowhere")):
        config.run.epochs = value
        with pytest.raises(epg.UsageError, match=rf"^cannot read config\.run\.epochs: .*{cause}"):
            settings_of(config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([("run.seed", 1)], "a path or a dict, not a list"),
        ({"es": {"sigmaa": 1}}, "Did you mean 'es.sigma'"),
        ({"run": {"seed": 1}, "RUN.seed": 2}, "run.seed is given twice"),
        ({"run": {"seed": "one"}}, "run.seed must be"),
        ({"task": {"kwargs": {"token": HIDDEN}}}, "config.task.kwargs.token has <secret>"),
    ],
)
def test_a_faulty_config_is_refused(config, message):
    with pytest.raises(epg.UsageError, match=message):
        settings_of(config)


@pytest.mark.slow
def test_a_callback_gets_its_runs_settings_without_secrets():
    seen, defaults = [], []

    def track(metrics, settings):
        seen.append((metrics["seed"], json.loads(json.dumps(settings))))
        settings["task"].clear()

    callbacks = [track, lambda metrics, settings="mine": defaults.append(settings)]
    tests = {"run.test_tasks": 1}
    runs = epg.train(
        config=CONFIG, set=tests, epochs=2, seeds=[3, 4], workers=1, callbacks=callbacks
    )
    assert (len(seen), set(defaults)) == (4, {"mine"})
    for seed, settings in seen:
        assert settings == epg.load(runs[seed - 3].path).meta["settings"]
        assert settings["task"]["kwargs"] == {"Sizes": [1, {"a": 2}], "api_key": HIDDEN}
        assert (settings["run"]["seed"], settings["run"]["test_tasks"]) == (seed, 1)
