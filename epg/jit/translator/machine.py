"""Machine code for this CPU: made by the LLVM that numba ships, and loaded without JAX."""

import ctypes
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm

ENTRY = "kernel"
ALIGNMENT = 64  # bytes; a cache line


class Code(NamedTuple):
    object_file: bytes
    scratch_bytes: int


class Program:
    """Loaded code. Programs share their scratch memory, so they are for one thread."""

    def __init__(self, code: Code) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
        self._engine.finalize_object()
        self._scratch = _scratch(2 ** code.scratch_bytes.bit_length())
        self.entry = self._engine.get_function_address(ENTRY), self._scratch.ctypes.data

    def bound_to(self, *vectors: np.ndarray) -> Any:
        """Return a function of no arguments that runs the code on these very arrays."""
        pointers = [each.ctypes.data_as(ctypes.c_void_p) for each in (self._scratch, *vectors)]
        signature = ctypes.CFUNCTYPE(None, *map(type, pointers))
        function = signature(self.entry[0])
        function.program = self  # type: ignore[attr-defined]  # keeps the code loaded
        return partial(function, *pointers)


def _aligned_bytes(size: int) -> np.ndarray:
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


_scratch = cache(_aligned_bytes)  # programs that take turns find it in the CPU's cache


def aligned_words(count: int) -> np.ndarray:
    """Zeros."""
    return _aligned_bytes(4 * count).view(np.float32)


def aligned(vector: np.ndarray) -> np.ndarray:
    """A copy that starts at a cache line, so that fewer loads straddle two."""
    copy = _aligned_bytes(vector.nbytes).view(vector.dtype)
    copy[:] = vector
    return copy


def assemble(source: str) -> bytes:
    """Return the object file for LLVM IR, which is vectorised already."""
    target, module = _target(), llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The standard pipeline would spend seconds on analysing loops, and gain nothing.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return bytes(target.emit_object(module))


@cache
def cpu_features() -> str:
    return str(llvm.get_host_cpu_features().flatten())


def identity() -> str:
    """All that code depends on, beside its source."""
    return f"{llvm.llvm_version_info} {llvm.get_host_cpu_name()} {cpu_features()}"


def _target() -> Any:
    """A new one each time, since an engine takes it over."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), cpu_features(), opt=2, jit=True
    )
