"""Refuses a user's learner whose state fits in memory once, but not as often as a run holds it."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.memory import Need, refuse_beyond_memory
from epg.parallel.executor import Executor


class Copies(NamedTuple):
    """Of a full state, at the peak."""

    in_a_worker: int
    in_rank_0: int


IN_A_LIFETIME = Copies(3, 0)  # the learner, its snapshot, and the one that is scored


def refuse_large_states(
    executor: Executor,
    specs: Sequence[LifetimeSpec],
    copies: Copies = IN_A_LIFETIME,
    steps: int = 0,
) -> None:
    """On rank 0's host. `steps` are as `LifetimeSpec.source` takes them."""
    if not (own := [spec for spec in specs if spec.has_own_learner]):
        return
    hosts = [rank.host for rank in executor.rank_infos]
    workers = sum(n for host, n in zip(hosts, executor.workers, strict=True) if host == hosts[0])
    count = copies.in_a_worker * workers + copies.in_rank_0
    advice = f"Make it smaller{', or lower --workers' * (workers > 1)}."
    for state, size in executor.map(partial(_need, steps), own):
        what = f"{state} in {count} copies of {size / 1e9:,.1f} GB,"
        refuse_beyond_memory(what, count * size, advice, "host")


def _need(steps: int, spec: LifetimeSpec) -> Need:
    from epg.rollout.sampler import open_task  # only workers load numba and MuJoCo

    with closing(open_task(spec.task, seed=0)[1]) as loop:
        return spec.source(loop.shapes, loop.bounded, steps).build().state_need
