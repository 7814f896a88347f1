"""The `meta-critic` loss's settings, and how its theta is laid out. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.errors import UsageError
from epg.core.memory import FLOAT, Need
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.learners.critic.spec import OBSERVATION_CLIP, Parameter, unevolved_theta
from epg.learners.critic.spec import SIZE as CRITIC_SIZE
from epg.rl.network import Actor, Network

DISCOUNTS = np.array([0.9, 0.965, 0.988, 0.996, 0.9985], np.float32)  # of the critic's heads
CONTEXT = 8  # Z, the numbers in a task's context
MODEL_HIDDEN = (64, 64)
USUAL_STEPS = 8192  # of a lifetime. Longer ones make an epoch no longer than they must.
ROUNDS_AT_ONCE = 4
CHUNK = 64  # steps of one task, which the family's replay takes at a time

# What whole lifetimes evolve, in theta's order. docs/losses.md has the equations.
PARAMETERS = {
    "trust": Parameter(0.0, 2.0),
    "critic_weight": Parameter(0.03, 1.0, "positive"),
    "noise": Parameter(0.1, 0.7, "positive"),
    "evidence_weight": Parameter(0.2, 0.7, "positive"),
    "jitter": Parameter(0.1, 0.7, "positive"),
    "rate": Parameter(1.0, 0.7, "positive"),
}


class Units(NamedTuple):
    """Of the steps that the family's networks were trained on."""

    shift: Any  # [O]
    scale: Any  # [O]
    change_scale: Any  # [O] of a normalised observation's change in one step
    reward_mean: Any
    reward_scale: Any


class Family(NamedTuple):
    """What meta-training has learned. Before any, no task is `known`."""

    units: Units
    known: Any  # [tasks] 1 for each training task that has been played
    paid: Any  # [tasks] 1 for each in which rewards have differed, or an episode has terminated
    contexts: Any  # [tasks, Z]
    model_error: Any  # the context model's, on those tasks
    model: Any  # each network is a tuple of (weights, biases)
    critic: Any
    actor: Any
    horizon: Any  # sets the mixture of the critic's heads, and is an input of the actor


class Record(NamedTuple):
    """How the family's actor has fared in training tasks, against lifetimes without it."""

    wins: Any  # from 0 to 1
    reward: Any  # its mean for a step
    untaught_reward: Any


class MetaTheta(NamedTuple):
    family: Family
    record: Record
    base: Any  # the theta of the `critic` loss, by which a policy learns from its own steps
    parameters: Any  # [len(PARAMETERS)]


