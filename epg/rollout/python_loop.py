"""Rollouts of any Gymnasium environment, with each episode's metrics from its `info`."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from epg.core import worker_status
from epg.core.info_metrics import FINAL_SUCCESS, SUCCESS, InfoMetrics, mean_metrics
from epg.core.messages import warn_from_job
from epg.core.seeds import small_seed
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import all_finite
from epg.rl.network import Actor, JointActor, LearnerActor
from epg.rollout.policy import TeamMetrics
from epg.tasks.answers import (
    MisfitError,
    errors_as_failures,
    flag_of,
    note_failure,
    one_number,
    reward_of,
)
from epg.tasks.environments import Env
from epg.tasks.gym.multi_agent import AGENTS, TOOK_PART, JointEnv
from epg.tasks.gym.wrappers import NEW_EPISODE
from epg.tasks.mujoco_import import spoilt_physics
from epg.tasks.spaces import ActionMasks, FlatSpaces

MOST_EPISODES = 10_000  # that a score may have

PLAIN_NUMBERS, PLAIN_FLAGS = {float, int, np.float64, np.float32}, {bool, np.bool_}


@cache
def _compiled() -> Any:
    """Compiling these takes seconds, and a lifetime that compiles whole needs none of them.

    Called by name, each would first work out its arguments' types.
    """
    from epg.rollout import compiled_loop as loop
    from epg.rollout import compiled_policy as policy

    return SimpleNamespace(
        policy=policy,
        act=policy.act.get_overload(policy.ACT),
        ask=policy.ask.get_overload(policy.ASK),
        choose_allowed=policy.choose_allowed.get_overload(policy.CHOOSE),
        is_sound=loop.is_sound.get_overload(loop.IS_SOUND),
        mark_failed=loop.mark_failed,
    )


class InfoTracker:
    """An episode succeeds if `success` is ever true. Of any other key, its last value counts."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._named, self._keys = set(keys), [key for key in keys if key != SUCCESS]
        self._episodes = deque[Any](maxlen=MOST_EPISODES)  # the last may be under way

    def clear(self) -> None:
        self._episodes.clear()

    def begin(self) -> None:
        self._episodes.append({})

    def fail(self) -> None:
        """An episode that failed has no metrics, and so is no success."""
        self._episodes[-1] = {}

    def add(self, info: Any, ended: bool) -> None:
        info = info if isinstance(info, dict | Mapping) else {}
        if NEW_EPISODE in info:  # a trial's metrics are those of its latest episode
            self._episodes[-1] = {}
        self._read(info, self._episodes[-1])
        if ended:
            self._warn_of_missing(self._episodes[-1], info)

    def metrics(self) -> InfoMetrics:
        return mean_metrics(self._episodes)

    def _read(self, info: Mapping[str, Any], metrics: dict[str, float]) -> None:
        if SUCCESS in info or FINAL_SUCCESS in info:
            with suppress(MisfitError):  # an environment may mean something else by the word
                is_true = one_number(SUCCESS, info.get(SUCCESS, info.get(FINAL_SUCCESS))) > 0
                metrics[SUCCESS] = float(is_true or (SUCCESS in info and metrics.get(SUCCESS, 0)))
        for key in self._keys:
            if info.get(key) is not None:
                value = float(one_number(f"info[{key!r}]", info[key]))
                metrics[key] = value if math.isfinite(value) else math.nan

    def _warn_of_missing(self, found: Iterable[str], last_info: Iterable[Any]) -> None:
        for key in self._named.difference(found):
            warn_from_job(
                f"task.metrics names {key!r}, but an episode ended without it. Its last info "
                f"had: {', '.join(sorted(set(map(str, last_info)))) or 'nothing'}."
            )


class TeamTracker(InfoTracker):
    """Each agent's episode has metrics of its own. Only the latest episode is reported."""

    def begin(self) -> None:
        self._episodes.append(defaultdict(dict))
        self._took_part: Any = ()

    def fail(self) -> None:
        self._took_part = ()

    def add(self, info: Any, ended: bool) -> None:
        by_agent, self._took_part = self._episodes[-1], info[TOOK_PART]
        for agent, own in enumerate(info[AGENTS]):
            if own:
                self._read(own, by_agent[agent])
        if ended:
            self._warn_of_missing(chain(*by_agent.values()), chain(*info[AGENTS]))

    def metrics(self) -> InfoMetrics:
        by_agent = self._episodes[-1]
        return TeamMetrics({i: by_agent[i] for i, did in enumerate(self._took_part) if did})


