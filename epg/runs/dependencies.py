"""What the workers' results depend on beside their settings, and a digest of it on any host."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import distributions, packages_distributions
from pathlib import Path
from typing import NamedTuple

from epg.core import opened_files
from epg.core.custom_code import is_installed
from epg.core.redaction import redact
from epg.core.secrets import hide_credentials
from epg.jit.cache import folder_for_source
from epg.parallel.executor import Executor
from epg.tasks.settings import TaskSettings

OURS = Path(__file__).parents[1]
COMPILERS = ("jax", "jaxlib", "llvmlite")  # a worker that finds its code in the cache skips these
NO_FILES = ("/dev/", "/proc/", "/sys/")
QUOTED = re.compile(r"""(?<=["'])[^"'\n]{1,250}(?=["'])""")
VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


class Dependencies(NamedTuple):
    """A path starts from a folder that modules are imported from, where it lies in one."""

    read: list[str]
    written: list[str]  # such as the environment's log, which is no input
    packages: list[str]

    def digest(self, task: TaskSettings) -> bytes:
        """Of each as it is here and now, and of epg's own source.

        Python sees neither what C code opens nor which variables are read. So a file or a variable
        also counts if the user's modules or the task's keywords have its name in quotes.
        """
        keywords = json.dumps(
            [task.kwargs.values(), task.wrapper_kwargs.values()], ensure_ascii=False
        )
        files = {name: _places_of(name) for name in self.read}
        sources = [path for name in self.read if name.endswith(".py") for path in files[name]]
        texts = [
            (Path(), keywords),
            *((x.parent, x.read_text("utf-8", "replace")) for x in sources),
        ]
        quoted = [(folder, word) for folder, text in texts for word in QUOTED.findall(text)]
        files |= {name: _places_of(name) for name in _files_among(quoted)}
        variables = sorted({word for _, word in quoted if VARIABLE.fullmatch(word)})
        parts = (
            [
                (name, sorted(set(map(_content, files[name]))))
                for name in sorted(files.keys() - self.written)
            ],
            hide_credentials({name: os.environ.get(name, "") for name in variables}),
            list(map(_installed, self.packages)),
            list(map(_content, sorted(OURS.rglob("*.py")))),
            sys.version_info[:2],
        )
        return hashlib.sha256(repr(parts).encode()).digest()


class _Seen(NamedTuple):
    read: set[str]
    written: set[str]
    packages: set[str]
    since: float


def dependencies_of(executor: Executor) -> Dependencies | None:
    """Of all that the workers have run so far. None if a file was edited meanwhile."""
    seen = []
    for batch in [executor.start_at(i, _seen, None) for i in range(sum(executor.workers))]:
        executor.wait_for_any([batch])
        seen += batch.results()
    providers = packages_distributions()
    loaded = {name for each in seen for top in each.packages for name in providers.get(top, ())}
    found = _files_in(seen)._replace(packages=sorted({*loaded, *COMPILERS} - {"epg"}))
    files = (path for name in found.read for path in _places_of(name) if path.is_file())
    since = min(each.since for each in seen)
    return None if any(file.stat().st_mtime > since for file in files) else found


def files_used_here() -> Dependencies:
    """By this process so far."""
    return _files_in([_seen(None)])


def _files_in(seen: Sequence[_Seen]) -> Dependencies:
    written = {Path(name) for each in seen for name in each.written}
    read = {Path(name) for each in seen for name in each.read} - written - _roots()
    return Dependencies(_names_of(read), _names_of(written), packages=[])


def _seen(_: None) -> _Seen:
    modules = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    # A script's definitions travel with the settings.
    files = (each.get("__file__") for name, each in modules.items() if not name.endswith("main__"))
    read = {os.path.abspath(file) for file in files if isinstance(file, str)}
    # What Python or a library looks at while it loads, such as /usr/lib, differs between hosts.
    for path, importing in opened_files.read.copy():
        if not (is_installed(importing) or importing.startswith("<frozen importlib")):
            read.add(path)
    packages = {name.partition(".")[0] for name in modules}
    return _Seen(read, set(opened_files.written), packages, opened_files.watch())


def _is_the_users(path: Path) -> bool:
    ours = [OURS, cache.parent] if (cache := folder_for_source()) else [OURS]
    is_ours = "__pycache__" in path.parts or any(map(path.is_relative_to, ours))
    return not (is_ours or is_installed(f"{path}{os.sep}") or str(path).startswith(NO_FILES))


def _names_of(paths: Iterable[Path]) -> list[str]:
    """One that is a secret is left to be found among the keywords."""
    kept = (path for path in paths if _is_the_users(path) and redact(str(path)) == str(path))
    roots = _roots()
    return sorted({_relative(path, roots) for path in kept})


def _files_among(quoted: Iterable[tuple[Path, str]]) -> Iterator[str]:
    for folder, word in quoted:
        for path in (Path(os.path.abspath(place)) for place in (folder / word, word)):
            if os.path.isfile(path) and _is_the_users(path):
                yield _relative(path, _roots())


def _places_of(name: str) -> list[Path]:
    return [path for path in {root / name for root in _roots()} if os.path.exists(path)]


def _roots() -> set[Path]:
    places = map(os.path.abspath, ["", *sys.path])
    return {Path(each) for each in places if not is_installed(f"{each}{os.sep}")}


def _relative(path: Path, roots: set[Path]) -> str:
    within = (str(path.relative_to(root)) for root in roots if path.is_relative_to(root))
    return min(within, key=len, default=str(path))


def _content(path: Path) -> str:
    """A folder's is its names. Empty where there is nothing to read."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            return str(sorted(each.name for each in path.glob("[!.]*") if each.name[:2] != "__"))
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _installed(package: str) -> list[str]:
    """Its version, and its files' checksums, since a user's own is rebuilt under one version."""
    for found in distributions(name=package):
        lines = (found.read_text("RECORD") or "").splitlines()
        kept = (x for x in lines if "sha256=" in x and not re.search(r"^\.\.|-info/|\.pyc,", x))
        return [found.version, *sorted(kept)]
    return []
