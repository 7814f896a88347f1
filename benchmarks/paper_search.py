"""The tables of docs/results.md on why the original recipe sticks, and on what helps."""

import sys
from functools import partial
from typing import Any

import numpy as np
from experiments import TUNING_SEED, evolved, kept, print_table, returns, tested, with_interval

import epg
from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.paper_search import make_convex, noise_scales
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.core.shapes import Shapes
from epg.learners.paper.spec import LEAK, HeadColumns, unpack
from epg.rollout.sampler import Sampler, open_task
from epg.runs.config.layers import options_layer, preset_layer, resolve
from epg.strategies.ranking import paired_ranks

HOPPER, SHAPES = {"env": "RandomHopper", "integrator": "implicitfast"}, Shapes(11, 3)
STARTS, PAIRS, SIGMA, STEPS = 16, 32, 0.01, 3_000_000
EQUAL_NOISE = {"paper_search.noise": "equal", "es.sigma": 0.04, "es.learning_rate": 0.02}
HALF_OF_PPO = {"ppo_share.start": 0.5, "lifetime.scale_rewards": True}
IDEAS: dict[str, dict[str, Any]] = {
    "paper-fast": {},
    "normal start": {"paper_search.start": "normal"},
    "equal noise": EQUAL_NOISE,
    "whole lifetimes": {"paper_search.shorten": 1},
    "falling PPO share": HALF_OF_PPO | {"ppo_share.span": 0.5},
    "none of them": HALF_OF_PPO
    | {"ppo_share.end": 0.5, "lifetime.learning_rate": 0.003, "paper_search.shorten": 2}
    | {"paper_search.start": "normal", "paper_search.noise": "equal"}
    | {"es.sigma": 0.02, "es.learning_rate": 0.01},
}


def start_of(preset: str, seed: int) -> tuple[LifetimeSpec, np.ndarray]:
    spec = deployed_spec(resolve([preset_layer(preset), options_layer(None, **HOPPER)]))
    theta = draw_theta(spec, SHAPES, seed)
    return spec, make_convex(theta, SHAPES) if preset == "paper-fast" else theta


def share_with_no_minimum(theta: np.ndarray) -> float:
    """Of the means, for how many the head falls without end as that one goes up, or down."""
    (weight, _), (output, _) = unpack(theta, SHAPES)[:2]
    slopes = weight[:, HeadColumns.of(SHAPES).mean]
    below, above = (output @ (slopes * np.where(s * slopes > 0, 1, LEAK)) for s in (-1, 1))
    return float(np.mean(~((below < 0) & (above > 0))))


def final_policy(spec: LifetimeSpec, theta: np.ndarray, seed: int) -> tuple[float, float]:
    """The share of its means that are out of bounds, and the mean of their sizes."""
    job = LifetimeJob(spec, seed, snapshot_at=(spec.lifetime.updates,))
    sampler = Sampler(open_task(spec.task, seed)[1])
    sampler.restart(np.random.default_rng(seed))
    sizes = np.abs(sampler.collect(run_lifetime(job, theta).snapshots[0], 1000).output)
    return float(np.mean(sizes > 1)), float(sizes.mean())


def agreement(preset: str) -> float:
    """The cosine between two ES gradients, from the same noise on different tasks."""
    spec, theta = start_of(preset, TUNING_SEED)
    noise = np.random.default_rng(0).standard_normal((PAIRS, theta.size), np.float32)
    scale = SIGMA * (noise_scales(theta.size, SHAPES) if preset == "paper-fast" else 1)

    def gradient(first_seed: int) -> np.ndarray:
        scores = [
            run_lifetime(LifetimeJob(spec, first_seed + pair), theta + sign * scale * draw).score
            for pair, draw in enumerate(noise)
            for sign in (1, -1)
        ]
        ascent = paired_ranks(np.array(scores))[::2] @ noise
        return np.asarray(ascent / np.linalg.norm(ascent))

    return float(gradient(0) @ gradient(PAIRS))


def diagnose(preset: str) -> list[str]:
    starts = [start_of(preset, seed) for seed in range(STARTS)]
    unbounded = np.mean([share_with_no_minimum(theta) for _, theta in starts])
    outside, size = np.mean([final_policy(*start, seed) for seed, start in enumerate(starts)], 0)
    return [f"{unbounded:.0%}", f"{outside:.0%}", f"{size:.2f}", f"{agreement(preset):.2f}"]


def diagnosis() -> None:
    rows = [
        [f"`{preset}`", *kept(f"diagnosis-{preset}", partial(diagnose, preset))]
        for preset in ("paper", "paper-fast")
    ]
    print_table(["Preset", "No minimum", "Out of bounds", "Size of a mean", "Agreement"], rows)


def ideas() -> None:
    rows = []
    for idea, changes in IDEAS.items():
        name = f"paper-{idea.replace(' ', '-')}"
        options = {"seed": TUNING_SEED, "set": changes | {"run.test_tasks": 1}, **HOPPER}
        run = evolved(name, preset="paper-fast", total_steps=STEPS, **options)
        report = tested(name, last := run / "thetas/last.npz", integrator="implicitfast")
        means = (with_interval(returns(report, row)) for row in ("theta", "initial"))
        rows.append([idea, epg.load(last).meta["epoch"], *means])
    print_table(["Search", "Epochs", "`theta`", "`initial`"], rows)


if __name__ == "__main__":
    for table in (diagnosis, ideas):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
