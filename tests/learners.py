"""Small runs of the gradient learners, in this process or in real ones."""

import pickle
from pathlib import Path

from epg.core.run_caches import forget
from epg.parallel.batch import Batch
from epg.parallel.cores import RankInfo
from epg.parallel.executor import Executor
from epg.runs import checkpoint
from epg.runs import run as training
from epg.runs.config.layers import options_layer
from epg.runs.limits import Limits
from epg.runs.run_settings import Layers
from epg.runs.startup import open_run

ON_POLICY, OFF_POLICY = ("vpg", "ppo", "trpo"), ("ddpg", "td3", "dqn")
ALGOS = ON_POLICY + OFF_POLICY
RECURRENT = {"policy.memory": 8, "sampling.chunk": 8}


def small(algo, env=None):
    """Settings with which each algorithm is compiled once."""
    env = env or ("Choose" if algo == "dqn" else "Chase")
    shared = {"run.algo": algo, "task.env": f"learner_envs:{env}", "policy.hidden": [16]}
    shared |= {"sampling.streams": 4, "update.minibatch": 64, "run.test_tasks": 2}
    if algo in ON_POLICY:
        return shared | {"sampling.steps": 64}
    rounds = {"replay.rounds": 4, "replay.updates": 32, "replay.warm_up": 128}
    return (
        shared
        | rounds
        | {"sampling.steps": 16, f"{algo}.gamma": 0.5, f"{algo}.learning_rate": 1e-3}
    )


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


class Here(Executor):
    """Runs each job at once, on a copy of its arguments."""

    def __init__(self):
        super().__init__([RankInfo.here()], [1])

    def start(self, function, jobs, vectors=None):
        rows = [()] * len(jobs) if vectors is None else [(row,) for row in vectors]
        calls = _copied([(function, job, *row) for job, row in zip(jobs, rows, strict=True)])
        results = [function(*arguments) for function, *arguments in calls]
        return lambda: _copied(results)

    def start_at(self, worker_id, function, job):
        (batch := Batch(1)).take([0], self.start(function, [job])())
        return batch

    def wait_for_any(self, batches):
        assert any(batch.is_over for batch in batches)


def _copied(value):
    return pickle.loads(pickle.dumps(value))


def train_here(settings, epochs, out="run", stop_after=None, **options):
    """Like a new process, it starts with no live environment. It resumes a run that is there."""
    layers = Layers.read(None, None, options_layer(settings, epochs=epochs, **options))
    with open_run(executor := Here(), layers, out, resume=True) as run:
        trained = training.train_run(run, executor, Limits.read(stop_after, None), [])
    forget(executor.owner)
    return trained


def state_of(run):
    return checkpoint.load(Path(run, "checkpoint"))[0].state


def column(run, name):
    return [row[name] for row in run.history]
