"""Calls an environment's constructor with the keywords of `task.kwargs`."""

import inspect
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from epg.core.errors import UsageError, nearest
from epg.tasks.robot import Robot

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def refuse_foreign(name: str, factory: Any) -> None:
    """A theta file names its environment and keywords, and must not thereby call just anything."""
    if not _is_meant_to_build(factory):
        raise UsageError(
            f"task.kwargs cannot be passed to {name}. It must be a class with reset and step, or "
            "a function of your own, outside Python's library and installed packages."
        )


def _is_meant_to_build(factory: Any) -> bool:
    if isinstance(factory, Robot):
        return True
    if isinstance(factory, partial):
        return _is_meant_to_build(factory.func)
    if isinstance(factory, type):
        return hasattr(factory, "reset") and hasattr(factory, "step")
    if not (inspect.isfunction(factory) or inspect.ismethod(factory)):
        return False
    package = (factory.__module__ or "").partition(".")[0]
    is_installed = not _LIBRARY_FOLDERS.isdisjoint(Path(factory.__code__.co_filename).parts)
    return not (is_installed or package == "epg" or package in sys.stdlib_module_names)


def called(
    name: str, factory: Callable[..., Any], keywords: dict[str, Any], reader: Callable[[], Any]
) -> Any:
    """`reader` gives the class or function whose parameters the keywords are meant for."""
    try:
        return factory(**keywords)
    except TypeError as error:
        unexpected = re.search(r"unexpected keyword argument '([^']*)'", str(error))
        if unexpected and unexpected[1] in keywords:
            raise _not_taken(name, unexpected[1], _parameters_of(reader())) from error
        if keywords and "takes no arguments" in str(error):
            raise _not_taken(name, next(iter(keywords)), []) from error
        missing = re.search(r"missing \d+ required .*?'(\w+)'", str(error))
        if missing and missing[1] in _parameters_of(reader()) and missing[1] not in keywords:
            raise UsageError(
                f"{name} needs the argument {missing[1]!r}. Give it with "
                f"--set task.kwargs.{missing[1]}=VALUE."
            ) from error
        raise


def _not_taken(name: str, key: str, known: Collection[str]) -> UsageError:
    if key == "render_mode":
        return UsageError(
            f"{name} takes no render_mode. Give its constructor that keyword, or set the "
            "attribute render_mode to 'rgb_array'."
        )
    others = [each for each in known if each != key]
    advice = f" Its keywords are: {', '.join(others)}." if others else ""
    if match := nearest(key, others):
        advice = f" Did you mean {match!r}?"
    return UsageError(f"task.kwargs.{key} is not a keyword that {name} takes.{advice}")


def _parameters_of(factory: Any) -> list[str]:
    """With those that a class passes on to its bases."""
    bases = factory.__mro__ if isinstance(factory, type) else [factory]
    names: list[str] = []
    for each in bases:
        with suppress(TypeError, ValueError):
            own = inspect.signature(each).parameters.values()
            names += [p.name for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                break
    return list(dict.fromkeys(names))
