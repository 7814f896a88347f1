"""A PettingZoo parallel environment as one joint environment. PettingZoo is never imported."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epg.core.errors import UsageError, show, unknown
from epg.core.shapes import Agent, JointShapes, Shapes
from epg.tasks.answers import MisfitError, flag_of, one_number
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import MASK, FlatSpaces, mask_in

FORWARDED = ("sample_task", "set_task", "splits", "tasks")
MOST_AGENTS = 1000
AGENTS, TOOK_PART = (
    "agents",
    "took_part",
)  # in a joint `info`: each agent's own, and a flag for each
TURN = "active_agent"  # which PettingZoo's turn_based_aec_to_parallel adds to infos
TURN_BASED = (
    "is turn-based, and epg needs agents that act at the same time. Give the package's own "
    "parallel_env, if it has one: turn_based_aec_to_parallel would ignore most actions."
)


def has_several_agents(env: Any) -> bool:
    """PettingZoo's spaces are methods, which take an agent."""
    return callable(getattr(env, "action_space", None))


class JointEnv(gymnasium.Env[np.ndarray, Any]):
    """Its observation is laid out as `JointShapes` says, and its action has a part for each agent.

    Its rewards add up to the mean return of the agents that have taken part.
    """

    def __init__(self, parallel: Any, settings: TaskSettings) -> None:
        _refuse_unfit(settings.env, parallel)
        self._parallel, self._ids = parallel, list(parallel.possible_agents)
        self._index = {agent: i for i, agent in enumerate(self._ids)}
        self._spaces = [
            FlatSpaces(parallel.observation_space(agent), parallel.action_space(agent))
            for agent in self._ids
        ]
        of_agent = zip(map(str, self._ids), (each.shapes for each in self._spaces), strict=True)
        self.shapes = JointShapes.of(assign_policies(dict(of_agent), settings))
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (self.shapes.observations,), np.float64
        )
        self.action_space = spaces.Tuple(map(parallel.action_space, self._ids))
        self.metadata = dict(getattr(parallel, "metadata", None) or {})
        self.render_mode = getattr(parallel, "render_mode", None)
        self._latest = np.zeros(self.shapes.observations)
        self._views = [self._latest[seen] for seen, _ in self.shapes.agent_columns]
        self._status = self.shapes.status(self._latest)
        for name in FORWARDED:
            with suppress(AttributeError):
                setattr(self, name, getattr(getattr(parallel, "unwrapped", parallel), name))

    @property
    def parallel_env(self) -> Any:
        return self._parallel

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        answer = self._parallel.reset(seed=seed)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise MisfitError(f"reset gave {show(answer)}. Return (observations, infos).")
        self._latest[:] = 0
        self._see(answer[0])
        if not self._status.present.any():
            raise MisfitError("reset left the list `agents` empty. Fill it with those that start.")
        self._masks: list[Any] = [None] * len(self._ids)
        return self._latest.copy(), self._info(*answer)

    def step(self, action: Any) -> Any:
        status, before = self._status, self._mean_return()
        acted = status.present > 0
        answer = self._parallel.step({self._ids[i]: action[i] for i in np.flatnonzero(acted)})
        if len(answer) != 5:
            raise MisfitError(
                "step must return (observations, rewards, terminations, truncations, infos)."
            )
        observations, rewards, terminations, truncations, infos = answer
        self._see(observations)
        for i, agent in enumerate(self._ids):
            status.reward[i] = one_number("reward", rewards.get(agent, 0.0))
            status.terminated[i] = terminated = flag_of("terminated", terminations.get(agent))
            status.ended[i] = terminated or flag_of("truncated", truncations.get(agent))
        if status.ended[status.present > 0].all():  # though some environments still list them
            status.present[:] = 0
        status.ended[status.present == 0] = 1
        status.total[:] += status.reward
        status.steps[:] += acted
        is_over = not status.present.any()
        terminated = is_over and bool(status.terminated[acted].all())
        reward, info = self._mean_return() - before, self._info(observations, infos)
        return self._latest.copy(), reward, terminated, is_over and not terminated, info

    def render(self) -> Any:
        return self._parallel.render()

    def close(self) -> None:
        getattr(self._parallel, "close", lambda: None)()

    def _see(self, observations: Mapping[Any, Any]) -> None:
        """An agent with no new observation keeps its last."""
        self._status.present[:] = 0
        for agent in self._parallel.agents:
            if agent not in self._index or agent not in observations:
                lack = "no observation" if agent in self._index else "no place in possible_agents"
                raise MisfitError(f"the agent {show(agent)} is in `agents`, but has {lack}.")
            self._status.present[self._index[agent]] = 1
        for agent, flat, view in zip(self._ids, self._spaces, self._views, strict=True):
            if agent in observations:
                view[:] = flat.flatten(observations[agent])

    def _mean_return(self) -> float:
        totals = self._status.total[self._status.steps > 0]
        return float(totals.sum() / max(len(totals), 1))

    def _info(self, observations: Mapping[Any, Any], infos: Any) -> dict[str, Any]:
        """What is listed under no agent's name is of them all."""
        infos = infos if isinstance(infos, Mapping) else {}
        infos = {name: each for name, each in infos.items() if isinstance(each, Mapping) and each}
        if any(TURN in each for each in infos.values()):
            raise MisfitError(f"its infos name an {TURN}, so it {TURN_BASED}")
        shared = {k: x for name in infos if name not in self._index for k, x in infos[name].items()}
        for i, agent in enumerate(self._ids):
            if agent in observations:
                is_done = self._status.terminated[i] and not self._status.present[i]
                self._masks[i] = None if is_done else mask_in(observations[agent], infos.get(agent))
        own = [{**shared, **infos.get(agent, {})} for agent in self._ids]
        has_a_mask = any(each is not None for each in self._masks)
        masks = tuple(self._masks) if has_a_mask else None
        return {AGENTS: own, TOOK_PART: self._status.steps > 0, MASK: masks}


