"""Calls the `paper` loss as an update does, but on policy outputs and memory that are given."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from epg.learners.paper.spec import Layer
from epg.rl.experience import Agent

STEPS = 64


def loss_and_gradients(settings, shapes, theta, records, policy, memory, rows):
    """Return the loss on `rows` of the newest 64, and its gradients for `policy` and `memory`."""
    observations, newest = records[:, : shapes.observations], records[-STEPS:]

    def loss(policy, memory):
        def look_up(asked):
            # Rows of padding are equal, so a run of rows is found as a whole.
            runs = np.lib.stride_tricks.sliding_window_view(observations, asked.shape)[:, 0]
            starts = np.flatnonzero((runs == asked).all((1, 2)))
            each = (asked[:, None] == observations).all(2).argmax(1)
            found = starts[0] + np.arange(len(asked)) if len(starts) else each
            return SimpleNamespace(parameters=lambda: policy[found])

        weights = Layer(jnp.zeros((64, 32)), jnp.arctanh(memory))
        experience = SimpleNamespace(observation=newest[:, : shapes.observations], action=newest)
        built = settings.build(shapes)
        loss_inputs = built.shared(theta, records, STEPS)
        return built(theta, loss_inputs, Agent(look_up, None, weights), experience, rows)

    traced = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(policy, memory)
    # It runs once, so optimising it would take longer than it saves.
    value, gradients = traced.compile({"xla_backend_optimization_level": 0})(policy, memory)
    return float(value), *map(np.asarray, gradients)
