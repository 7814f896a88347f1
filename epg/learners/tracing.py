"""Traces a learner's methods as functions of flat vectors, which is what the compilers take."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from epg.core.flat import Forms
from epg.jit.trace import Trace, in_aligned_order
from epg.learners import vectors
from epg.learners.checked import CheckedLearner
from epg.learners.protocol import Step, Steps

Arrays = Sequence[Array]


def trace(learner: CheckedLearner) -> tuple[dict[str, Trace], vectors.Facts]:
    """Each method becomes `function(state, theta, inputs)`, whose results overwrite `state`.

    That vector holds the state's arrays, and behind them the last action.
    """
    spec, forms = learner.spec, learner.word_forms
    in_state = in_aligned_order(forms)
    if has_a_teacher := hasattr(learner.learner, vectors.TEACHER_ACTS):
        in_state[vectors.TEACHER_ACTS] = ShapeDtypeStruct((), np.int32)
    in_state[vectors.ACTION] = ShapeDtypeStruct((spec.actions,), np.float32)
    state, theta = list(in_state.values()), [ShapeDtypeStruct((learner.theta_size,), np.float32)]

    def words_in(vector: Arrays) -> list[Array]:
        by_path = dict(zip(in_state, vector, strict=True))
        return [by_path[path] for path in forms]

    def on_vectors(method: Callable[..., Arrays], inputs: Forms) -> Trace:
        def function(old: Arrays, thetas: Arrays, given: Arrays) -> list[Array]:
            key = jax.random.wrap_key_data(given[-1], impl="threefry2x32")
            results = method(thetas[0], words_in(old), given[:-1], key)
            # Only a method that acts gives an action behind the state.
            new = dict(zip([*forms, vectors.ACTION, vectors.TEACHER_ACTS], results, strict=False))
            if vectors.TEACHER_ACTS in new:
                new[vectors.TEACHER_ACTS] += old[-2]
            return [new.get(path, array) for path, array in zip(in_state, old, strict=True)]

        return Trace.of(function, state, theta, [ShapeDtypeStruct(*x) for x in inputs.values()])

    def init(theta: Array, _words: Arrays, _inputs: Arrays, key: Array) -> Arrays:
        return learner.init(theta, key)

    def act(theta: Array, words: Arrays, step: Arrays, key: Array) -> Arrays:
        taught = [learner.teacher_acts(theta, words, Step(*step))] if has_a_teacher else []
        return [*learner.act_alone(vectors.ACT, theta, words, Step(*step), key), *taught]

    def update(theta: Array, words: Arrays, steps: Arrays, key: Array) -> Arrays:
        return learner.update(theta, words, Steps(*steps), key)

    def best_action(theta: Array, words: Arrays, step: Arrays, _key: Array) -> Arrays:
        return learner.act_alone(vectors.BEST_ACTION, theta, words, Step(*step))

    def report(_old: Arrays, thetas: Arrays, vector: Arrays) -> list[Array]:
        """Its results overwrite a vector of their own."""
        found = learner.outputs(thetas[0], words_in(vector))
        return [found[name] for name in outputs]

    traces = {
        vectors.INIT: on_vectors(init, vectors.KEY),
        vectors.ACT: on_vectors(act, vectors.step_forms(spec)),
    }
    if spec.envs == 1:  # only a whole compiled lifetime steps several
        traces[vectors.UPDATE] = on_vectors(update, vectors.steps_forms(spec))
    if hasattr(learner.learner, vectors.BEST_ACTION):
        traces[vectors.BEST_ACTION] = on_vectors(best_action, vectors.step_forms(spec))
    with jax.enable_x64(False):
        outputs = jax.eval_shape(learner.outputs, *theta, list(forms.values()))
    if outputs:
        traces[vectors.OUTPUTS] = Trace.of(report, list(outputs.values()), theta, state)
    facts = vectors.Facts(_plain(in_state), _plain(outputs), theta[0].size, learner.place("act"))
    return traces, facts


def trace_if_pure(build: Callable[[], CheckedLearner]) -> tuple[dict[str, Trace], vectors.Facts]:
    """A trace freezes whatever Python draws or counts, and each worker would freeze other values.

    So a new learner must give the same traces as one that was traced before.
    """
    trace(used := build())
    (traces, facts), (others, _) = trace(build()), trace(used)
    for method in traces:
        ours, theirs = (list(_contents(each[method].jaxpr)) for each in (traces, others))
        if ours != theirs:
            used.refuse(
                method if hasattr(used.learner, method) else "policy",
                "is not pure: its Python runs only when it is traced, and gives something else "
                "each time. Draw random numbers from its key, and keep what changes in the state, "
                "not in self",
            )
    return traces, facts


def _contents(part: Any) -> Iterator[Any]:
    """The operations and numbers in a part of a trace."""
    for leaf in jax.tree.leaves(part):
        if isinstance(leaf, ClosedJaxpr):
            yield from _contents([leaf.consts, leaf.jaxpr])
        elif isinstance(leaf, Jaxpr):
            for equation in leaf.eqns:
                yield equation.primitive
                yield from _contents([equation.invars, equation.params])
            yield from _contents(leaf.outvars)
        elif isinstance(leaf, Literal):
            yield np.asarray(leaf.val).tobytes()
        elif isinstance(leaf, jax.core.Tracer):  # another trace left it behind
            yield object()
        elif isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            yield from _contents(jax.random.key_data(leaf))
        elif hasattr(leaf, "__array__") or isinstance(leaf, int | float):
            yield np.asarray(leaf).tobytes()


def _plain(forms: dict[str, Any]) -> Forms:
    return {name: (form.shape, np.dtype(form.dtype)) for name, form in forms.items()}
