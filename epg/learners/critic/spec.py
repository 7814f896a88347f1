"""The `critic` loss's settings, and its theta, which fits any environment. This loads no JAX."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.rl.network import Network

DISCOUNTS = np.array([0.5, 0.8, 0.93, 0.98, 0.995], np.float32)  # of the critic's K heads
CRITICS = 2
USUAL_WIDTH = 64
# The units in each of a critic's two layers, and a batch's size, for up to so many steps.
WIDTHS = {2**17: USUAL_WIDTH, 2**19: 128, math.inf: 256}
LONGEST_TRANSITION = 32
UNBOUNDED_ACTION_LIMIT = 100.0
OBSERVATION_CLIP = 5.0  # standard deviations
STEPS_FOR_ROUNDS = 64  # `rounds` are for this many environment steps

GAIN = 2.0  # so that noise of 0.1 moves each parameter by a fifth of its unit
HIDDEN = 4
REWARD_FEATURES, PUSH_FEATURES, PUSH_TERMS = 5, 4, 3


@dataclass(frozen=True)
class CriticSettings(Section):
    NAME: ClassVar[str] = "critic"

    rounds: int = setting(32, least=1, most=10_000)
    """Gradient steps of the critic and the policy per 64 environment steps. More rounds are more
    sample-efficient, and take more CPU time."""
    history: int = setting(100_000, least=2, most=100_000_000)
    """The capacity of the lifetime's replay buffer in steps, or `lifetime.steps` if that is
    more."""
    start: str = setting("portable", choices=("portable", "unevolved"))
    """What a run without `--init` starts from: the shipped `portable` theta, or the `unevolved`
    loss."""
    width: int = setting(0, least=0, most=4096)
    """The units in each of a critic's two layers, and the size of a batch. 0 follows the lifetime's
    steps."""

    def least_size(self, shapes: Shapes) -> int:
        return 0

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = 2 * FLOAT * (shapes.observations + shapes.actions)
        weights = CRITICS * Network(critic_widths(shapes, self.width_for(steps * updates))).size
        return [
            ("critic.history times a step's size", min(self.history, steps * updates) * step),
            ("the critic's weights for these observations and actions", 4 * FLOAT * weights),
        ]

    def width_for(self, budget: int) -> int:
        return self.width or next(width for most, width in WIDTHS.items() if budget <= most)

    def rounds_for(self, steps: int, budget: int) -> int:
        """For `steps` of a lifetime of `budget`. Larger batches take fewer, which draw as much."""
        batch = max(self.width_for(budget), USUAL_WIDTH)
        return -(-self.rounds * USUAL_WIDTH * steps // (batch * STEPS_FOR_ROUNDS))


def critic_widths(shapes: Shapes, width: int) -> tuple[int, ...]:
    """Each discount has a head for the value, and one for each option of a discrete choice."""
    heads = len(DISCOUNTS) * (1 + sum(shapes.choices))
    return (shapes.observations + shapes.continuous, width, width, heads)


class Parameter(NamedTuple):
    origin: float  # its value where theta is 0
    unit: float  # a large change in it, in its log, or in its log odds
    kind: str = "linear"  # or "positive", or "fraction"

    def place_of(self, value: float) -> float:
        """The number in theta that gives it this value."""
        scale: Any = {"linear": float, "positive": math.log, "fraction": _log_odds}[self.kind]
        return float(scale(value) - scale(self.origin)) / (GAIN * self.unit)


def _log_odds(fraction: float) -> float:
    return math.log(fraction / (1 - fraction))


# In theta's order. docs/losses.md says where each enters the equations.
PARAMETERS = {
    "critic_rate": Parameter(5e-3, 0.7, "positive"),
    "critic_rate_decay": Parameter(1.0, 1.0, "positive"),
    "policy_rate": Parameter(2e-3, 0.7, "positive"),
    "policy_rate_decay": Parameter(0.3, 1.0, "positive"),
    "policy_warm_up": Parameter(0.03, 1.0, "positive"),
    "policy_gain": Parameter(1.0, 0.5, "positive"),
    "target_rate": Parameter(0.04, 0.8, "fraction"),
    "critic_weight_decay": Parameter(0.01, 1.5, "positive"),
    "policy_weight_decay": Parameter(0.01, 1.5, "positive"),
    "trace": Parameter(0.65, 1.0, "fraction"),
    "recency": Parameter(1.5, 0.8, "positive"),
    "expectile": Parameter(0.5, 0.5, "fraction"),
    "head_exponent": Parameter(0.6, 0.3, "fraction"),
    "termination_penalty": Parameter(0.3, 0.7),
    "horizon": Parameter(0.0, 1.2),
    "horizon_by_age": Parameter(0.0, 1.0),
    "horizon_if_terminating": Parameter(2.0, 1.5),
    "horizon_by_size": Parameter(0.0, 1.0),
    "horizon_by_conflict": Parameter(3.0, 2.5),
    "horizon_peak": Parameter(1.0, 1.0),
    "first_std": Parameter(0.7, 0.4, "positive"),
    "last_std": Parameter(0.2, 0.6, "positive"),
    "final_std": Parameter(0.05, 0.7, "positive"),
    "std_hold": Parameter(1.0, 0.8, "positive"),
    "std_if_terminating": Parameter(1.0, 0.4, "positive"),
    "std_by_size": Parameter(0.0, 0.25),
    "std_focus": Parameter(0.0, 0.25),
    "correlation": Parameter(0.4, 1.2, "fraction"),
    "smoothing": Parameter(0.5, 0.7, "positive"),
    "imitation": Parameter(0.2, 0.4),
    "shrinkage": Parameter(0.05, 1.2, "positive"),
    "bound": Parameter(1.0, 1.0, "positive"),
    "first_temperature": Parameter(0.6, 0.8, "positive"),
    "last_temperature": Parameter(0.1, 1.0, "positive"),
    "choice_correlation": Parameter(0.6, 1.2, "fraction"),
    "choice_imitation": Parameter(0.2, 0.4),
    "choice_shrinkage": Parameter(0.01, 1.2, "positive"),
}

# The values that were tuned by hand. The others start at their origins, which stored thetas fix.
START = {
    "critic_rate": 5e-3,
    "policy_rate": 2e-3,
    "critic_rate_decay": 0.7,
    "policy_rate_decay": 0.25,
    "policy_warm_up": 0.25,
    "target_rate": 0.12,
    "trace": 0.5,
    "recency": 1.5,
    "expectile": 0.45,
    "head_exponent": 0.45,
    "horizon": 5.0,
    "horizon_by_age": 0.0,
    "horizon_by_size": 0.0,
    "horizon_by_conflict": 1.0,
    "first_std": 0.55,
    "last_std": 0.2,
    "correlation": 0.05,
    "smoothing": 0.5,
    "imitation": 0.15,
    "choice_correlation": 0.85,
}


class CriticTheta(NamedTuple):
    parameters: Any  # [len(PARAMETERS)]
    reward_linear: Any  # [REWARD_FEATURES]
    reward_hidden: Any  # [HIDDEN, REWARD_FEATURES]
    reward_out: Any  # [HIDDEN]
    push_hidden: Any  # [HIDDEN, PUSH_FEATURES]
    push_out: Any  # [PUSH_TERMS, HIDDEN]


LAYOUT = [
    (len(PARAMETERS),),
    *((REWARD_FEATURES,), (HIDDEN, REWARD_FEATURES), (HIDDEN,)),
    *((HIDDEN, PUSH_FEATURES), (PUSH_TERMS, HIDDEN)),
]
SIZE = flat.size(LAYOUT)


def unpack(theta: Any) -> CriticTheta:
    return CriticTheta(*flat.split(theta, LAYOUT))


def unevolved_theta(rng: np.random.Generator) -> np.ndarray:
    """Every parameter is at its start, and both networks give zero."""
    theta = np.zeros(SIZE, np.float32)
    parts = unpack(theta)
    parts.parameters[:] = [x.place_of(START.get(name, x.origin)) for name, x in PARAMETERS.items()]
    for hidden in (parts.reward_hidden, parts.push_hidden):
        hidden[:] = rng.normal(0, hidden.shape[1] ** -0.5, hidden.shape)
    return theta
