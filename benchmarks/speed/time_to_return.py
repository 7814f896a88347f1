"""CPU time to a return on HalfCheetah-v5: `portable` against SBX's SAC, CrossQ and DroQ.

Every `STRIDE` steps, the most likely actions are scored. Neither scoring nor compiling counts.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time
from typing import Any

import gymnasium
import numpy as np
import sbx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import epg
from benchmarks.speed.measuring import Figure, default_plan, on_one_core
from epg.learners.compiled import CompiledLearner
from epg.rollout.sampler import Sampler, open_task

ENV, RETURN, SEEDS = "HalfCheetah-v5", 1500, (0, 1, 2)
STRIDE, SLICE, EPISODES = 1024, 64, 3
LIFETIME = 32_768  # that our schedules are laid over
LONGEST_S = 60.0
SIZES = {"small": (64, 64), "usual": (256, 256)}  # a layer's width, and the batch
PEERS: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
    "SAC": (sbx.SAC, {"gradient_steps": 32}, {}),
    "CrossQ": (sbx.CrossQ, {"gradient_steps": 32}, {}),
    "DroQ": (
        sbx.SAC,
        {"gradient_steps": 640, "policy_delay": 20},
        {"dropout_rate": 0.01, "layer_norm": True},
    ),
}
Learner = tuple[Callable[[], Any], Callable[[], float]]  # takes `SLICE` steps; gives a score


def _ours(seed: int) -> Learner:
    portable = epg.load("portable")
    changes = {
        "critic.rounds": portable.meta["settings"]["critic"]["rounds"],
        "task.compiled": True,
    }
    spec = default_plan(ENV, changes, loss="critic", updates=LIFETIME // SLICE)
    sampler, scorer = (Sampler(open_task(spec.task, seed)[1], greedy) for greedy in (False, True))
    sampler.restart(np.random.default_rng(seed))
    shapes = open_task(spec.task, seed)[1].shapes
    learner = CompiledLearner(spec.source(shapes, is_endless=True), portable.theta, seed)
    actor = learner.actor(np.random.default_rng(seed))
    return (
        lambda: learner.update(sampler.collect(actor, SLICE)),
        lambda: scorer.score(learner.snapshot(), seed, EPISODES),
    )


def _peer(name: str, size: str, seed: int) -> Learner:
    """With our own SAC's step size and normalised observations, and updates in long runs."""
    (kind, options, policy), (width, batch) = PEERS[name], SIZES[size]
    env = VecNormalize(make_vec_env(ENV, seed=seed), norm_reward=False)
    options = options | {
        "batch_size": batch,
        "learning_rate": 1e-3,
        "learning_starts": STRIDE - SLICE,
    }
    policy = policy | {"net_arch": [width, width]}
    model = kind("MlpPolicy", env, train_freq=32, policy_kwargs=policy, seed=seed, **options)
    judge = VecNormalize(
        make_vec_env(partial(gymnasium.make, ENV)), training=False, norm_reward=False
    )
    judge.obs_rms = env.obs_rms
    return (
        lambda: model.learn(SLICE, reset_num_timesteps=False),
        lambda: evaluate_policy(model, judge, EPISODES)[0],
    )


def _seconds_to_return(learner: Learner, most_s: float) -> tuple[float, float]:
    """And the steps. Both are infinite past `most_s`. The first stride compiles, and is free."""
    (advance, score), seconds, steps = learner, 0.0, 0
    while seconds < most_s:
        started = process_time()
        advance()
        steps += SLICE
        seconds += (process_time() - started) * (steps > STRIDE)
        if not steps % STRIDE and score() >= RETURN:
            return seconds, steps
    return math.inf, math.inf


def measure() -> Iterator[Figure]:
    """On a seed of its own, each peer runs until it is slower than the best so far."""
    with on_one_core():
        tried: dict[tuple[str, str], float] = {}
        for peer in ((name, size) for size in SIZES for name in PEERS):
            most_s = min([LONGEST_S, *tried.values()])
            tried[peer] = _seconds_to_return(_peer(*peer, seed=100), most_s)[0]
            yield Figure(f"SBX's {peer[1]} {peer[0]}, given {most_s:.0f} s", [tried[peer]], " s")
        yield from _against(min(tried, key=tried.__getitem__))


def _against(best: tuple[str, str]) -> Iterator[Figure]:
    theirs = np.array([_seconds_to_return(_peer(*best, seed), LONGEST_S) for seed in SEEDS])
    ours = np.array([_seconds_to_return(_ours(seed), LONGEST_S) for seed in SEEDS])
    for name, (seconds, steps) in {
        "portable": ours.T,
        f"SBX's {best[1]} {best[0]}": theirs.T,
    }.items():
        yield Figure(f"To a return of {RETURN}; {name}", seconds, " s")
        yield Figure("  in thousands of steps", steps / 1000)
    ratio = np.median(theirs[:, 0]) / np.median(ours[:, 0])
    yield Figure("The best peer's median time over portable's", [ratio], least=20)
