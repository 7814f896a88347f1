"""A saved policy as a plain function, in the user's own process. Importing this loads numba."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np

from epg.algorithms.maml.driver import LOG_STD
from epg.algorithms.protocol import Export
from epg.algorithms.rl2.driver import with_first_reward
from epg.core.errors import EpgError, UsageError, show
from epg.core.messages import naming_keywords, warn
from epg.core.seeds import global_generators_kept
from epg.jit import library
from epg.learners.source import Snapshot
from epg.rl.network import Actor, LearnerActor, draw_noise
from epg.rollout.compiled_policy import LAST_REWARD, NO_MASK, act, ask, choose_allowed, scratch_for
from epg.rollout.policy import Policy
from epg.runs.config.layers import resolve
from epg.runs.config.secrets import refuse_missing_secrets
from epg.runs.thetas import reuse, theta_file
from epg.runs.thetas.theta_file import Theta
from epg.runs.thetas.trust import require_trust
from epg.tasks.answers import MisfitError
from epg.tasks.checks.traces import open_first_task
from epg.tasks.environments import open_env, refuse_unbuildable
from epg.tasks.gym.multi_agent import JointEnv, has_several_agents
from epg.tasks.gym.wrappers import Trial
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import ActionMasks, FlatSpaces, mask_in


class _Acting:
    """One actor, between an observation space and an action space."""

    def __init__(
        self, policy: Policy, saved: Export, spaces: FlatSpaces, masks: ActionMasks, rng: Any
    ) -> None:
        """With an `rng`, it samples."""
        self.actor: Any
        actor, self._masks = cast(Actor | Snapshot, policy.actor(saved.theta)), masks
        if isinstance(actor, Snapshot):
            self.actor = actor.start(rng or np.random.default_rng(0), greedy=not rng)
        else:
            self.actor = _with_noise(actor, saved.arrays) if rng else actor
            self._scratch = scratch_for(actor)
        self._spaces, self._rng = spaces, rng

    def __call__(self, observation: Any, info: Any) -> Any:
        shapes = self._spaces.shapes
        try:
            seen = np.array(self._spaces.flatten(observation), np.float32)
            forbidden = self._masks.forbidden(observation, info)
        except MisfitError as error:
            raise UsageError(f"this policy takes one observation, but {error}") from None
        noise, output, action = np.zeros((3, shapes.actions), np.float32)
        if self._rng:
            noise = draw_noise(self._rng, 1, shapes)[0]
        if isinstance(self.actor, LearnerActor):
            ask(
                self.actor, NO_MASK if forbidden is None else forbidden, seen, noise, output, action
            )
        elif not act(self.actor, self._scratch, seen, noise, output, action):
            raise EpgError(f"the action for the observation {observation!r} is not finite.")
        elif forbidden is not None:
            choose_allowed(forbidden, self.actor.choices, noise, output, action)
        return self._spaces.decode(action)


def _with_noise(actor: Actor, arrays: Mapping[str, np.ndarray]) -> Actor:
    head, log_std = arrays.get("std_head"), arrays.get(LOG_STD)
    if head is not None and head.shape == ((actor.widths[-2] + 1) * len(actor.std),):
        return actor._replace(std_head=head.astype(np.float32))
    if log_std is not None and log_std.shape == actor.std.shape:
        return actor._replace(std=np.exp(log_std).astype(np.float32))
    raise UsageError("this policy has no noise to sample actions with. Leave seed out.")


def _masks_beside_observations(env: Any) -> bool:
    with global_generators_kept(), suppress(Exception):  # a reset may fail under this seed
        _, info = env.reset(seed=0)
        if has_several_agents(env):
            return any(mask_in(None, each) is not None for each in info.values())
        return ActionMasks(env.action_space, env).given(None, info) is not None
    return False


class PolicyFunction:
    """What `epg.load_policy` returns: it maps an observation to an action of the environment.

    With several agents, it maps a dict of observations to a dict of actions.
    """

    def __init__(self, theta: Theta, env: Any, seed: int | None, trust: bool) -> None:
        if theta_file.is_a_loss(theta.meta["settings"]):
            raise UsageError(
                f"{theta.path} is a loss, not a policy. `epg test THETA --policies FOLDER` saves "
                "the policies that learn under it."
            )
        settings, made_for = (
            resolve([theta_file.settings_of(theta)]),
            theta_file.saved_shapes(theta),
        )
        assert made_for
        if theta_file.is_a_learner(table := settings.table()):
            require_trust(theta.path, learner := {"lifetime": table["lifetime"]}, {}, trust)
            refuse_missing_secrets(theta.path, learner)
            library.forget_users_code()
        self._path, self._trust = theta.path, trust
        as_seen, _ = theta_file.entry_of(settings.table()).as_seen(settings, made_for)
        self._task = with_first_reward(as_seen[TaskSettings], theta.arrays)
        self._learned_on = theta.meta.get(theta_file.LEARNED_ON)
        self._needs_info = False
        if not (is_given := env is not None):
            self._needs_info = _masks_beside_observations(env := self.make_env())
            getattr(env, "close", lambda: None)()  # its spaces outlast it
        if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
            raise UsageError(f"env must be an environment that is built already, not {env!r}.")
        saved, rng = (
            Export(theta.theta, {}, theta.arrays),
            None if seed is None else np.random.default_rng(seed),
        )
        self._agents: dict[Any, _Acting] = {}
        if has_several_agents(env):
            team = reuse.team_of(theta, settings, JointEnv(env, self._task).shapes)
            parts = team.split(saved)
            for agent, index in zip(env.possible_agents, team.shapes.policy_of_agent, strict=True):
                spaces = FlatSpaces(env.observation_space(agent), env.action_space(agent))
                policy = team.policy(index, parts[index].arrays)
                self._agents[agent] = _Acting(
                    policy, parts[index], spaces, ActionMasks(env.action_space(agent)), rng
                )
            return
        if self._task.trial and not isinstance(env, Trial):
            raise UsageError(
                f"{theta.path} reads its last action and reward too. Leave env out, and use the "
                "environment from its make_env(), which adds them."
            )
        spaces = FlatSpaces(env.observation_space, env.action_space)
        shapes = env.inner_shapes if isinstance(env, Trial) else spaces.shapes
        masks = ActionMasks(env.action_space, env if is_given else None)
        self._alone = _Acting(reuse.policy_of(theta, settings, shapes), saved, spaces, masks, rng)

    def __call__(self, observation: Any, info: Any = None, last_reward: float = 0.0) -> Any:
        """`info` came with the observation, and may hold the action mask.

        Only a user's learner can read `last_reward`.
        """
        if self._needs_info and info is None:
            self._needs_info = False
            warn(
                f"{self._task.env} masks its actions outside the observation. To keep to the "
                "masks, call policy(observation, info). An env with action_masks() can be given to "
                "load_policy instead."
            )
        if not self._agents:
            if isinstance(self._alone.actor, LearnerActor):
                self._alone.actor.memory[LAST_REWARD] = last_reward
            return self._alone(observation, info)
        if not (isinstance(observation, Mapping) and observation.keys() <= self._agents.keys()):
            raise UsageError(
                f"this policy takes a dict of observations by agent, not {show(observation)}."
            )
        return {
            agent: self._agents[agent](seen, (info or {}).get(agent))
            for agent, seen in observation.items()
        }

    def reset(self) -> None:
        """Clear the memory, if it has one, for a new episode."""
        if not self._agents:
            self._alone.actor.memory.fill(0)

    @naming_keywords
    def make_env(self, **keywords: Any) -> Any:
        """Build its environment, set to the task that it learned if it learned only one."""
        require_trust(self._path, table := {"task": self._task.values()}, {}, self._trust)
        refuse_missing_secrets(self._path, table)
        with global_generators_kept():
            refuse_unbuildable(self._task)
            if key := self._learned_on:
                env = open_env(self._task, key["seed"], key["turn"], **keywords)[1]
            else:
                env = open_first_task(self._task, **keywords)[1]
        return env.unwrapped.parallel_env if isinstance(env.unwrapped, JointEnv) else env
