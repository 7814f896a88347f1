"""Real runs of PPO, TD3 and SAC against Stable-Baselines3 and SBX, with equal settings on one core.

Our rank and worker share the core, and pay for their tests, checkpoints and plots. Nobody is
charged for starting, compiling or warming up. The peers step Gymnasium's own environments.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.speed.jobs import EPG, running
from benchmarks.speed.measuring import Figure, default_settings, on_one_core, seconds_of

ROUNDS = 7
HOPPER, PENDULUM = "Hopper-v5", "Pendulum-v1"
MOST_PEER_STEPS = 2**14  # whole batches
STEPS = 10**6  # no run ends while it is timed


def _ppo(library: Any, table: Mapping[str, Any], **policy: Any) -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    own = table["ppo"]
    return library.PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(HOPPER, table["sampling"]["streams"]), gamma=own["gamma"]),
        n_steps=table["sampling"]["steps"],
        batch_size=table["update"]["minibatch"],
        n_epochs=table["on_policy"]["passes"],
        learning_rate=own["learning_rate"],
        gamma=own["gamma"],
        gae_lambda=own["gae_lambda"],
        policy_kwargs={"net_arch": list(table["policy"]["hidden"]), **policy},
        device="cpu",
        seed=0,
    )


def _td3(library: Any, table: Mapping[str, Any]) -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    own = table["td3"]
    return library.TD3(
        "MlpPolicy",
        make_vec_env(PENDULUM, table["sampling"]["streams"]),
        train_freq=table["sampling"]["steps"],
        gradient_steps=table["replay"]["updates"],
        batch_size=table["update"]["minibatch"],
        learning_starts=table["replay"]["warm_up"],
        learning_rate=own["learning_rate"],
        gamma=own["gamma"],
        policy_delay=own["delay"],
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, table["exploration"]["start"])),
        policy_kwargs={"net_arch": list(table["policy"]["hidden"])},
        device="cpu",
        seed=0,
    )


def _taking_turns(
    options: Sequence[str], epochs: int, steps: int, peers: Sequence[Any]
) -> np.ndarray:
    """[1 + peers, ROUNDS] seconds a step: over `epochs` of ours, which have `steps`, and for each
    peer over at most `MOST_PEER_STEPS`.
    """
    rows, theirs = [], min(steps, MOST_PEER_STEPS)
    with running([*EPG, *options, "--workers=1", f"--total-steps={STEPS}"]) as job:
        job.await_epoch()
        for _ in range(1 + ROUNDS):
            ours = job.timed_epochs(epochs)[0] / steps
            learns = [lambda p=p: p.learn(theirs, reset_num_timesteps=False) for p in peers]
            rows.append([ours, *(seconds_of(learn) / theirs for learn in learns)])
    return np.transpose(rows[1:])


def _ppo_on_the_hopper() -> Iterator[Figure]:
    import jax
    import sbx
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    table = default_settings(HOPPER, algo="ppo").table()
    epochs = table["run"]["test_every"]  # so that each round has one test
    steps = epochs * table["sampling"]["streams"] * table["sampling"]["steps"]
    peers = [_ppo(stable_baselines3, table), _ppo(sbx, table, activation_fn=jax.nn.tanh)]
    ours, *theirs = _taking_turns(["--algo=ppo", f"--env={HOPPER}"], epochs, steps, peers)
    yield Figure(f"A step of our PPO on {HOPPER}", 1e6 * ours, " µs")
    yield Figure("Stable-Baselines3's time over ours", theirs[0] / ours, least=4)
    yield Figure("SBX's time over ours", theirs[1] / ours, least=1)


def _td3_on_the_pendulum() -> Iterator[Figure]:
    import sbx

    table = default_settings(PENDULUM, algo="td3").table()
    epochs, sampling = table["run"]["test_every"], table["sampling"]
    steps = epochs * table["replay"]["rounds"] * sampling["streams"] * sampling["steps"]
    options = ["--algo=td3", f"--env={PENDULUM}"]
    ours, theirs = _taking_turns(options, epochs, steps, [_td3(sbx, table)])
    yield Figure(f"A step of our TD3 on {PENDULUM}", 1e3 * ours, " ms")
    yield Figure("SBX's time over ours", theirs / ours, least=1)


def _sac_on_the_pendulum() -> Iterator[Figure]:
    """With the usual networks of 256 x 256, and no layer normalisation on either side."""
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    table = default_settings(HOPPER, algo="sac").table()
    sampling, replay = table["sampling"], table["replay"]
    peer = sbx.SAC(
        "MlpPolicy",
        make_vec_env(PENDULUM, sampling["streams"]),
        train_freq=sampling["steps"],
        gradient_steps=replay["updates"],
        batch_size=table["update"]["minibatch"],
        learning_starts=0,
        policy_kwargs={"net_arch": list(table["policy"]["hidden"])},
        device="cpu",
        seed=0,
    )
    options = ["--algo=sac", "--set=sac.layer_norm=false", "--set=replay.rounds=2"]
    options += [f"--env={PENDULUM}", f"--set=policy.hidden={list(table['policy']['hidden'])}"]
    options += ["--set=replay.warm_up=0"]
    ours, theirs = _taking_turns(options, 2, 4 * sampling["streams"] * sampling["steps"], [peer])
    yield Figure(f"A step of our SAC on {PENDULUM}", 1e3 * ours, " ms")
    yield Figure("SBX's time over ours", theirs / ours, least=1)


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield from _ppo_on_the_hopper()
        yield from _td3_on_the_pendulum()
        yield from _sac_on_the_pendulum()
