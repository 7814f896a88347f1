"""Training steps that are written with optax, flax and equinox become machine code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from translated import assert_alike, assert_as_xla, compile_step, run_step

LIBRARIES = "optax", "flax.linen", "flax.nnx", "equinox"
optax, nn, nnx, eqx = map(pytest.importorskip, LIBRARIES)
pytestmark = pytest.mark.slow

STEPS = np.random.default_rng(0).standard_normal((6, 5), np.float32)
KEY = random.PRNGKey(0)


def assert_trains_as_in_xla(init, loss, optimiser, gradient=jax.grad):
    def start(key):
        weights = init(key)
        return weights, optimiser.init(weights)

    def update(state, steps):
        weights, moments = state
        changes, moments = optimiser.update(gradient(loss)(weights, steps), moments, weights)
        return optax.apply_updates(weights, changes), moments

    assert_as_xla(start, KEY)
    state = jax.jit(start)(KEY)
    code, under_xla = compile_step(update, state, STEPS), jax.jit(update)
    for _ in range(4):
        ours, state = run_step(code, state, STEPS), under_xla(state, STEPS)
        assert_alike(ours, state, rtol=1e-4, atol=1e-4)


def test_optaxs_optimisers_and_schedules():
    warm = optax.warmup_cosine_decay_schedule(0.0, 1e-2, 2, 10)
    optimisers = [
        optax.chain(optax.clip_by_global_norm(0.5), optax.adam(optax.linear_schedule(0.1, 0, 9))),
        optax.adamw(warm, weight_decay=0.1),
        optax.rmsprop(optax.exponential_decay(0.1, 2, 0.5, staircase=True), centered=True),
        optax.sgd(optax.piecewise_constant_schedule(0.1, {2: 0.5}), 0.9, nesterov=True),
        optax.apply_if_finite(optax.inject_hyperparams(optax.radam)(learning_rate=0.1), 3),
        optax.MultiSteps(optax.lion(0.01), 2).gradient_transformation(),
        optax.chain(optax.zero_nans(), optax.add_noise(0.1, 0.5, random.key(0)), optax.lamb(0.1)),
    ]
    names = list(range(len(optimisers)))

    def loss(weights, steps):
        logits, labels = steps @ sum(weights), steps.argmax(1) % 3
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return entropy.mean() + optax.huber_loss(logits).mean()

    each_its_own = optax.partition(dict(enumerate(optimisers)), names)
    assert_trains_as_in_xla(lambda key: list(random.normal(key, (7, 5, 3))), loss, each_its_own)


def test_a_recurrent_network_of_flax_linen():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            plain = {"recurrent_kernel_init": nn.initializers.glorot_uniform()}
            x = nn.gelu(nn.LayerNorm()(nn.Dense(8)(x))) + nn.Embed(5, 8)(x.argmax(-1))
            x = nn.RNN(nn.LSTMCell(4, **plain), reverse=True)(x)
            x = nn.Dropout(0.2, deterministic=False)(nn.RNN(nn.GRUCell(4, **plain))(x), rng=KEY)
            return nn.Dense(1, kernel_init=nn.initializers.he_normal())(x)

    def loss(weights, steps):
        return ((Network().apply(weights, steps[None]) - 1) ** 2).mean()

    assert_trains_as_in_xla(lambda key: Network().init(key, STEPS[None]), loss, optax.sgd(0.1))


def test_a_recurrent_network_of_flax_nnx():
    class Network(nnx.Module):
        def __init__(self, key):
            rngs, plain = nnx.Rngs(key), {"recurrent_kernel_init": nnx.initializers.lecun_normal()}
            self.dense, self.norm = nnx.Linear(5, 8, rngs=rngs), nnx.LayerNorm(8, rngs=rngs)
            self.lstm = nnx.LSTMCell(8, 4, rngs=rngs, **plain)
            self.gru = nnx.GRUCell(4, 4, rngs=rngs, **plain)

        def __call__(self, memory, x):
            cells, hidden = self.lstm(memory[:2], nnx.relu(self.norm(self.dense(x))))
            last, output = self.gru(memory[2], hidden)
            return (*cells, last), output

    graph = nnx.graphdef(nnx.eval_shape(lambda: Network(KEY)))

    def loss(weights, steps):
        network = nnx.merge(graph, weights)
        return lax.scan(lambda *given: network(*given), (jnp.zeros(4),) * 3, steps)[1].sum()

    assert_trains_as_in_xla(lambda key: nnx.state(Network(key)), loss, optax.sgd(0.1))


def test_a_recurrent_network_of_equinox():
    def network(key):
        a, b, c = random.split(key, 3)
        body = eqx.nn.MLP(5, 8, 16, 2, key=a), eqx.nn.LayerNorm(8)
        return *body, eqx.nn.GRUCell(8, 4, key=b), eqx.nn.Linear(4, "scalar", key=c)

    static = eqx.filter(network(KEY), eqx.is_array, inverse=True)

    @eqx.filter_jit
    def loss(weights, steps):
        mlp, norm, cell, head = eqx.combine(weights, static)
        seen = jax.vmap(norm)(eqx.filter_vmap(mlp)(steps))
        return head(lax.scan(lambda hidden, x: (cell(x, hidden), None), jnp.zeros(4), seen)[0]) ** 2

    def init(key):
        return eqx.filter(network(key), eqx.is_array)

    assert_trains_as_in_xla(init, loss, optax.sgd(0.1), eqx.filter_grad)
