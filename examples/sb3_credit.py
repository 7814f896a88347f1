"""Stable-Baselines3's PPO with a `credit` theta's advantages. It needs the sb3 extra.

epg --loss credit --env PointGoal,RandomCartPole --out runs/credit
python examples/sb3_credit.py runs/credit
"""

import sys

import jax
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy

import epg

STEPS = 6144


class EvolvedAdvantages(BaseCallback):
    """Replaces GAE's, after each rollout. It is for one environment with discrete actions."""

    def __init__(self, theta: str) -> None:
        super().__init__()
        self.loss, self.steps = epg.load_loss(theta), []
        self.advantages = jax.jit(self.loss.advantages)

    def _on_step(self) -> bool:
        # Here the reward is still the environment's own. SB3 then adds a value at a time limit.
        reward, ended, info, seen = (
            self.locals[k][0] for k in ("rewards", "dones", "infos", "new_obs")
        )
        truncated = info["TimeLimit.truncated"]
        self.steps.append(
            (reward, info.get("terminal_observation", seen), ended and not truncated, truncated)
        )
        return True

    def _on_rollout_end(self) -> None:
        reward, after, terminated, truncated = map(np.array, zip(*self.steps, strict=True))
        buffer, age, self.steps = self.model.rollout_buffer, self.num_timesteps / STEPS, []
        with torch.no_grad():
            next_value = self.model.policy.predict_values(self.model.policy.obs_to_tensor(after)[0])
        entropy = -buffer.log_probs.mean() - np.log(self.model.action_space.n)
        steps = (reward, buffer.values[:, 0], next_value.cpu().numpy()[:, 0], terminated, truncated)
        buffer.advantages[:, 0], buffer.returns[:, 0] = self.advantages(*steps, age, entropy)
        self.model.ent_coef = float(self.loss.entropy_weight(age))


if __name__ == "__main__":
    model = PPO(
        "MlpPolicy", "CartPole-v1", 1e-3, 512, normalize_advantage=False, seed=0, device="cpu"
    )
    before, _ = evaluate_policy(model, model.get_env(), deterministic=False)
    model.learn(STEPS, EvolvedAdvantages(sys.argv[1]))
    after, _ = evaluate_policy(model, model.get_env(), deterministic=False)
    print(f"before: {before:.0f}, after: {after:.0f}")
