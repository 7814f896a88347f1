"""Traces a learner's methods on flat vectors, for the compilers, and refuses any mistake."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from epg.blocks import Policy
from epg.core import flat
from epg.core.custom_code import describe
from epg.core.errors import UsageError, show
from epg.core.flat import Forms
from epg.core.memory import FLOAT, Need, refuse_beyond_memory
from epg.jit.trace import Trace, from_words, in_aligned_order, to_words
from epg.learners import vectors
from epg.learners.protocol import Learner, Spec, Step, Steps

TRACED_VALUE_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

Arrays = Sequence[Array]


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
    """A learner on a flat theta, with a list of plain arrays as its state. A mistake is refused.

    Those arrays are called words: keys have become integers, and all floats are float32.
    """

    learner: Learner
    spec: Spec
    name: str

    def __post_init__(self) -> None:
        if self.spec.envs > 1 and getattr(self.learner, "batched", False) is not True:
            raise UsageError(
                f"lifetime.envs is {self.spec.envs}, but {self.name} takes one environment. A "
                "learner that takes several says so with the attribute batched = True.",
                "lifetime.envs",
            )

    def flat_theta(self, rng: np.random.Generator) -> np.ndarray:
        with self._blamed("initial_theta"), jax.enable_x64(False):
            leaves, _ = arrays_of(self.learner.initial_theta(rng))
        for leaf in leaves:
            is_numeric = _is_array(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.number)
            if not (is_numeric and np.isfinite(leaf).all()):
                self.refuse("initial_theta", f"must give finite numbers, not {_brief(leaf)}")
        return flat.join([np.zeros(0), *map(np.asarray, leaves)])

    @cached_property
    def theta_layout(self) -> tuple[flat.Layout, Callable[[Sequence[Any]], Any]]:
        with self._blamed("initial_theta"), jax.enable_x64(False), jax.ensure_compile_time_eval():
            leaves, rebuild = arrays_of(self.learner.initial_theta(np.random.default_rng(0)))
        return [np.shape(leaf) for leaf in leaves], rebuild

    @property
    def theta_size(self) -> int:
        return flat.size(self.theta_layout[0])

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
            forms = jax.eval_shape(init, ShapeDtypeStruct((self.theta_size,), np.float32))
        paths, rebuild = found[0]
        refuse_beyond_memory(*self._need(forms), "Make it smaller.")
        return dict(zip(paths, forms, strict=True)), rebuild

    @property
    def word_forms(self) -> dict[str, ShapeDtypeStruct]:
        with jax.enable_x64(False):
            return {path: jax.eval_shape(to_words, x) for path, x in self.state_form[0].items()}

    @property
    def state_need(self) -> Need:
        return self._need(self.state_form[0].values())

    def _need(self, forms: Iterable[Any]) -> Need:
        return f"the state from {self.place('init')}", FLOAT * sum(form.size for form in forms)

    def init(self, theta: Array, key: Array) -> list[Array]:
        with self._blamed("init"):
            return self.words_of("init", self.learner.init(self.theta_of(theta), key))

    def act(self, method: str, theta: Array, words: Sequence[Array], *given: Any) -> list[Array]:
        """The state, and behind it the action of `act` or `best_action`."""
        answer, spec = self.call(method, theta, words, *given), self.spec
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            self.refuse(method, f"must return (state, action), not {_brief(answer)}")
        words, shape = self.words_of(method, answer[0]), (*spec.copies, spec.actions)
        if not _is_array(action := answer[1]) or np.shape(action) != shape:
            self.refuse(
                method,
                f"must give an action of the shape {shape}, not {_brief(action)}: "
                f"{spec.continuous} continuous numbers, then a one-hot for each of the choices "
                f"{list(spec.choices)}",
            )
        return [*words, jnp.asarray(action, jnp.float32)]

    def act_alone(
        self, method: str, theta: Array, words: Any, step: Step, *key: Any
    ) -> list[Array]:
        """In one environment. A learner of several sees the same step in each."""
        step = Step(*(jnp.broadcast_to(each, (*self.spec.copies, *each.shape)) for each in step))
        *words, action = self.act(method, theta, words, step, *key)
        return [*words, action[0] if self.spec.copies else action]

    def teacher_acts(self, theta: Array, words: Sequence[Array], step: Step) -> Array:
        answer = self.call(vectors.TEACHER_ACTS, theta, words, step)
        if not _is_array(answer) or np.shape(answer) or jnp.result_type(answer) != jnp.bool_:
            self.refuse(vectors.TEACHER_ACTS, f"must return one boolean, not {_brief(answer)}")
        return jnp.asarray(answer, jnp.int32)

    def update(self, theta: Array, words: Sequence[Array], steps: Steps, key: Array) -> list[Array]:
        return self.words_of("update", self.call("update", theta, words, steps, key))

    def outputs(self, theta: Array, words: Sequence[Array]) -> dict[str, Array]:
        """What the optional `report` and `policy` give, as float32 arrays by name."""
        outputs: dict[str, Any] = {}
        if hasattr(self.learner, "report"):
            report = self.call("report", theta, words)
            if not (isinstance(report, dict) and all(map(_is_array, report.values()))):
                self.refuse("report", f"must return a dict of arrays, not {_brief(report)}")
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
            self.refuse("policy", f"must return an epg.blocks.Policy, not {_brief(policy)}")
        given = [np.shape(each) for each in (*jax.tree.leaves(policy.layers), *policy[1:])]
        widths = [spec.observations, *(sum(shape) for shape in given[1:-6:2]), spec.actions]
        layers = [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]
        wanted = [*layers, (spec.observations,), (spec.observations,), (spec.continuous,), ()]
        if given != wanted:
            self.refuse("policy", f"must give arrays of the shapes {wanted}, not {given}")
        return policy  # type: ignore[no-any-return]

    def call(self, method: str, theta: Array, words: Sequence[Array], *given: Any) -> Any:
        state = self.state_of(words)
        with self._blamed(method):
            return getattr(self.learner, method)(self.theta_of(theta), state, *given)

    def state_of(self, words: Sequence[Array]) -> Any:
        forms, rebuild = self.state_form
        return rebuild(list(map(from_words, words, forms.values())))

    def words_of(self, method: str, state: Any) -> list[Array]:
        (forms, rebuild), arrays = self.state_form, self._by_path(method, state)
        first = rebuild(list(forms.values()))
        if forms and forms.keys().isdisjoint(arrays) and type(state) is not type(first):
            self.refuse(
                method, f"gives {_brief(state)} as the state, but init gave {_brief(first)}"
            )
        for path in sorted(forms.keys() ^ arrays.keys(), key=lambda path: path not in arrays):
            change = "adds" if path in arrays else "drops"
            self.refuse(
                method, f"{change} state{path}, but the state must keep the form that init gives"
            )
        for path, form in forms.items():
            if (arrays[path].shape, arrays[path].dtype) != (form.shape, form.dtype):
                self.refuse(
                    method,
                    f"makes state{path} {_brief(arrays[path])}, but init gave {_brief(form)}. "
                    "Shapes and types must not change",
                )
        # Each call of `init` may make new functions for its static fields.
        if method != "init" and jax.tree.structure(state) != jax.tree.structure(first):  # type: ignore[operator]
            self.refuse(
                method,
                "changes a container or a static field of the state. Only its arrays may change",
            )
        return [to_words(arrays[path]) for path in forms]

    def _by_path(self, method: str, state: Any) -> dict[str, Array]:
        arrays = {}
        for keys, leaf in jax.tree.flatten_with_path(state)[0]:
            path = jax.tree_util.keystr(keys)
            if _is_array(leaf):
                arrays[path] = jnp.asarray(leaf)
            elif not callable(leaf):
                self.refuse(method, f"puts {_brief(leaf)} at state{path}, which takes only arrays")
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
            # An error in the call itself, such as of its arguments, has no line of its own.
            who = f"{method} of {self.name}" if "(`" in text else self.place(method)
            raise UsageError(f"{who} failed: {text}.{advice}", "lifetime.loss") from error

    def refuse(self, method: str, fault: str) -> None:
        raise UsageError(f"{self.place(method)} {fault}.", "lifetime.loss")

    def place(self, method: str) -> str:
        """With the line of its last `return`, where the source is at hand."""
        function = inspect.unwrap(getattr(self.learner, method))
        with suppress(OSError, TypeError, SyntaxError):
            lines, first = inspect.getsourcelines(function)
            nodes = ast.walk(ast.parse(textwrap.dedent("".join(lines))))
            last = max((node.lineno for node in nodes if isinstance(node, ast.Return)), default=1)
            file, line = inspect.getsourcefile(function), lines[last - 1].strip()
            return f"{method} of {self.name}, at {file}:{first + last - 1} (`{line}`),"
        return f"{method} of {self.name}"


def _is_array(x: Any) -> bool:
    numeric = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
    return numeric or isinstance(x, Array | bool | int | float)


def _brief(x: Any) -> str:
    if isinstance(x, Array | ShapeDtypeStruct):
        return f"{x.dtype}{list(x.shape)}"
    is_a_tree = not jax.tree_util.all_leaves([x]) and x is not None
    return f"a {type(x).__name__}" if is_a_tree else " ".join(show(x).split())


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
