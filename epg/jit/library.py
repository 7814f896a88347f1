"""JAX functions as machine code, which is made once a host and loaded without JAX."""

import gc
import hashlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from epg.core import flat, memory
from epg.core.messages import warn_from_job
from epg.jit.cache import compile_lock, folder_for_source, read_entry, source_digest, write_entry
from epg.jit.translator import machine
from epg.jit.translator.arrays import UntranslatableError

if TYPE_CHECKING:
    from epg.jit.trace import Trace


class Source(Hashable, Protocol):
    """Stands for some functions without loading JAX. Its `repr` names them in the cache.

    One that `has_users_code` is traced in every worker, since its `repr` would not show an edit.
    """

    def trace(self) -> tuple[Mapping[str, "Trace"], Any]:
        """The functions by their names in a note, and whatever is needed to call them."""


class Runnable(Protocol):
    @property
    def entry(self) -> tuple[int, int]:
        """The addresses of `void function(scratch, *vectors)`, and of its scratch memory."""

    def bound_to(self, *vectors: np.ndarray) -> Callable[[], None]:
        """Return what runs it on these very arrays. Its results overwrite the first."""


class Library(NamedTuple):
    programs: dict[str, Runnable]
    facts: Any  # as the source's `trace` gave them


# Each function's code, or why only XLA can run it; and the facts.
Translation = tuple[dict[str, machine.Code | str], Any]

_LOADED: dict[Source, Library] = {}
_FORGOTTEN: list[Library] = []  # an actor may still hold the address of their code


def load(source: Source, in_subprocess: bool = True) -> Library:
    """Compiling `in_subprocess` is slower, but keeps JAX's 130 MB out of this process."""
    if source not in _LOADED:
        trace = cache(source.trace)
        if getattr(source, "has_users_code", False):
            codes, facts = _translate(*trace())
        else:
            codes, facts = _cached(source, trace, in_subprocess and "jax" not in sys.modules)
        programs = {
            name: _under_xla(name, trace()[0][name], code)
            if isinstance(code, str)
            else machine.Program(code)
            for name, code in codes.items()
        }
        _LOADED[source] = Library(programs, facts)
    return _LOADED[source]


def allocate(forms: flat.Forms) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A vector of zeros for a program, and a view of each array in it."""
    layout = [shape for shape, _ in forms.values()]
    vector = machine.aligned_words(flat.size(layout))
    pairs = zip(forms.items(), flat.split(vector, layout), strict=True)
    return vector, {name: array.view(flat.word_of(dtype)) for (name, (_, dtype)), array in pairs}


def forget_users_code() -> None:
    """It is traced again at its next use. In a notebook, it or what it calls may have changed."""
    stale = [source for source in _LOADED if getattr(source, "has_users_code", False)]
    _FORGOTTEN.extend(map(_LOADED.pop, stale))


def fallback_causes() -> list[str]:
    """Why functions that this process has loaded run under XLA. Empty if none does."""
    programs = (each for library in _LOADED.values() for each in library.programs.values())
    return sorted({cause for each in programs if (cause := getattr(each, "cause", ""))})


def _cached(source: Source, trace: Callable[[], Any], in_subprocess: bool) -> Translation:
    name, folder = (
        hashlib.sha256(f"{source!r} {_compilers()}".encode()).hexdigest(),
        folder_for_source(),
    )
    with compile_lock(folder, name):
        if not (pickled := read_entry(folder, name)):
            pickled = _translate_in_subprocess(source) if in_subprocess else None
            pickled = pickled or pickle.dumps(_translate(*trace()))
            if folder and folder.name == source_digest():  # or it was edited before its import
                write_entry(folder, name, pickled)
    translation: Translation = pickle.loads(pickled)
    return translation


def _translate(traces: Mapping[str, "Trace"], facts: Any) -> Translation:
    codes: dict[str, machine.Code | str] = {}
    for name, trace in traces.items():
        try:
            codes[name] = trace.machine_code()
        except UntranslatableError as error:
            codes[name] = str(error)
    memory.release_heap()  # glibc would hold on to what the compiler has just freed
    return codes, facts


def _under_xla(name: str, trace: "Trace", cause: str) -> Runnable:
    from epg.jit.trace import XlaProgram

    warn_from_job(
        f"{name} runs under XLA, not as machine code, because {cause}. "
        "Small functions take several times as long that way."
    )
    return XlaProgram(trace, cause)


@cache
def _compilers() -> str:
    return f"{version('jax')} {machine.identity()}"


def _translate_in_subprocess(source: Source) -> bytes | None:
    """None after trouble of any kind, which the caller will meet itself when it tries in turn."""
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
        finished = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps(source),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            check=False,
        )
        return None if finished.returncode else finished.stdout
    return None


if __name__ == "__main__":
    gc.disable()  # it has only seconds to live
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # a library may print
        pickle.dump(_translate(*pickle.load(sys.stdin.buffer).trace()), answer)
    os._exit(0)  # taking JAX down in good order would only keep the worker waiting
