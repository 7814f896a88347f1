"""Parts of a lifetime, for the tests of learners."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import epg
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.learners.compiled import CompiledLearner
from epg.learners.protocol import Steps
from epg.rl.moments import Moments
from epg.rl.settings import PpoSettings
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.settings import TaskSettings


def untrained_actor(shapes):
    """A random network, with unit noise."""
    policy = Policy(
        TaskSettings(), PolicySettings((16,), normalise=False), shapes, Moments.empty(0)
    )
    actor = policy.actor(policy.initial_theta(np.random.default_rng(0)))
    return actor._replace(std=np.ones_like(actor.std))


def ppo_spec(env, **lifetime):
    return LifetimeSpec(TaskSettings(env), LifetimeSettings(**lifetime), PpoSettings(), None, 1.0)


def steps_of(observation, action, reward, next_observation=None, terminated=(), truncated=()):
    """The last two are the numbers of the steps at which that happens."""
    after = observation if next_observation is None else next_observation
    flags = (jnp.asarray(np.isin(np.arange(len(reward)), at)) for at in (terminated, truncated))
    return Steps(*map(jnp.float32, (observation, action, reward, after)), *flags)


def trained(spec, theta, seed=0):
    """The learner at the end of a lifetime."""
    _, loop = open_task(spec.task, seed)
    sampler, rng = Sampler(loop), np.random.default_rng(seed)
    learner = CompiledLearner(spec.source(loop.shapes, loop.bounded), theta, seed)
    sampler.restart(rng)
    actor = learner.actor(rng)
    for _ in range(spec.lifetime.updates):
        learner.update(sampler.collect(actor, spec.lifetime.steps))
    loop.close()
    return learner


def assert_scores_as_before(run, mean):
    """`mean` is of 3,000 lifetimes under the release that wrote `run`, within 0.2 of the truth.

    A lifetime's random numbers may change between releases, but not those of an untrained row.
    """
    now = epg.test(run, env="PointGoal", tasks=400, workers=1).results
    assert now.theta.mean == pytest.approx(mean, abs=1.2)
    then = json.loads(Path(run, "report.json").read_text())["results"]
    for name in then.keys() & {"before", "prior"}:
        np.testing.assert_allclose(now[name].returns[:4], then[name]["returns"], rtol=0.01)
    assert now.keys() >= then.keys()
