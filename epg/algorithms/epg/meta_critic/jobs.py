"""What workers do to train a family's networks. Only there are the compilers and MuJoCo loaded."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from epg.algorithms.epg.meta_critic.replay import Chunks
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.core.errors import NonFiniteError
from epg.core.seeds import Purpose, Stream, generator, job_seed, seed_global_generators, small_seed
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learners.meta_critic.spec import CHUNK, USUAL_STEPS, MetaCriticSettings, teacher_actor
from epg.learners.protocol import Spec
from epg.learners.source import LearnerSource
from epg.strategies.noise import Perturbations
from epg.strategies.protocol import State

if TYPE_CHECKING:
    from epg.rollout.sampler import Loop, Sampler

TRAINER = "epg.learners.meta_critic.trainer:Trainer"
REPLAY = (".history.steps", ".history.bonus", ".tasks")  # in the trainer's state
LENGTHS = ".history.lengths"
EPISODE_NOISE = 0.07  # a gait must bear the errors of a policy that imitates it
LEAST_VISIT = 2 * CHUNK


class Played(NamedTuple):
    score: float  # the mean return; NaN after a failure
    reward: float  # the mean of a step, in those episodes
    steps: int
    chunks: Sequence[tuple[int, Segment]] = ()


@dataclass(frozen=True)
class TrainingTasks:
    """The run's fixed list of tasks, each of which has a context in theta."""

    spec: LifetimeSpec
    shapes: Shapes
    seed: int

    @property
    def settings(self) -> MetaCriticSettings:
        return cast(MetaCriticSettings, self.spec.loss)

    def seed_of(self, task: int) -> int:
        return job_seed(self.seed, Purpose.SURVEY, index=task)

    @contextmanager
    def opened(self, task: int, seed: int) -> Iterator["Loop"]:
        """A failure ends the block early, and is no error."""
        from epg.rollout.sampler import open_task

        loop = open_task(self.spec.task, self.seed_of(task), task)[1]
        seed_global_generators(seed)  # or an environment that draws from them would repeat itself
        with closing(loop), np.errstate(over="ignore", invalid="ignore"), suppress(NonFiniteError):
            yield loop

    def live(self, theta: np.ndarray, task: int) -> Played:
        """A lifetime, with its last steps."""
        from epg.algorithms.epg.lifetime import run_lifetime

        job = LifetimeJob(self.spec, self.seed_of(task), task, keeps_steps=True)
        lived = run_lifetime(job, theta)
        if not math.isfinite(lived.score):
            return Played(math.nan, math.nan, lived.steps)
        chunks = Chunks.of(task, Segment.joined(lived.segments))
        kept = min(len(chunks), USUAL_STEPS // CHUNK) // 2
        reward = lived.score / lived.episode_length
        return Played(lived.score, reward, lived.steps, chunks[len(chunks) - kept :])

    def play(
        self, theta: np.ndarray, task: int, seed: int | None = None, keeps_steps: bool = False
    ) -> Played:
        """The family's actor plays whole episodes, until they fill a chunk."""
        from epg.rollout.sampler import Sampler

        shapes, seed = self.shapes, self.seed_of(task) if seed is None else seed
        family = self.settings.unpack(theta, shapes).family
        actor = teacher_actor(family, family.contexts[task], shapes, EPISODE_NOISE)
        score, reward, chunks = math.nan, math.nan, list[tuple[int, Segment]]()
        with self.opened(task, seed) as loop:
            sampler, segments = Sampler(loop, greedy=not shapes.continuous), list[Segment]()
            sampler.restart(generator(seed, Stream.LEARNING_EPISODES))
            while sampler.steps < CHUNK:
                segments += sampler.episode(actor)
            whole = Segment.joined(segments)
            score, reward = whole.reward.sum() / whole.ended.sum(), whole.reward.mean()
            if keeps_steps:
                limit = Spec.of(shapes, 0, 0, loop.bounded).action_limits
                chunks = Chunks.of(task, whole._replace(output=whole.action.clip(-limit, limit)))
        return Played(float(score), float(reward), sampler.steps, chunks)


class Trained(NamedTuple):
    family: np.ndarray  # its part of theta
    state: State  # the trainer's, without its replay
    block: np.ndarray  # the steps that it took, packed


@dataclass(frozen=True)
class Training:
    """The job that plays `steps` with exploration, and takes gradient steps between them."""

    tasks: TrainingTasks
    theta: np.ndarray  # the trainer's
    state: State  # empty at the start
    blocks: Sequence[np.ndarray]  # the replay, oldest first
    steps: int

    def __call__(self, seed: int) -> Trained | None:
        """None if it could not play."""
        from epg.learners.compiled import CompiledLearner
        from epg.rollout.sampler import Sampler

        settings, shapes = self.tasks.settings, self.tasks.shapes
        with self.tasks.opened(0, seed) as loop:
            spec = Spec.of(shapes, settings.replay // CHUNK * CHUNK, CHUNK, loop.bounded)
        source = LearnerSource(TRAINER, spec, (settings,))
        trainer = CompiledLearner(source, self.theta, seed)
        arrays, rng = trainer.state, generator(seed, Stream.LEARNING_EPISODES)
        arrays[".is_loading"][...] = True
        for block in self.blocks:
            for arrays[".task"][...], chunk in Chunks.unpack(block):
                arrays[LENGTHS + ".shortest"][...] = np.inf  # chunks are no whole episodes
                trainer.update(chunk)
        for path, stored in self.state.items():
            arrays[path][...] = stored | arrays[path] if path == ".paid" else stored
        arrays[".is_loading"][...], new = False, Chunks()

        for visit in count():
            if len(new) * CHUNK >= self.steps or visit > self.steps // CHUNK + settings.tasks:
                break
            arrays[".task"][...] = task = int(arrays[".visits"]) % settings.tasks
            arrays[".visits"][...] += 1
            arrays[LENGTHS + ".current"][...] = 0  # the last visit broke its episode off
            with self.tasks.opened(task, small_seed(rng)) as loop, trainer.blamed():
                sampler, actor = Sampler(loop), trainer.actor(rng)
                sampler.restart(rng)
                for chunk in _visit(sampler, actor, self.steps - len(new) * CHUNK):
                    trainer.update(chunk)
                    new.append((task, chunk))
        family = cast(np.ndarray, trainer.report("family"))
        if not (new and np.isfinite(family).all()):
            return None
        state = {path: x.copy() for path, x in arrays.items() if not path.startswith(REPLAY)}
        return Trained(family, state, new.pack())


def _visit(sampler: "Sampler", actor: Any, most_steps: int) -> Iterator[Segment]:
    """Chunks, to the end of an episode."""
    for taken in range(CHUNK, most_steps + CHUNK, CHUNK):
        yield (chunk := sampler.penalised(sampler.collect(actor, CHUNK)))
        if taken >= LEAST_VISIT and chunk.ended.any():
            return


@dataclass(frozen=True)
class Episodes:
    """A batch of the actor's episodes. A job is only a number, so that rank 0 has little to do."""

    tasks: TrainingTasks
    known: np.ndarray  # the tasks, which take turns
    purpose: Purpose
    number: int  # of the batch
    count: int

    def play(self, theta: np.ndarray, at: int, keeps_steps: bool = False) -> Played:
        task = int(self.known[(self.number * self.count + at) % len(self.known)])
        seed = job_seed(self.tasks.seed, self.purpose, self.number, at)
        return self.tasks.play(theta, task, seed, keeps_steps)


@dataclass(frozen=True)
class Generation:
    """The job that draws a candidate of the actor and plays it. A pair shares its episode."""

    episodes: Episodes
    theta: np.ndarray
    places: np.ndarray  # in theta, of a candidate's numbers
    units: np.ndarray  # of those
    perturbations: Perturbations
    search: State
    kept_pairs: int  # so many give the steps of one episode to the replay

    def __call__(self, index: int) -> tuple[Played, bytes]:
        """A pair's first gives its noise too: rank 0 reads that faster than it draws it."""
        candidate = self.perturbations.candidate(self.search, index)
        (theta := self.theta.copy())[self.places] = candidate * self.units
        if index % 2:
            return self.episodes.play(theta, index // 2), b""
        played = self.episodes.play(theta, index // 2, index // 2 < self.kept_pairs)
        return played, self.perturbations.noise(self.search, index).tobytes()
