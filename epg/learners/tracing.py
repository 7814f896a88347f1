"""Traces a learner's methods as functions of flat vectors, and refuses what breaks the contract."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from epg.blocks import Policy
from epg.core import flat
from epg.core.custom_code import describe
from epg.core.errors import UsageError, show
from epg.core.memory import FLOAT, refuse_beyond_memory
from epg.jit.trace import Trace
from epg.learners import vectors
from epg.learners.protocol import Learner, Spec, Step, Steps

WORDS_IN_A_CACHE_LINE = 16
TRACED_VALUE_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def arrays_of(tree: Any) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """Its leaves, and what puts others in their place. Functions, which equinox holds, stay."""
    leaves, structure = jax.tree.flatten(tree)
    functions = [leaf if callable(leaf) else None for leaf in leaves]

    def rebuild(arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        return jax.tree.unflatten(structure, [next(given) if x is None else x for x in functions])

    return [leaf for leaf in leaves if not callable(leaf)], rebuild


@dataclass(frozen=True, eq=False)
class CheckedLearner:
    """A learner on a flat theta, with a list of plain arrays as its state. A mistake is refused."""

    learner: Learner
    spec: Spec
    name: str

    def flat_theta(self, rng: np.random.Generator) -> np.ndarray:
        with self._blamed("initial_theta"), jax.enable_x64(False):
            leaves, _ = arrays_of(self.learner.initial_theta(rng))
        for leaf in leaves:
            if np.asarray(leaf).dtype.kind not in "fiu" or not np.isfinite(leaf).all():
                self._refuse("initial_theta", f"must give finite numbers, not {_brief(leaf)}")
        return flat.join([np.zeros(0), *map(np.asarray, leaves)])

    @cached_property
    def theta_layout(self) -> tuple[flat.Layout, Callable[[Sequence[Any]], Any]]:
        with self._blamed("initial_theta"), jax.enable_x64(False), jax.ensure_compile_time_eval():
            leaves, rebuild = arrays_of(self.learner.initial_theta(np.random.default_rng(0)))
        return [np.shape(leaf) for leaf in leaves], rebuild

    def theta_of(self, vector: Array) -> Any:
        layout, rebuild = self.theta_layout
        return rebuild(flat.split(vector, layout))

    @cached_property
    def state_form(self) -> tuple[dict[str, Any], Callable[[Sequence[Any]], Any]]:
        """The shape and type at each of the state's paths, and what makes a state of arrays."""
        found = []

        def init(theta: Array) -> list[Array]:
            with self._blamed("init"):
                state = self.learner.init(self.theta_of(theta), jax.random.key(0))
            found.append((arrays := self._by_path("init", state), arrays_of(state)[1]))
            return list(arrays.values())

        with jax.enable_x64(False):
            theta = ShapeDtypeStruct((flat.size(self.theta_layout[0]),), np.float32)
            forms = jax.eval_shape(init, theta)
        paths, rebuild = found[0]
        size = FLOAT * flat.size([form.shape for form in forms])
        refuse_beyond_memory(f"the state from {self._place('init')}", size, "Make it smaller.")
        return dict(zip(paths, forms, strict=True)), rebuild

    def init(self, theta: Array, key: Array) -> list[Array]:
        with self._blamed("init"):
            return self.words_of("init", self.learner.init(self.theta_of(theta), key))

    def act(self, method: str, theta: Array, words: Sequence[Array], *given: Any) -> list[Array]:
        """The state, and behind it the action of `act` or `best_action`."""
        answer, spec = self.call(method, theta, words, *given), self.spec
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            self._refuse(method, f"must return (state, action), not {_brief(answer)}")
        words = self.words_of(method, answer[0])
        if not _is_array(action := answer[1]) or np.shape(action) != (spec.actions,):
            self._refuse(
                method,
                f"must give an action of the shape ({spec.actions},), not {_brief(action)}: "
                f"{spec.continuous} continuous numbers, then a one-hot for each of the choices "
                f"{list(spec.choices)}",
            )
        return [*words, jnp.asarray(action, jnp.float32)]

    def update(self, theta: Array, words: Sequence[Array], steps: Steps, key: Array) -> list[Array]:
        return self.words_of("update", self.call("update", theta, words, steps, key))

    def outputs(self, theta: Array, words: Sequence[Array]) -> dict[str, Array]:
        """What the optional `report` and `policy` give, as float32 arrays by name."""
        outputs: dict[str, Any] = {}
        if hasattr(self.learner, "report"):
            report = self.call("report", theta, words)
            if not (isinstance(report, dict) and all(map(_is_array, report.values()))):
                self._refuse("report", f"must return a dict of arrays, not {_brief(report)}")
            outputs |= {f"{vectors.REPORT}{name}": array for name, array in report.items()}
        if hasattr(self.learner, "policy"):
            policy = self.policy(theta, words)
            outputs |= {name: getattr(policy, name) for name in Policy._fields[1:]}
            outputs |= {
                f"{vectors.TENSOR}{n}": x for n, x in enumerate(jax.tree.leaves(policy.layers))
            }
        return {name: jnp.asarray(array, jnp.float32) for name, array in outputs.items()}

    def policy(self, theta: Array, words: Sequence[Array]) -> Policy:
        """Compiled rollouts trust its shapes."""
        policy, spec = self.call("policy", theta, words), self.spec
        if not isinstance(policy, Policy):
            self._refuse("policy", f"must return an epg.blocks.Policy, not {_brief(policy)}")
        given = [np.shape(each) for each in (*jax.tree.leaves(policy.layers), *policy[1:])]
        widths = [spec.observations, *(sum(shape) for shape in given[1:-6:2]), spec.actions]
        layers = [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]
        wanted = [*layers, (spec.observations,), (spec.observations,), (spec.continuous,), ()]
        if given != wanted:
            self._refuse("policy", f"must give arrays of the shapes {wanted}, not {given}")
        return policy  # type: ignore[no-any-return]

    def call(self, method: str, theta: Array, words: Sequence[Array], *given: Any) -> Any:
        state = self.state_of(words)
        with self._blamed(method):
            return getattr(self.learner, method)(self.theta_of(theta), state, *given)

    def state_of(self, words: Sequence[Array]) -> Any:
        forms, rebuild = self.state_form
        return rebuild(list(map(_from_words, words, forms.values())))

    def words_of(self, method: str, state: Any) -> list[Array]:
        forms, arrays = self.state_form[0], self._by_path(method, state)
        for path in sorted(forms.keys() ^ arrays.keys(), key=lambda path: path not in arrays):
            change = "adds" if path in arrays else "drops"
            self._refuse(
                method, f"{change} state{path}, but the state must keep the form that init gives"
            )
        for path, form in forms.items():
            if (arrays[path].shape, arrays[path].dtype) != (form.shape, form.dtype):
                self._refuse(
                    method,
                    f"makes state{path} {_brief(arrays[path])}, but init gave {_brief(form)}. "
                    "Shapes and types must not change",
                )
        return [_to_words(arrays[path]) for path in forms]

    def _by_path(self, method: str, state: Any) -> dict[str, Array]:
        arrays = {}
        for keys, leaf in jax.tree.flatten_with_path(state)[0]:
            path = jax.tree_util.keystr(keys)
            if _is_array(leaf):
                arrays[path] = jnp.asarray(leaf)
            elif not callable(leaf):
                self._refuse(method, f"puts {_brief(leaf)} at state{path}, which takes only arrays")
        return arrays

    @contextmanager
    def _blamed(self, method: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            text = describe(error).replace(str(error), str(error).partition("\n")[0].rstrip("."), 1)
            advice = (
                " Its arguments are traced, so branch with jnp.where or jax.lax.cond, and compute "
                "with jax.numpy."
            ) * isinstance(error, TRACED_VALUE_ERRORS)
            raise UsageError(
                f"{method} of {self.name} failed: {text}.{advice}", "lifetime.loss"
            ) from error

    def _refuse(self, method: str, fault: str) -> None:
        raise UsageError(f"{self._place(method)} {fault}.", "lifetime.loss")

    def _place(self, method: str) -> str:
        """With the line of its last `return`, where the source is at hand."""
        function = inspect.unwrap(getattr(self.learner, method))
        with suppress(OSError, TypeError, SyntaxError):
            lines, first = inspect.getsourcelines(function)
            nodes = ast.walk(ast.parse(textwrap.dedent("".join(lines))))
            last = max((node.lineno for node in nodes if isinstance(node, ast.Return)), default=1)
            file, line = inspect.getsourcefile(function), lines[last - 1].strip()
            return f"{method} of {self.name}, at {file}:{first + last - 1} (`{line}`),"
        return f"{method} of {self.name}"

    def trace(self) -> tuple[dict[str, Trace], vectors.Facts]:
        """Each method as a function of three vectors, whose results overwrite the first."""
        spec, forms = self.spec, self.state_form[0]
        theta = [ShapeDtypeStruct((flat.size(self.theta_layout[0]),), np.float32)]
        with jax.enable_x64(False):
            words = [jax.eval_shape(_to_words, form) for form in forms.values()]
        # Arrays that fill whole cache lines come first, so that they start at one.
        order = sorted(range(len(words)), key=lambda at: words[at].size % WORDS_IN_A_CACHE_LINE > 0)
        state = [*(words[at] for at in order), ShapeDtypeStruct((spec.actions,), np.float32)]

        def trace(method: Callable[..., list[Array]], inputs: vectors.Forms) -> Trace:
            def on_vectors(
                old: list[Array], vector: list[Array], given: list[Array]
            ) -> list[Array]:
                *arrays, key = given
                key = jax.random.wrap_key_data(key, impl="threefry2x32")
                new = method(vector[0], [old[at] for at in np.argsort(order)], arrays, key)
                return [*(new[at] for at in order), *(new[len(order) :] or old[-1:])]

            return Trace.of(
                on_vectors, state, theta, [ShapeDtypeStruct(*x) for x in inputs.values()]
            )

        step, steps = vectors.step_forms(spec), vectors.steps_forms(spec)
        traces = {
            vectors.INIT: trace(lambda t, _, __, key: self.init(t, key), vectors.KEY),
            vectors.ACT: trace(lambda t, s, x, key: self.act("act", t, s, Step(*x), key), step),
            vectors.UPDATE: trace(lambda t, s, x, key: self.update(t, s, Steps(*x), key), steps),
        }
        if hasattr(self.learner, vectors.BEST_ACTION):
            traces[vectors.BEST_ACTION] = trace(
                lambda t, s, x, _: self.act(vectors.BEST_ACTION, t, s, Step(*x)), step
            )
        with jax.enable_x64(False):
            outputs = jax.eval_shape(self.outputs, *theta, words)

        def describe_state(_: Any, vector: list[Array], old: list[Array]) -> list[Array]:
            found = self.outputs(vector[0], [old[at] for at in np.argsort(order)])
            return [found[name] for name in outputs]

        if outputs:
            traces[vectors.OUTPUTS] = Trace.of(describe_state, list(outputs.values()), theta, state)
        paths = [*(list(forms)[at] for at in order), vectors.ACTION]
        of_state, of_outputs = (
            {name: (x.shape, np.dtype(x.dtype)) for name, x in arrays}
            for arrays in (zip(paths, state, strict=True), outputs.items())
        )
        return traces, vectors.Facts(of_state, of_outputs, theta[0].size, self._place("act"))


def _is_array(x: Any) -> bool:
    numeric = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
    return numeric or isinstance(x, Array | bool | int | float)


def _brief(x: Any) -> str:
    if isinstance(x, Array | ShapeDtypeStruct):
        return f"{x.dtype}{list(x.shape)}"
    is_a_tree = not jax.tree_util.all_leaves([x]) and x is not None
    return f"a {type(x).__name__}" if is_a_tree else " ".join(show(x).split())


def _to_words(array: Array) -> Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    is_short = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype != jnp.float32
    return array.astype(jnp.float32) if is_short else array


def _from_words(words: Array, form: Any) -> Array:
    if jnp.issubdtype(form.dtype, jax.dtypes.prng_key):
        return jnp.asarray(jax.random.wrap_key_data(words, impl="threefry2x32"))
    return words if words.dtype == form.dtype else words.astype(form.dtype)
