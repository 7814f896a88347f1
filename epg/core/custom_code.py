"""Finds a user's `module:Name`, and carries to the workers what they could not import."""

import os
import pickle
import sys
import traceback
from dataclasses import fields
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from epg.core import opened_files
from epg.core.errors import UsageError, unknown
from epg.core.messages import warn
from epg.core.redaction import redact

SCRIPT = "__main__"  # the module of a script or a notebook, which no worker runs
LAST_FRAMES = 3

_lent: dict[str, Any] = {}  # by name, what was handed to the API, and is no variable of any module
_sent: dict[str, Any] = {}  # by name, the definition that workers last got
_packed: dict[str, bytes] = {}  # and its bytes
_received: dict[str, bytes] = {}  # in a worker


def is_custom(name: str) -> bool:
    return ":" in name


def name_of(thing: Any) -> Any:
    """The `module:Name` of a class or the like. Anything else is left for the settings to check."""
    if not callable(thing):
        return thing
    name = getattr(thing, "__name__", None) or type(thing).__name__
    home = getattr(thing, "__module__", SCRIPT)
    if home != SCRIPT and getattr(sys.modules.get(home), name, None) is thing:
        return f"{home}:{name}"
    # A notebook keeps what its cells showed under _, __, _7 and so on.
    variables = {k: v for k, v in vars(sys.modules[SCRIPT]).items() if k.strip("_0123456789")}
    if keys := [key for key in (name, *variables) if variables.get(key) is thing]:
        _lent.pop(keys[0], None)
        return f"{SCRIPT}:{keys[0]}"
    # Things that a sweep makes have one name, and each run must keep its own.
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    name = next(key for key in names if key not in variables and _lent.get(key, thing) is thing)
    _lent[name] = thing
    return f"{SCRIPT}:{name}"


def forget_packed() -> None:
    """The variables that a definition reads may have changed since the last call of the API."""
    _packed.clear()
    _received.clear()


def find(name: str) -> Any:
    module_name, _, attribute = name.rpartition(":")
    module = import_custom(module_name)
    if (thing := attribute_of(module, attribute)) is not None:
        return thing
    if defined := names_defined_in(module):
        raise unknown(f"name in module {module_name}:", attribute, defined)
    raise UsageError(f"module {module_name!r} does not define {attribute!r}.")


def build_custom(
    name: str, role: str, methods: tuple[str, ...], keywords: dict[str, Any], *arguments: Any
) -> Any:
    """A theta file may be the source of `name`, so nothing is called that lacks the methods."""
    kind = find(name)
    if not set(methods) <= set(dir(kind)):
        listed = f"{', '.join(methods[:-1])} and {methods[-1]}"
        raise UsageError(f"{name} is no {role}: that is a class with {listed}.")
    if not isinstance(kind, type):
        raise UsageError(f"{name} is built already. Give the {role}'s class, not an object of it.")
    try:
        return kind(*arguments, **keywords)
    except Exception as error:
        raise UsageError(f"cannot build the {role} {name}: {describe(error)}") from error


def source_of(module: str) -> Path | None:
    """The file or folder that importing it would load. Nothing is imported."""
    _search_the_working_directory()
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if not (places := spec and [*(spec.submodule_search_locations or ()), spec.origin]):
        return None
    path = Path(str(places[0]), *inner)
    files = (path / "__init__.py", path.with_name(f"{path.name}.py"))
    return next((file for file in files if file.is_file()), path).resolve()


def _search_the_working_directory() -> None:
    """`python -m` puts it on the path, but a console script does not."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_custom(name: str) -> ModuleType:
    opened_files.watch()
    _search_the_working_directory()
    try:
        return import_module(name)
    except Exception as error:
        raise UsageError(
            f"cannot import module {name!r} ({describe(error)}). Modules are looked for in the "
            "working directory and on PYTHONPATH, and are named without '.py'."
        ) from error


def attribute_of(module: ModuleType, name: str) -> Any:
    """None if it has none."""
    if module is not sys.modules[SCRIPT]:
        return getattr(module, name, None)
    if name in _received:
        return _unpacked(_received[name])
    return _defined_here(name)


def names_defined_in(module: ModuleType) -> list[str]:
    members = vars(module).items()
    return [key for key, value in members if getattr(value, "__module__", "") == module.__name__]


def describe(error: Exception) -> str:
    """One line, with the last frames of the user's code, or else of a library's."""
    ours = ("<", f"{Path(__file__).parents[1]}{os.sep}")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    users = [frame for frame in frames if not is_installed(frame.filename)]
    # A library's message usually says enough.
    last = (users or (frames if not str(error) else []))[: -LAST_FRAMES - 1 : -1]
    places = ", from ".join(f"{f.filename}:{f.lineno} in {f.name} (`{f.line}`)" for f in last)
    cause = ": ".join(filter(None, [type(error).__name__, str(error)]))
    return redact(cause + f", at {places}" * bool(last))


def is_installed(file: str) -> bool:
    """Whether it is of Python's library, or of an installed package."""
    in_a_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return in_a_package or file.startswith(f"{Path(os.__file__).parent}{os.sep}")


def reduce_with_definitions(owner: Any, *names: str) -> tuple[Any, ...]:
    """The `__reduce__` of a dataclass that holds these names. A script's definitions go with it."""
    parts = (name.strip().partition(":") for name in names)
    cargo = {name: _bytes_of(name) for home, _, name in parts if home == SCRIPT}
    return _rebuild, (type(owner), [getattr(owner, each.name) for each in fields(owner)], cargo)


def _rebuild(kind: type, values: list[Any], cargo: dict[str, bytes]) -> Any:
    _received.update(cargo)
    return kind(*values)


def _defined_here(name: str) -> Any:
    if (thing := _lent.get(name, getattr(sys.modules[SCRIPT], name, None))) is None:
        raise UsageError(
            f"{SCRIPT}:{name} names something that a script or notebook defined, and this program "
            f"has no {name}. Define it here too, or put it into a module and give module:{name}."
        )
    return thing


def _bytes_of(name: str) -> bytes:
    if name in _received:
        return _received[name]
    thing = _defined_here(name)
    if _sent.setdefault(name, thing) is not thing:
        _sent[name] = thing
        _packed.pop(name, None)
        warn(f"{name} has a new definition, which earlier runs of {SCRIPT}:{name} get too.")
    if name not in _packed:
        import cloudpickle  # dill would copy the libraries' classes that annotations name

        try:
            _packed[name] = cloudpickle.dumps(thing)  # with the globals that it uses
        except Exception as error:
            raise UsageError(
                f"{name} cannot be sent to the workers ({describe(error)}). Put it into a module."
            ) from error
    return _packed[name]


_unpacked = cache(pickle.loads)
