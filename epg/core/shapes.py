"""The sizes of an environment, as a policy sees it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Shapes:
    """An action is a flat vector: the continuous numbers, then a one-hot for each choice."""

    observations: int
    continuous: int
    choices: tuple[int, ...] = ()  # how many options each discrete choice has

    @property
    def actions(self) -> int:
        return self.continuous + sum(self.choices)

    @property
    def choice_columns(self) -> list[slice]:
        """Where each choice's one-hot lies in an action."""
        columns, start = [], self.continuous
        for options in self.choices:
            columns.append(slice(start, start + options))
            start += options
        return columns

    def with_feedback(self) -> "Shapes":
        """Each observation also has the last action, the last reward, and whether it was an end."""
        return Shapes(self.observations + self.actions + 2, self.continuous, self.choices)

    def __str__(self) -> str:
        actions = [f"{self.continuous} continuous actions"] if self.continuous else []
        if self.choices:
            actions.append(f"discrete actions with {list(self.choices)} options")
        return " and ".join([f"{self.observations} observations", *actions])


class AgentStatus(NamedTuple):
    """Ends a joint observation, with a number for each agent in each field."""

    present: Any  # so it acts next
    reward: Any  # of the step that led here
    terminated: Any
    ended: Any
    total: Any  # its return so far
    steps: Any  # that it has taken in this episode


@dataclass(frozen=True)
class Agent:
    name: str
    policy: str
    shapes: Shapes


@dataclass(frozen=True)
class JointShapes(Shapes):
    """Of several agents. An observation is each agent's in turn, and then the `AgentStatus`."""

    agents: tuple[Agent, ...] = ()

    @classmethod
    def of(cls, agents: Sequence[Agent]) -> "JointShapes":
        observations = sum(each.shapes.observations + len(AgentStatus._fields) for each in agents)
        continuous = sum(each.shapes.continuous for each in agents)
        choices = tuple(options for each in agents for options in each.shapes.choices)
        return cls(observations, continuous, choices, tuple(agents))

    @property
    def policies(self) -> dict[str, Shapes]:
        return {agent.policy: agent.shapes for agent in self.agents}

    @property
    def policy_of_agent(self) -> np.ndarray:
        """[agents] as places in `policies`."""
        places = {name: place for place, name in enumerate(self.policies)}
        return np.array([places[agent.policy] for agent in self.agents])

    @property
    def agent_columns(self) -> list[tuple[slice, np.ndarray]]:
        """Each agent's, in a joint observation and in a joint action."""
        columns, seen, number, option = [], 0, 0, self.continuous
        for shapes in (agent.shapes for agent in self.agents):
            options = sum(shapes.choices)
            action = np.r_[number : number + shapes.continuous, option : option + options]
            columns.append((slice(seen, seen + shapes.observations), action))
            seen, number = seen + shapes.observations, number + shapes.continuous
            option += options
        return columns

    def status(self, observation: np.ndarray) -> AgentStatus:
        """Views [..., agents] of `observation` [..., O]."""
        count = len(AgentStatus._fields)
        return AgentStatus(*np.split(observation[..., -count * len(self.agents) :], count, axis=-1))

    def __str__(self) -> str:
        counts = Counter(agent.policy for agent in self.agents)
        return "; ".join(
            f"the policy {name} ({counts[name]} agent{'s' * (counts[name] > 1)}) with {shapes}"
            for name, shapes in self.policies.items()
        )


def read_shapes(stored: Mapping[str, Any]) -> Shapes:
    """Undo `dataclasses.asdict`."""
    if agents := stored.get("agents"):
        return JointShapes.of(
            [
                Agent(str(each["name"]), str(each["policy"]), read_shapes(each["shapes"]))
                for each in agents
            ]
        )
    choices = tuple(map(int, stored["choices"]))
    return Shapes(int(stored["observations"]), int(stored["continuous"]), choices)
