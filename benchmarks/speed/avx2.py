"""A process whose updates are translated as for a CPU with AVX2 alone."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

from epg.jit.translator import machine

Result = TypeVar("Result")


def without_avx512(work: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn"), _hide_avx512) as pool:
        return pool.submit(work).result()


def _hide_avx512() -> None:
    """Before the translator is imported, which is when it chooses its tiles."""
    features = machine.cpu_features().replace("+avx512", "-avx512").replace("+evex", "-evex")
    machine.cpu_features = lambda: features
