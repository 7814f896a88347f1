"""Our PPO lifetime against Stable-Baselines3's and SBX's, on one core.

The peers step our own quick DirHopper env, and are not charged for being built or for compiling.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA
from epg.tasks.environments import open_env

ROUNDS = 7
OURS_A_ROUND = 4


class _Peer:
    def __init__(self, ppo: Any, spec: LifetimeSpec, **policy: Any) -> None:
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        self._lifetime = own = spec.lifetime
        env = DummyVecEnv([lambda: open_env(spec.task, seed=0)[1]])
        self._env = VecNormalize(env, norm_reward=own.scale_rewards)
        self._model = ppo(
            "MlpPolicy",
            self._env,
            n_steps=own.steps,
            batch_size=own.minibatch,
            n_epochs=own.passes,
            learning_rate=own.learning_rate,
            gamma=spec.ppo.gamma,
            ent_coef=spec.ppo.entropy_weight,
            policy_kwargs={"net_arch": list(own.hidden), **policy},
            device="cpu",
            seed=0,
        )

    def live(self, final_steps: int) -> None:
        """One that goes on from the last, since SBX compiles anew for a new model.

        Its episodes grow longer that way, so it is scored for as many steps as ours was.
        """
        self._model.learn(self._lifetime.updates * self._lifetime.steps)
        observation = self._env.reset()
        for _ in range(final_steps):
            observation = self._env.step(self._model.predict(observation)[0])[0]


def measure() -> Iterator[Figure]:
    with on_one_core():
        import jax
        import sbx
        import stable_baselines3
        import torch

        torch.set_num_threads(1)
        untuned = Tuning().applied_to(default_plan("DirHopper", integrator="model"))
        spec = Tuning(learning_rate=1e-3, passes=4).applied_to(untuned)  # in a loss's batches
        peers = {
            "Stable-Baselines3": (_Peer(stable_baselines3.PPO, spec), 10),
            "SBX": (_Peer(sbx.PPO, spec, activation_fn=jax.nn.tanh), -np.inf),
        }
        rows = []
        for repeat in range(1 + ROUNDS):
            jobs = [LifetimeJob(spec, repeat * OURS_A_ROUND + i) for i in range(OURS_A_ROUND)]
            started = perf_counter()
            lengths = [run_lifetime(job, NO_THETA).episode_length for job in jobs]
            ours = (perf_counter() - started) / OURS_A_ROUND
            final_steps = int(np.mean(lengths) * spec.lifetime.final_episodes)
            rows.append([ours, *(seconds_of(peer.live, final_steps) for peer, _ in peers.values())])
    ours, *theirs = np.transpose(rows[1:])  # the first round compiles
    yield Figure(f"Our PPO lifetime on DirHopper, {spec.lifetime.passes} pass(es)", ours, " s")
    for (name, (_, least)), seconds in zip(peers.items(), theirs, strict=True):
        yield Figure(f"{name}'s time over ours", seconds / ours, least=least)
