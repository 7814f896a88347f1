"""gymnax's own environments, against gymnax, under the other algorithms, and in the example."""

import runpy
from dataclasses import replace

import gymnax
import jax
import numpy as np
import pytest
from PIL import Image
from support import ROOT

import epg
from epg.core.settings import Keywords
from epg.tasks.environments import make_env
from epg.tasks.settings import TaskSettings


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "Catch-bsuite", "Pong-misc"]
)
def test_an_episode_is_gymnaxs_own_and_can_be_drawn(name):
    ours, (theirs, params) = make_env(TaskSettings(f"gymnax/{name}")), gymnax.make(name)
    seen, rng = ours.reset(seed=0)[0], np.random.default_rng(0)
    key = jax.random.wrap_key_data(np.uint32(rng.integers(2**32, size=2)))
    their_seen, state = theirs.reset(key, params)
    ours.action_space.seed(0)
    first = ours.render()
    for clock in range(30):
        np.testing.assert_allclose(seen, their_seen, atol=1e-4)
        seen, *outcome, _ = ours.step(action := ours.action_space.sample())
        _, state, *theirs_too, info = theirs.step(
            jax.random.fold_in(key, clock + 2), state, action, params
        )
        np.testing.assert_allclose(outcome, np.float32(theirs_too), atol=1e-4)
        their_seen = info["final_observation"]
        if any(outcome[1:]):
            break
    assert first.ndim == 3
    assert not np.array_equal(ours.render(), first)


def test_keywords_are_parameters_or_the_constructors():
    def made(name, **keywords):
        return make_env(replace(TaskSettings(name), kwargs=Keywords.read("task.kwargs", keywords)))

    env = made("gymnax/Breakout-MinAtar", use_minimal_action_set=False, max_steps_in_episode=2)
    env.reset(seed=0)
    assert (env.action_space.n, [env.step(0)[3] for _ in range(2)]) == (6, [False, True])
    with pytest.raises(epg.UsageError, match="Its parameters are: max_steps_in_episode, gravity"):
        made("gymnax/CartPole-v1", gravty=1)
    with pytest.raises(epg.UsageError, match="Did you mean 'gymnax/CartPole-v1'"):
        made("gymnax/CartPol-v1")


def test_ppo_learns_and_its_policy_is_filmed_and_loaded():
    run = epg.train(algo="ppo", env="gymnax/CartPole-v1", total_steps=30_000, workers=1)
    assert epg.test(run, tasks=4, workers=1)["results"]["theta"]["mean"] > 150
    env, params = gymnax.make("CartPole-v1")
    assert epg.load_policy(run)(env.reset(jax.random.key(0), params)[0]) in (0, 1)
    run = epg.train(algo="es", env="gymnax/Breakout-MinAtar", epochs=1, population=4, workers=1)
    epg.test(run, tasks=2, workers=1, video="video.gif")
    assert Image.open("video.gif").n_frames > 3


def test_the_drift_starts_as_ppo_and_evolves(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples/lpo.py"))
    drift, ratio = example["Drift"](), np.float32([0.5, 1, 1.5, 0.5, 1, 1.5])
    steps = type("Steps", (), {"ratio": ratio, "advantage": np.float32([1, 1, 1, -1, -1, -1])})
    theta = drift.initial_theta(np.random.default_rng(0), 4, 2)
    np.testing.assert_allclose(drift(theta, steps), [-0.5, -1, -1.2, 0.8, 1, 1.5], atol=1e-5)
    options = {"epochs": 2, "updates": 32, "population": 4, "workers": 1}
    run = epg.train(env="gymnax/CartPole-v1", loss="lpo:Drift", set=example["LIFETIME"], **options)
    results = epg.test(run, tasks=4, workers=1)["results"]
    assert results["theta"]["mean"] > 4 * results["before"]["mean"]
