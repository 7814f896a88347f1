"""Sizes past a limit are refused before memory is taken."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import GUIDED_RUN, SAMPLE_RUN

import epg
from epg.core import memory
from epg.core.shapes import Shapes
from epg.runs import checkpoint
from epg.runs.config.layers import PRESETS, options_layer, resolve, tuned_layer
from epg.runs.config.sizes import refuse_large_search, refuse_too_large
from epg.runs.thetas import archive as claims

HOPPER, HUMANOID = Shapes(11, 3), Shapes(348, 17)


@pytest.fixture(autouse=True)
def _on_a_host_with_8_gb(monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 8 * 10**9)


def wide(layers):
    return str([4096] * layers).replace(" ", "")


def settings_of(text):
    algo, *assignments = text.split()
    return resolve([options_layer(assignments, algo=algo)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"epg lifetime.hidden={wide(40)}", "lifetime.hidden gives a policy of 654,"),
        (f"es policy.hidden=[{'1,' * 1001}]", "policy.hidden has 1,001 layers"),
        (f"ppo policy.hidden={wide(25)}", "the weights of policy.hidden"),
        ("es evolution.population=1e5 evolution.repeats=1000", "is 100,000,000, and the limit"),
        (
            f"epg lifetime.loss=guided guided.base=credit lifetime.hidden={wide(2)} "
            "lifetime.gpi=true evolution.population=1000",
            "theta's",
        ),
        (f"ga policy.hidden={wide(2)} evolution.population=1000", "ga.truncation"),
        (f"cma policy.hidden={wide(2)} evolution.population=1000", "population times theta's"),
        ("epg lifetime.steps=1e6 lifetime.hidden=[4096]", "lifetime.steps times lifetime.hidden"),
        (
            "epg lifetime.loss=guided guided.base=credit lifetime.steps=1e6 lifetime.passes=1000",
            "lifetime.passes",
        ),
        ("epg lifetime.loss=credit lifetime.steps=1e6 credit.hidden=4096", "credit.hidden"),
        ("epg lifetime.updates=1e6 run.test_tasks=1e5", "run.test_tasks"),
        ("ppo policy.memory=1024 sampling.steps=1e5 update.minibatch=8e5", "update.minibatch"),
        ("epg evolution.population=1e5 evolution.repeats=100", "repeats times theta's size"),
        ("trpo sampling.steps=1e6 policy.hidden=[4096]", "sampling.steps times policy.hidden"),
        ("td3 update.minibatch=1e6 policy.hidden=[4096]", "update.minibatch"),
        ("dqn replay.rounds=1e6 sampling.steps=1e6", "replay.rounds"),
        (f"maml meta.tasks=1000 policy.hidden={wide(2)}", "meta.tasks times the weights"),
        ("promp meta.tasks=1e5 adapt.batch=1e4", "meta.tasks times adapt.batch"),
    ],
)
def test_settings_that_are_too_large_together(text, message):
    with pytest.raises(epg.UsageError, match=message):
        refuse_too_large(settings_of(text), HOPPER)


def test_large_runs_are_let_through_where_they_fit():
    for file in (PRESETS / "tuned").glob("*.toml"):
        algo, env = file.stem.split("-", 1)
        refuse_too_large(resolve([{"run": {"algo": algo}}], tuned_layer(algo, env)), HUMANOID)
    refuse_too_large(settings_of(f"es policy.hidden={wide(3)} evolution.population=1e5"), HUMANOID)
    large = settings_of(f"ga policy.hidden={wide(2)} evolution.population=1000")
    refuse_too_large(large, HUMANOID, on_this_host=False)  # as `submit` asks
    refuse_large_search(settings_of("cma"), 10**6)
    with pytest.raises(epg.UsageError, match=r"this host has 8\.0 GB"):
        refuse_large_search(settings_of("cma"), 10**8)


def claiming(shape):
    header = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue() + bytes(64)


def zipped(path, data, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        archive.writestr("theta.npy", data)


def edited(path, run=SAMPLE_RUN, shapes=None, **sections):
    theta = epg.load(run)
    theta.meta["shapes"] |= shapes or {}
    for name, values in sections.items():
        theta.meta["settings"][name] |= values
    np.savez(path, theta=theta.theta, meta=json.dumps(theta.meta))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_bytes(claiming((10**9,))), "claims 4,000,000,000 bytes"),
        (lambda path: zipped(path, claiming((10**5, 10**4))), "'theta' claims 4,000,000,000"),
        (lambda path: zipped(path, claiming((2**24,)) + bytes(2**26)), "inflates to 67,"),
        (lambda path: zipped(path, claiming((1,)), zipfile.ZIP_BZIP2), "not compressed as"),
        (lambda path: np.savez(path, meta="[" * 100_000), "damaged"),
        (lambda path: edited(path, shapes={"observations": 10**12}), "the limit for each"),
        (lambda path: edited(path, shapes={"observations": float("inf")}), "not valid"),
        (lambda path: edited(path, shapes={"observations": 10**6}), "and it has 8,513"),
        (lambda path: edited(path, GUIDED_RUN, {"continuous": 10**6}), "numbers or more"),
        (lambda path: edited(path, lifetime={"hidden": [4096] * 99}), "the limit is 500,000,000"),
        (lambda path: edited(path, lifetime={"hidden": [1] * 200_000}), "may have 100,000 items"),
        (lambda path: edited(path, paper={"buffer": 10**12}), "at most 100,000"),
    ],
)
def test_a_theta_that_claims_too_much(make, message):
    make(Path("huge.npz"))
    tracemalloc.start()
    try:
        with pytest.raises(epg.UsageError, match=message):
            epg.load("huge.npz")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_long_meta_is_refused_and_a_compressed_theta_is_not(monkeypatch):
    with np.load(SAMPLE_RUN / "thetas/best.npz") as entries:
        np.savez_compressed("small.npz", **entries)
    np.testing.assert_array_equal(epg.load("small.npz"), epg.load(SAMPLE_RUN))
    monkeypatch.setattr(claims, "MOST_META_BYTES", 1000)
    with pytest.raises(epg.UsageError, match="`meta` is over the limit"):
        epg.load("small.npz")


def test_a_false_claim_damages_a_checkpoint_but_a_small_host_does_not(monkeypatch):
    zipped("latest.npz", claiming((10**12,)))
    Path("previous.npz").write_bytes((SAMPLE_RUN / "checkpoint/latest.npz").read_bytes())
    assert "claims" in str(checkpoint.load(Path())[1])
    monkeypatch.setattr(memory, "host_bytes", lambda: 1000)
    with pytest.raises(epg.UsageError, match="this host has") as refusal:
        checkpoint.load(SAMPLE_RUN / "checkpoint")
    assert "damaged" not in str(refusal.value)


def test_test_mode_a_search_and_the_pool_have_limits_too(refusal, monkeypatch):
    wide = "--set=lifetime.hidden=[" + "4096," * 100 + "]"
    assert "lifetime.hidden" in refusal("test", GUIDED_RUN, "--workers=1", wide)
    with pytest.raises(epg.UsageError, match="population times theta's size"):
        epg.minimize(sum, np.zeros(10**7), algo="cma", population=10**5)
    monkeypatch.setattr("epg.core.memory.host_bytes", lambda: 10**8)
    assert "Lower --workers" in refusal("--workers=3")