def assign_policies(shapes: Mapping[str, Shapes], settings: TaskSettings) -> list[Agent]:
    """By `task.policies`, and then by `task.policy_of`, in which the longest pattern wins."""
    kinds = {agent: re.sub(r"[\W_]*\d+$", "", agent) or "agent" for agent in shapes}
    shapes_of_kind = Counter(kind for kind, _ in {(kinds[a], shapes[a]) for a in shapes})
    policy_of = {
        "separate": {agent: agent for agent in shapes},
        "shared": dict.fromkeys(shapes, "shared"),
        "by_name": {a: kind if shapes_of_kind[kind] == 1 else a for a, kind in kinds.items()},
    }[settings.policies]
    patterns = settings.policy_of.values()
    for pattern in sorted(patterns, key=len):
        if not (meant := [a for a in shapes if a == pattern or fnmatchcase(a, pattern)]):
            raise unknown("agent in task.policy_of:", pattern, shapes)
        policy_of |= dict.fromkeys(meant, str(patterns[pattern]))
    # A name heads columns and rows, so it is made plain.
    plain = {name: re.sub(r"\W", "_", name, flags=re.ASCII) for name in policy_of.values()}
    if len({each.lower() for each in plain.values()}) < len(plain):
        plain = {name: f"{each}_{i}" for i, (name, each) in enumerate(plain.items())}
    agents, first = [Agent(a, plain[policy_of[a]], shapes[a]) for a in shapes], dict[str, Agent]()
    for agent in agents:
        if (other := first.setdefault(agent.policy, agent)).shapes != agent.shapes:
            raise UsageError(
                f"{other.name} and {agent.name} cannot share the policy {agent.policy}: one has "
                f"{other.shapes}, and the other {agent.shapes}. Use --set task.policies=by_name.",
                "task.policies",
                "task.policy_of",
            )
    return agents


def _refuse_unfit(name: str, env: Any) -> None:
    if hasattr(env, "agent_iter") or type(env).__name__ == "turn_based_aec_to_parallel_wrapper":
        raise UsageError(f"{name} {TURN_BASED}")
    if not (agents := getattr(env, "possible_agents", None)):
        raise UsageError(f"{name} must list every agent that may take part in possible_agents.")
    if len(set(map(str, agents))) < len(agents):
        raise UsageError(f"{name} lists an agent twice in possible_agents.")
    if len(agents) > MOST_AGENTS:
        raise UsageError(f"{name} has {len(agents):,} agents, and the limit is {MOST_AGENTS:,}.")
