"""Runs a learner as machine code, on vectors that it updates in place. This loads no JAX."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy

import numpy as np

from epg.core import flat
from epg.core.errors import NonFiniteError, NotOneHotError, UsageError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.jit import library
from epg.jit.translator.machine import aligned
from epg.learners import vectors
from epg.learners.protocol import not_one_hot
from epg.learners.source import LearnerSource, Snapshot
from epg.rl.network import Actor, LearnerActor


class CompiledLearner:
    def __init__(
        self,
        source: LearnerSource,
        theta: np.ndarray,
        seed: int,
        state: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """It starts afresh, unless it is given a `stored_state`."""
        self.source, self.theta, (self._programs, facts) = source, theta, library.load(source)
        self.facts: vectors.Facts = facts
        self.whole_theta = aligned(source.whole_theta(theta, facts.theta_size))
        self._vector, self.state = library.allocate(facts.state)  # by each array's path
        del self.state[vectors.ACTION]
        self.teacher_steps = self.state.pop(vectors.TEACHER_ACTS, np.zeros(()))  # so far
        self._rng = generator(seed, Stream.MINIBATCHES)
        if not state:
            key = draw_key(generator(seed, Stream.NETWORKS))
            self._programs[vectors.INIT].bound_to(self._vector, self.whole_theta, key)()
        else:
            self.restore(state)
        if update := self._programs.get(vectors.UPDATE):
            steps, self.steps = library.allocate(vectors.steps_forms(source.spec))
            self._update = update.bound_to(self._vector, self.whole_theta, steps)
        outputs, self._outputs = library.allocate(facts.outputs)
        if self._outputs:
            self._report = self._programs[vectors.OUTPUTS].bound_to(
                outputs, self.whole_theta, self._vector
            )

    @property
    def has_a_policy(self) -> bool:
        return f"{vectors.TENSOR}0" in self._outputs

    @property
    def can_be_greedy(self) -> bool:
        return self.has_a_policy or vectors.BEST_ACTION in self._programs

    def actor(
        self, rng: np.random.Generator, scoring: bool = False, greedy: bool = False
    ) -> LearnerActor:
        """What a rollout calls `act` through."""
        inputs, step = library.allocate(vectors.step_forms(self.source.spec))
        step["scoring"][...], step["allowed"][:], step["key"][:] = scoring, True, draw_key(rng)
        is_greedy = greedy and vectors.BEST_ACTION in self._programs
        return LearnerActor(
            np.array(
                self._programs[vectors.BEST_ACTION if is_greedy else vectors.ACT].entry, np.intp
            ),
            self._vector,
            self.whole_theta,
            inputs,
            np.array(self.source.spec.choices, np.intp),
            memory=np.zeros(2, np.float32),
        )

    def update(self, segment: Segment) -> None:
        """The segment's `output` holds what `act` gave. A mask may have changed its `action`."""
        steps = self.steps
        steps["observation"][:], steps["action"][:] = segment.observation, segment.output
        steps["reward"][:], steps["next_observation"][:] = segment.reward, segment.next_observation
        steps["terminated"][:], steps["truncated"][:] = (
            segment.terminated,
            segment.ended > segment.terminated,
        )
        steps["key"][:] = draw_key(self._rng)
        self._update()

    def report(self, name: str) -> np.ndarray | None:
        if (array := self._outputs.get(vectors.REPORT + name)) is None:
            return None
        self._report()
        return array.copy()

    def refuse_nan(self) -> None:
        if any(x.size and x.dtype == np.float32 and np.isnan(x.min()) for x in self.state.values()):
            raise NonFiniteError("the learner's state holds a NaN")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Compiled code can raise only an error without details."""
        try:
            yield
        except NotOneHotError:
            raise not_one_hot(self.facts.place_of_act, self.source.spec) from None

    def snapshot(self) -> Actor | Snapshot:
        """What it has learned so far: its plain network, if it offers one."""
        if not self.has_a_policy:
            return Snapshot(self.source, self.theta, self.stored_state())
        self._report()
        spec, outputs = self.source.spec, self._outputs
        tensors = [x for name, x in outputs.items() if name.startswith(vectors.TENSOR)]
        return Actor(
            flat.join(tensors),
            np.array([spec.observations, *map(len, tensors[1::2])], np.intp),
            outputs["std"].copy(),
            np.array(spec.choices, np.intp),
            outputs["shift"].copy(),
            outputs["scale"].copy(),
            clip=float(outputs["clip"]),
        )

    def copy(self) -> "CompiledLearner":
        """It draws the same keys."""
        copy = CompiledLearner(self.source, self.theta, 0, self.state)
        copy._rng = deepcopy(self._rng)
        return copy

    def stored_state(self) -> dict[str, np.ndarray]:
        """Copies, without the rows of zeros that end a buffer until it is full."""
        return {path: _without_last_zeros(array).copy() for path, array in self.state.items()}

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        for path in sorted(stored.keys() | self.state.keys()):
            old, new = stored.get(path), self.state.get(path)
            if old is None or new is None or not _fits(old, new):
                raise UsageError(
                    f"the saved state{path} does not fit {self.source.name} as it is now.",
                    "lifetime.loss",
                )
            new[...] = 0
            new[tuple(map(slice, old.shape))] = old


def draw_key(rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.bit_generator.random_raw()], np.uint64).view(np.uint32)


def _without_last_zeros(array: np.ndarray) -> np.ndarray:
    if not array.ndim:
        return array
    used = np.asarray(array.view(np.int32).any(tuple(range(1, array.ndim))))
    return array[: len(used) - used[::-1].argmax() if used.any() else 0]


def _fits(part: np.ndarray, whole: np.ndarray) -> bool:
    is_alike = (part.dtype, part.ndim, part.shape[1:]) == (whole.dtype, whole.ndim, whole.shape[1:])
    return is_alike and part.shape[:1] <= whole.shape[:1]
