"""Runs a `JaxLifetime` as machine code, on vectors that it updates in place. This loads no JAX."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import TYPE_CHECKING, Any

import numpy as np

from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.statistics import latest_means
from epg.core.task_data import to_plain
from epg.jit import library
from epg.learners.compiled import CompiledLearner, draw_key
from epg.learners.protocol import Steps, not_one_hot
from epg.learners.source import LearnerSource
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Loop
from epg.tasks.jax_env import JaxEnv, JaxEnvSource

if TYPE_CHECKING:
    from epg.algorithms.epg.jax_lifetime import JaxLifetime

LIFETIME = "a lifetime"
Arrays = Mapping[str, np.ndarray]  # those of a `jax_lifetime.Life`, by their paths


def jax_env_of(loop: Loop, job: LifetimeJob) -> JaxEnv | None:
    """None unless the whole lifetime can be compiled."""
    task, inner = job.spec.task, loop.env.unwrapped if isinstance(loop, PythonLoop) else None
    is_plain = task.compiled and not (task.wrappers or task.trial or job.spec.lifetime.episodes)
    return inner if isinstance(inner, JaxEnv) and is_plain and loop.has_its_task else None  # type: ignore[attr-defined]


@dataclass(frozen=True)
class LifetimeSource:
    """The `jit.library.Source` of a `JaxLifetime`."""

    env: JaxEnvSource
    learner: LearnerSource
    arguments: tuple[int, int, int, bool, bool]  # its others

    @classmethod
    def of(cls, loop: Any, env: JaxEnv, job: LifetimeJob) -> "LifetimeSource":
        config = job.spec.lifetime.with_pooled_batches()
        limit = loop.env.get_wrapper_attr("limit"), env.spec is None
        arguments = config.updates, config.final_episodes, *limit, job.keeps_steps
        return cls(env.source, job.spec.source(loop.shapes, loop.bounded), arguments)

    @property
    def has_users_code(self) -> bool:
        return self.env.has_users_code or self.learner.has_users_code

    def build(self) -> "JaxLifetime":
        from epg.algorithms.epg.jax_lifetime import JaxLifetime

        if self.learner.has_users_code:
            self.learner.trace()  # which refuses a learner that is not pure
        return JaxLifetime(self.env.build(), self.learner.build(), *self.arguments)

    def trace(self) -> Any:
        trace, forms = (lifetime := self.build()).trace()
        return {LIFETIME: trace}, (forms, lifetime.learner.place("act"))


class CompiledLifetime:
    def __init__(self, loop: Loop, env: JaxEnv, job: LifetimeJob, theta: np.ndarray) -> None:
        self._source, self._job, self._theta = LifetimeSource.of(loop, env, job), job, theta
        programs, (forms, self._place_of_act) = library.load(self._source)
        vectors, views = zip(*map(library.allocate, forms), strict=True)
        self._life, params, self._inputs = views
        for path, array in env.params.items():
            params[path][...] = array
        whole = self._inputs[".theta"]
        whole[:] = self._source.learner.whole_theta(theta, len(whole))
        self._inputs[".key"][:] = key_of(job)
        self._run, self._started = (
            programs[LIFETIME].bound_to(*vectors),
            (perf_counter(), process_time()),
        )

    @property
    def has_failed(self) -> bool:
        return bool(self._life[".faults.not_finite"])

    def learn_until(self, update: int, scores: bool = False) -> None:
        inputs, pooled = self._inputs, self._job.spec.lifetime.batches_pooled
        inputs[".first"][...] = inputs[".last"]
        inputs[".last"][...], inputs[".scores"][...] = update // pooled, scores
        self._run()
        if self._life[".faults.not_one_hot"]:
            raise not_one_hot(self._place_of_act, self._source.learner.spec)

    def learner(self) -> CompiledLearner:
        """A copy of it as it is now, which any loop can have act."""
        learner = CompiledLearner(self._source.learner, self._theta, self._job.seed)
        learner.restore({path: self._life[f".learner[{path!r}]"] for path in learner.state})
        return learner

    def result(self, task: Any) -> LifetimeResult:
        seconds, cpu_s = perf_counter() - self._started[0], process_time() - self._started[1]
        return result_of(self._life, task, self._job)._replace(update_s=seconds, cpu_s=cpu_s)


def key_of(job: LifetimeJob) -> np.ndarray:
    return draw_key(generator(job.seed, Stream.LEARNING_EPISODES))


def result_of(life: Arrays, task: Any, job: LifetimeJob) -> LifetimeResult:
    """The environment's time cannot be told from the learner's, so all counts as the update's."""
    config, is_sound = job.spec.lifetime, not life[".faults.not_finite"]
    pooled, scored_steps = config.batches_pooled, int(life[".scored_steps"])
    curve = latest_means(life[".returns"], life[".episodes"]).repeat(pooled)[: job.updates]
    kept = [life[f".steps.{name}"] for name in Steps._fields] if job.keeps_steps else []
    return LifetimeResult(
        task=to_plain(task),
        score=float(life[".score"]) if is_sound and np.isfinite(life[".score"]) else math.nan,
        curve=curve,
        steps=job.updates * config.batch + scored_steps,
        episode_length=scored_steps / config.final_episodes,
        kl=float(life[".kl"]) * pooled / job.updates if job.updates and is_sound else math.nan,
        physics_s=0.0,
        update_s=0.0,
        snapshots=(),
        gates=life[".gates"].copy() if ".gates" in life else None,
        segments=[
            Segment(seen, action, action, reward.astype(float), after, over > 0, over + cut > 0)
            for seen, action, reward, after, over, cut in zip(*kept, strict=True)
        ],
    )