@dataclass(frozen=True)
class MetaCriticSettings(Section):
    NAME: ClassVar[str] = "meta_critic"

    tasks: int = setting(128, least=1, most=10_000)
    """Training tasks, which are drawn once. Theta holds a context for each."""
    hidden: tuple[int, ...] = setting((128, 128), least=1, most=4096)
    """The hidden layer sizes of the family's critic and actor; at least one layer."""
    steps: int = setting(0, least=0, most=10_000_000)
    """A trainer's steps in an epoch; 0 for as many as the lifetimes take."""
    rounds: int = setting(16, least=ROUNDS_AT_ONCE, most=10_000)
    """A trainer's gradient steps of the critic per 64 environment steps; a multiple of 4. Twin
    critics share them. The actor gets half as many, and the context model a quarter."""
    replay: int = setting(400_000, least=CHUNK, most=100_000_000)
    """The capacity of the family's replay in steps. Rank 0 holds it."""
    generations: int = setting(24, least=0, most=100_000)
    """The most ES generations on the actor in an epoch; 0 for none. There are fewer after epochs in
    which they did not gain, and they stop after about 16 lifetimes' steps for each candidate."""
    evolve: bool = True
    """If false, ES moves nothing, and `meta_critic.generations` and `[es]` are refused."""

    def __post_init__(self) -> None:
        if self.rounds % ROUNDS_AT_ONCE:
            raise UsageError(
                f"meta_critic.rounds must be a multiple of {ROUNDS_AT_ONCE}, not {self.rounds}.",
                "meta_critic.rounds",
            )
        if not self.hidden:
            raise UsageError("meta_critic.hidden needs at least one layer.", "meta_critic.hidden")

    def widths(self, shapes: Shapes) -> list[tuple[int, ...]]:
        """Of the context model, the critic and the actor."""
        seen, heads = shapes.observations, len(DISCOUNTS) * (1 + sum(shapes.choices))
        return [
            (seen + shapes.actions, *MODEL_HIDDEN, (1 + CONTEXT) * (1 + seen)),
            (seen + CONTEXT + shapes.continuous, *self.hidden, heads),
            (seen + CONTEXT + 1, *self.hidden, shapes.actions),
        ]

    def layout(self, shapes: Shapes) -> flat.Layout:
        units = [*[(shapes.observations,)] * 3, (), ()]
        tensors = [shape for widths in self.widths(shapes) for shape in Network(widths).layout]
        family = [*units, *[(self.tasks,)] * 2, (self.tasks, CONTEXT), (), *tensors, ()]
        return [*family, (), (), (), (CRITIC_SIZE,), (len(PARAMETERS),)]

    def unpack(self, theta: Any, shapes: Shapes) -> MetaTheta:
        """From a NumPy vector, as views."""
        parts = iter(flat.split(theta, self.layout(shapes)))
        units, of_tasks = Units(*islice(parts, len(Units._fields))), list(islice(parts, 4))
        networks = [
            tuple((next(parts), next(parts)) for _ in widths[1:]) for widths in self.widths(shapes)
        ]
        family = Family._make([units, *of_tasks, *networks, next(parts)])
        return MetaTheta(family, Record(*islice(parts, 3)), *parts)

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        theta = np.zeros(self.least_size(shapes), np.float32)
        family, _, base, _ = self.unpack(theta, shapes)
        base[:], units = unevolved_theta(rng), family.units
        units.scale[:] = units.change_scale[:] = units.reward_scale[...] = 1
        return theta

    def least_size(self, shapes: Shapes) -> int:
        return flat.size(self.layout(shapes))

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = FLOAT * (3 * shapes.observations + 2 * shapes.actions)
        return [("meta_critic.replay times a step's size", self.replay * step)]

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if not self.evolve:
            of_es = [key for key in values if key.startswith("es.")]
            yield "without meta_critic.evolve", ["meta_critic.generations", *of_es]


class Workload(NamedTuple):
    """Of an epoch. It grows with the population, so that a larger one keeps more cores busy."""

    population: int
    lifetime_steps: int
    steps: int = 0  # a trainer's, if they are set

    @property
    def lifetimes(self) -> int:
        """For each trainer."""
        return min(self.population, 8)

    @property
    def trainers(self) -> int:
        """Rank 0 sends each the whole replay, so they are few."""
        return min(self.population // self.lifetimes, 8)

    @property
    def trainer_steps(self) -> int:
        return self.steps or self.lifetimes * min(self.lifetime_steps, USUAL_STEPS)

    @property
    def episodes(self) -> int:
        """The actor's candidates in a generation."""
        return 4 * self.population

    @property
    def most_steps_of_episodes(self) -> int:
        return 16 * self.population * self.trainer_steps // self.lifetimes


def teacher_actor(family: Family, context: np.ndarray, shapes: Shapes, noise: float = 0.0) -> Actor:
    """The family's actor in one task. Its further inputs are constant, so they join a bias."""
    (weights, biases), *later = family.actor
    seen, constant = shapes.observations, np.append(context, family.horizon)
    first = weights[:seen], biases + (constant[:, None] * weights[seen:]).sum(0)
    return Actor(
        weights=flat.join([tensor for layer in (first, *later) for tensor in layer]),
        widths=np.array([seen, *(len(biases) for _, biases in family.actor)], np.intp),
        std=np.full(shapes.continuous, noise, np.float32),
        choices=np.array(shapes.choices, np.intp),
        shift=family.units.shift.copy(),
        scale=family.units.scale.copy(),
        clip=OBSERVATION_CLIP,
        relu=True,
    )
