import numpy as np
import pytest
from paper_cases import loss_and_gradients
from support import EPG, ROOT, TINY, run

import epg
from epg.core.adam import adam
from epg.learners.paper.spec import PaperSettings, record_width
from epg.runs.thetas.theta_file import saved_shapes

pytestmark = pytest.mark.chainer


@pytest.mark.parametrize(
    ("source", "buffer"),
    [("DirHopper", 512), ("CartPole-v1", 100), ("PaperHopper", 64), ("PaperDirHopper", 64)],
)
def test_chainer_computes_our_loss_from_an_exported_theta(source, buffer):
    if not source.startswith("Paper"):
        run(*EPG, *TINY, "--env", source, "--epochs=3", "--out=run")
        source = "run/thetas/last.npz"
    run(*EPG, "export", source, "theta.npy")
    theta, rng = epg.load(source), np.random.default_rng(0)
    shapes = saved_shapes(theta)
    inputs = {
        "records": rng.standard_normal((buffer, record_width(shapes)), np.float32),
        "policy": rng.standard_normal((buffer, shapes.actions + shapes.continuous), np.float32),
        "memory": rng.uniform(-0.5, 0.5, 32).astype(np.float32),
        "rows": rng.permutation(64)[:32],
    }
    gradients = rng.standard_normal((5, 9)) * 10.0 ** -np.arange(9)
    np.savez("inputs.npz", gradients=gradients, **inputs)
    oracle = (ROOT / ".venv-chainer/bin/python", ROOT / "tests/chainer_oracle.py")
    run(*oracle, "theta.npy", "inputs.npz", "outputs.npz")

    settings = PaperSettings(buffer=buffer, windows="oldest")
    loss, policy, memory = loss_and_gradients(settings, shapes, theta.theta, **inputs)
    x = first = second = 0
    for count, gradient in enumerate(gradients, start=1):
        step, first, second = adam(gradient, first, second, count, rate=1e-3, beta1=0.9)
        x -= step
    with np.load("outputs.npz") as chainer:
        np.testing.assert_allclose(loss, chainer["loss"], atol=1e-5)
        np.testing.assert_allclose(policy, chainer["policy"], atol=1e-8, rtol=1e-4)
        np.testing.assert_allclose(memory, chainer["memory"], atol=1e-7, rtol=1e-4)
        np.testing.assert_allclose(x, chainer["x"], rtol=1e-9)