class PythonLoop:
    """The `Loop` for an environment whose task is set."""

    def __init__(
        self, env: Env, metrics: Sequence[str] = (), release: Callable[[], Any] | None = None
    ) -> None:
        """`release` is called in place of the environment's `close`."""
        self.env, self._release = env, release or env.close
        self._info = (TeamTracker if isinstance(env.unwrapped, JointEnv) else InfoTracker)(metrics)
        self._spaces = FlatSpaces(env.observation_space, env.action_space)
        self.shapes = self._spaces.shapes
        self.bounded = self._spaces.bounded
        self._masks = ActionMasks(env.action_space, env)
        self._choices = np.array(self.shapes.choices, np.intp)
        self.forbidden: np.ndarray | None = None
        self.has_its_task = True  # otherwise no episode can begin
        worker_status.note_open(env.close)

    def restart(self, seed: int) -> None:
        self._seed: int | None = seed  # of the next reset
        self._spare_seed = seed  # a reset that fails may not have taken its seed
        self._observation: np.ndarray | None = None  # None between episodes
        self._info.clear()
        spoilt_physics.clear()

    def metrics(self) -> InfoMetrics:
        return self._info.metrics()

    def roll(
        self, actor: Actor | LearnerActor, noise: np.ndarray, out: Segment, one_episode: bool
    ) -> int:
        flatten, decode = self._spaces.flatten, self._spaces.decode
        step: Callable[[Any], Any] = self.env.step
        learner = actor if isinstance(actor, LearnerActor) else None
        choose, code = _acting(actor, self.shapes), _compiled()
        rows = zip(
            noise, out.observation, out.output, out.action, out.next_observation, strict=True
        )
        for t, (step_noise, before, output, action, after) in enumerate(rows):
            if self._observation is not None:
                before[:] = self._observation
            elif self._reset(before):
                actor.memory.fill(0)
            else:
                return t
            if learner:
                forbidden = code.policy.NO_MASK if self.forbidden is None else self.forbidden
                choose(forbidden, before, step_noise, output, action)
            elif not choose(before, step_noise, output, action):
                return t
            elif self.forbidden is not None:
                code.choose_allowed(self.forbidden, self._choices, step_noise, output, action)
            decoded = decode(action)
            try:
                answer = step(decoded)
            except Exception as error:
                note_failure(error)
                reward, terminated, truncated, info = math.nan, False, True, None
            else:
                observation, reward, terminated, truncated, info = answer
                after[:] = flatten(observation)
            if type(reward) not in PLAIN_NUMBERS or spoilt_physics:
                reward = reward_of(reward, self.env)
            if type(terminated) not in PLAIN_FLAGS or type(truncated) not in PLAIN_FLAGS:
                terminated, truncated = (
                    flag_of("terminated", terminated),
                    flag_of("truncated", truncated),
                )
            if code.is_sound(float(reward), after):
                out.reward[t], out.terminated[t] = reward, terminated
                out.ended[t] = ended = terminated or truncated
                if ended or type(info) is not dict or info:
                    self._info.add(info, ended)
                if self.shapes.choices and not terminated:
                    self.forbidden = self._masks.forbidden(observation, info)
            else:
                code.mark_failed(out, t)
                self._info.fail()
                ended = True
            if learner:
                learner.memory[code.policy.LAST_REWARD] = out.reward[t]
            self._observation = None if ended else after
            if ended and one_episode:
                return t + 1
        return len(noise)

    def _reset(self, observation: np.ndarray) -> bool:
        """Fill `observation`, and return whether an episode has begun."""
        seed, self._seed, answer = self._seed, None, None
        with errors_as_failures():
            answer = self.env.reset(seed=seed) if self.has_its_task else None
        if answer is not None:
            observation[:] = self._spaces.flatten(answer[0])
            if all_finite(observation):
                self._observation = observation
                self._info.begin()
                self.forbidden = self._masks.forbidden(answer[0], answer[1])
                return True
        self._seed = self._spare_seed = small_seed(np.random.default_rng(self._spare_seed))
        return False

    def close(self) -> None:
        try:
            self._release()
        finally:
            worker_status.note_closed(self.env.close)


def _acting(actor: Actor | JointActor | LearnerActor, shapes: Shapes) -> Callable[..., bool]:
    """`act`, for this actor. An agent that is away acts too, and the environment ignores that."""
    if isinstance(actor, LearnerActor):
        return partial(_compiled().ask, actor)
    if isinstance(actor, Actor):
        assert len(actor.shift) == shapes.observations  # compiled code checks no bounds
        return partial(_compiled().act, actor, _compiled().policy.scratch_for(actor))
    agents: list[tuple[Any, ...]] = [
        (_acting(each, agent.shapes), *columns, *np.empty((2, agent.shapes.actions), np.float32))
        for each, agent, columns in zip(
            actor.actors, actor.shapes.agents, actor.shapes.agent_columns, strict=True
        )
    ]
    assert actor.shapes.observations == shapes.observations

    def act_jointly(observation: Any, noise: Any, output: Any, action: Any) -> bool:
        for choose, seen, columns, its_output, its_action in agents:
            if not choose(observation[seen], noise[columns], its_output, its_action):
                return False
            output[columns], action[columns] = its_output, its_action
        return True

    return act_jointly
