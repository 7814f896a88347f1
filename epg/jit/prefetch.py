"""Lets compiled code ask for memory early, so that the waits for many cache misses overlap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from epg.jit.njit import compiled

_READ, _KEEP_NEAR, _DATA = 0, 3, 1  # the arguments of llvm.prefetch


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_typing_context: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        given = [pointer, *map(ir.IntType(32), (_READ, _KEEP_NEAR, _DATA))]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), given)

    return types.void(types.uintp), emit


@compiled()
def prefetch_row(array: Any, row: int) -> None:
    """Its first cache line. That is only a hint, and no address makes it fail."""
    _prefetch(array.ctypes.data + types.uintp(row * array.strides[0]))
