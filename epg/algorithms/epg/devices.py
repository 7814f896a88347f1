"""Runs each rank's share of the population on a GPU, under `vmap`. Only workers load JAX."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from importlib.metadata import entry_points
from itertools import accumulate
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from epg.algorithms.epg.jobs import Summary, summarise_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec, not_compiled
from epg.parallel.cores import USERS_PLATFORMS
from epg.parallel.executor import Executor

if TYPE_CHECKING:
    from epg.algorithms.epg.compiled_lifetime import LifetimeSource

WHOLE_SHARE = 2**31


class Share(NamedTuple):
    """A rank's lifetimes."""

    device: int  # the rank's place among those of its host
    width: int  # the most that run at once
    jobs: Sequence[LifetimeJob]
    thetas: np.ndarray


def vmap_width(executor: Executor, specs: Sequence[LifetimeSpec], asked: int) -> int:
    """How many lifetimes run at once. 0 leaves each to a worker of its own."""
    if not asked and (any(spec.task.is_built_in for spec in specs) or not _has_a_plug_in()):
        return 0
    batches = [executor.start_at(at, _look, specs) for at in _first_workers(executor)]
    found = [executor.results_of(batch)[0] for batch in batches]
    if asked and not found[0][0]:
        raise not_compiled("parallel.vmap")
    return asked or WHOLE_SHARE * all(map(all, found))


def run_on_devices(
    executor: Executor, width: int, jobs: Sequence[LifetimeJob], thetas: np.ndarray
) -> list[Summary]:
    """The first worker of each rank takes a share."""
    hosts, batches = [rank.host for rank in executor.rank_infos], []
    parts = np.array_split(np.arange(len(jobs)), len(hosts))
    for rank, (worker, rows) in enumerate(zip(_first_workers(executor), parts, strict=True)):
        share = Share(hosts[:rank].count(hosts[rank]), width, [jobs[x] for x in rows], thetas[rows])
        batches.append(executor.start_at(worker, _run_share, share))
    executor.catch_up()
    return [summary for batch in batches for summary in executor.results_of(batch)[0]]


def _first_workers(executor: Executor) -> list[int]:
    return [0, *accumulate(executor.workers[:-1])]


def _has_a_plug_in() -> bool:
    """Without one JAX has only the CPU, and nobody need import it to ask."""
    return bool(entry_points(group="jax_plugins"))


def _look(specs: Sequence[LifetimeSpec]) -> tuple[bool, bool]:
    """Whether these lifetimes compile whole, and whether there is a GPU for them."""
    compiles = all(_open(LifetimeJob(spec, seed=0)) for spec in specs)
    return compiles, compiles and _devices()[0].platform != "cpu"


def _open(job: LifetimeJob) -> tuple["LifetimeSource", Any, dict[str, np.ndarray]] | None:
    """Its function, its task and that task's parameters, if it compiles whole."""
    from epg.algorithms.epg.compiled_lifetime import LifetimeSource, jax_env_of
    from epg.rollout.sampler import open_task

    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    with closing(loop):
        if not (env := jax_env_of(loop, job)) or env.has_metrics(job.spec.task.metrics):
            return None
        return LifetimeSource.of(loop, env, job), task, {k: x.copy() for k, x in env.params.items()}


@cache
def _devices() -> list[Any]:
    """A worker starts with the CPU alone, which stays the place of all its other work."""
    import jax.extend.backend

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # ranks may share a device
    jax.extend.backend.clear_backends()
    asked = os.environ.get(USERS_PLATFORMS, "")
    jax.config.update("jax_platforms", asked + ",cpu" * ("cpu" not in asked) if asked else None)
    jax.config.update("jax_default_device", "cpu")
    return jax.devices()


def _run_share(share: Share) -> list[Summary]:
    from epg.algorithms.epg.compiled_lifetime import key_of, result_of

    opened, rows_of = list(map(_open, share.jobs)), defaultdict(list)
    for row, each in enumerate(opened):
        if each:
            rows_of[each[0]].append((row, *each))
    summaries, device = {}, _devices()[share.device % len(_devices())]
    for source, rows in rows_of.items():
        for start in range(0, len(rows), share.width):
            block, started = rows[start : start + share.width], perf_counter()
            run, size = _compiled(source, device)
            lives = run(
                [params for *_, params in block],
                np.stack([own.learner.whole_theta(share.thetas[x], size) for x, own, *_ in block]),
                np.stack([key_of(share.jobs[row]) for row, *_ in block]),
            )
            seconds = (perf_counter() - started) / len(block)
            for (row, _, task, _), life in zip(block, lives, strict=True):
                if not (life[".faults.not_finite"] or life[".faults.not_one_hot"]):
                    result = result_of(life, task, share.jobs[row])._replace(update_s=seconds)
                    summaries[row] = Summary.of(result)
    # A lifetime that met a fault is lived again on the CPU, which knows what each one means.
    return [
        summaries.get(row) or summarise_lifetime(job, share.thetas[row])
        for row, job in enumerate(share.jobs)
    ]


@cache
def _compiled(source: "LifetimeSource", device: Any) -> tuple[Callable[..., Any], int]:
    """What lives a block of lifetimes, and the size of its thetas."""
    import jax
    import jax.numpy as jnp

    from epg.jit.trace import by_path, from_paths, keep_xlas_code

    keep_xlas_code()
    life, params, inputs = (lifetime := source.build()).forms()

    @jax.jit
    @jax.vmap
    def live(words: Any, theta: Any, key: Any) -> Any:
        given = inputs._replace(theta=theta, key=key, first=0, last=lifetime.updates, scores=True)
        lived = lifetime(jax.tree.map(jnp.zeros_like, life), from_paths(params, words), given)
        return by_path(lived._replace(learner={}))

    def run(words: list[Any], thetas: np.ndarray, keys: np.ndarray) -> list[dict[str, Any]]:
        stacked = jax.tree.map(lambda *each: np.stack(each), *words)
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            lives = jax.device_get(live(*jax.device_put((stacked, thetas, keys), device)))
        return [{path: each[row] for path, each in lives.items()} for row in range(len(keys))]

    return run, lifetime.learner.theta_size
