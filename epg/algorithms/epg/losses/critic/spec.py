"""The `critic` loss's settings, and what its update is given. Importing this loads no JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.nets.network import Network

DISCOUNTS = np.array([0.5, 0.8, 0.93, 0.98, 0.995], np.float32)  # of the critic's K heads
CRITIC_HIDDEN = (64, 64)
BATCH = 64
LONGEST_TRANSITION = 32
UNBOUNDED_ACTION_LIMIT = 100.0
OBSERVATION_CLIP = 5.0  # standard deviations
STEPS_FOR_ROUNDS = 64  # `rounds` are for this many environment steps

Layers = tuple[tuple[Any, Any], ...]  # weights [outputs, inputs] and biases


@dataclass(frozen=True)
class CriticSettings(Section):
    NAME: ClassVar[str] = "critic"

    rounds: int = setting(32, least=1, most=10_000)
    history: int = setting(100_000, least=2, most=100_000_000)
    start: str = setting("portable", choices=("portable", "unevolved"))

    def least_size(self, shapes: Shapes) -> int:
        return 0

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = 2 * FLOAT * (shapes.observations + shapes.actions)
        weights = Network(critic_widths(shapes)).size
        return [
            ("critic.history times a step's size", min(self.history, steps * updates) * step),
            ("the critic's weights for these observations and actions", 4 * FLOAT * weights),
        ]

    def rounds_for(self, steps: int) -> int:
        return -(-self.rounds * steps // STEPS_FOR_ROUNDS)


class Optimised(NamedTuple):
    """A network with Adam's moments."""

    layers: Layers
    first_moment: Layers
    second_moment: Layers

    @classmethod
    def starting_from(cls, layers: Layers) -> "Optimised":
        zeros = tuple((np.zeros_like(weights), np.zeros_like(biases)) for weights, biases in layers)
        return cls(layers, zeros, zeros)


class TrainState(NamedTuple):
    policy: Optimised
    critic: Optimised
    target: Layers  # a slow average of the critic
    rounds: Any
    sensitivity: Any  # [continuous] a running mean square of the critic's slope by each action
    head_products: Any  # [3] running means of s², s l and l², for `losses.head_products`


class Hyperparams(NamedTuple):
    """What theta and the lifetime so far give for one update."""

    critic_rate: Any
    policy_rate: Any
    target_rate: Any
    critic_weight_decay: Any
    policy_weight_decay: Any
    expectile: Any
    imitation: Any
    shrinkage: Any
    bound: Any
    temperature: Any
    choice_imitation: Any
    choice_shrinkage: Any
    age: Any
    teacher_weight: Any
    action_limit: Any  # [continuous, 1]
    smoothing_std: Any  # [continuous] of the noise on actions that the critic is asked about
    mix: Any  # [K] the heads' weights in the policy's objective
    push_hidden: Any
    push_out: Any
    teacher: Any  # [A, O] weights and [A] biases, on the normalised observation


class Batch(NamedTuple):
    """B transitions of n steps each. They lie in columns, so that vector lanes run along them."""

    observation: Any  # [O, B] normalised; the networks clip it, and a teacher does not
    action: Any  # [A, B]
    reward: Any  # [K, B] each head's discounted sum over the n steps
    discount: Any  # [K, B] γⁿ, or 0 after a termination
    next_observation: Any  # [O, B] after the n steps
    noise: Any  # [continuous, B] standard normal

    @classmethod
    def empty(cls, shapes: Shapes, size: int = BATCH) -> "Batch":
        o, k = shapes.observations, len(DISCOUNTS)
        heights = (o, shapes.actions, k, k, o, shapes.continuous)
        return cls(*(np.zeros((height, size), np.float32) for height in heights))


@dataclass(frozen=True)
class UpdateSpec:
    shapes: Shapes

    def build(self) -> Callable[..., TrainState]:
        run_round = resolve_name("epg.algorithms.epg.losses.critic.update:run_round")  # loads JAX
        return lambda state, _constants, *inputs: run_round(self.shapes, state, *inputs)


def action_limits(shapes: Shapes, bounded: Any) -> np.ndarray:
    """[A] for continuous actions that are `bounded` or not, and for one-hots."""
    limits = np.ones(shapes.actions, np.float32)
    limits[: shapes.continuous] = np.where(bounded, 1.0, UNBOUNDED_ACTION_LIMIT)
    return limits


def critic_widths(shapes: Shapes) -> tuple[int, ...]:
    """Each discount has a head for the value, and one for each option of a discrete choice."""
    heads = len(DISCOUNTS) * (1 + sum(shapes.choices))
    return (shapes.observations + shapes.continuous, *CRITIC_HIDDEN, heads)


def initial_layers(rng: np.random.Generator, widths: tuple[int, ...], gain: float) -> Layers:
    """Uniform with a variance of gain² / inputs, but zero in the last layer."""
    layers = []
    for inputs, outputs in pairwise(widths[:-1]):
        drawn = gain * (3 / inputs) ** 0.5 * rng.uniform(-1, 1, (outputs, inputs + 1))
        layers.append((np.float32(drawn[:, :-1]), np.float32(drawn[:, -1])))
    inputs, outputs = widths[-2:]
    return (*layers, (np.zeros((outputs, inputs), np.float32), np.zeros(outputs, np.float32)))


def initial_state(
    rng: np.random.Generator, shapes: Shapes, policy_widths: tuple[int, ...], policy_gain: float
) -> TrainState:
    policy = initial_layers(rng, policy_widths, policy_gain / 2)
    critic = initial_layers(rng, critic_widths(shapes), 1.0)
    optimised = Optimised.starting_from(policy), Optimised.starting_from(critic)
    averages = np.ones(shapes.continuous, np.float32), np.zeros(3, np.float32)
    return TrainState(*optimised, critic, np.zeros((), np.float32), *averages)
