"""`jax.random`'s keys and bits, from Threefry-2x32 (Salmon et al. 2011), just as XLA gives them."""

from collections.abc import Callable
from typing import Any

from epg.jit.translator.arrays import Array, Computed, Shape, Stored
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.lanes import KEY, UINT32, Dtype, Lanes, shared

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
PARITY = 0x1BD11BDA


def _words(key: Lanes) -> tuple[Lanes, Lanes]:
    return key.to(UINT32), (key >> 32).to(UINT32)


def seed(number: Lanes) -> Lanes:
    return number.to(UINT32).to(KEY) << 32


@shared
def fold_in(key: Lanes, count: Lanes) -> Lanes:
    """Encrypt the block (0, count). Splitting a key, and drawing bits, do so for 0, 1, 2..."""
    first, second = _words(key)
    schedule = first, second, first ^ second ^ PARITY
    x, y = first, second + count
    for group in range(1, 6):
        for rotation in ROTATIONS[(group - 1) % 2]:
            x += y
            y = y.intrinsic("fshl", y, rotation) ^ x
        x, y = x + schedule[group % 3], y + (schedule[(group + 1) % 3] + group)
    return x.to(KEY) | y.to(KEY) << 32


def _split(kernel: Kernel, keys: Array, *, result: Shape) -> Computed:
    rank = len(keys.shape)
    counts = kernel.positions(result[rank:]).broadcast(result, range(rank, len(result)))
    spread = kernel.stored(keys).broadcast(result, range(rank))
    return Computed(KEY, fold_in, (spread, counts))


def _bits(kernel: Kernel, keys: Array, *, result: Shape, dtype: Dtype) -> Computed:
    def mix(block: Lanes) -> Lanes:
        first, second = _words(block)
        return (first ^ second).to(dtype)

    return Computed(dtype, mix, (_split(kernel, keys, result=result),))


def _reinterpret(kernel: Kernel, x: Array, *, result: Shape, dtype: Dtype) -> Stored:
    if not (isinstance(x, Stored) and x.is_contiguous):
        x = kernel.copy(x)
    return kernel.view(x.address, result, dtype, x.owner)


# Each takes the kernel and the operands; and by keyword, the `result`'s shape and its `dtype`.
RULES: dict[str, Callable[..., Any]] = {
    "random_split": _split,
    "random_bits": _bits,
    "random_wrap": _reinterpret,
    "random_unwrap": _reinterpret,
}
