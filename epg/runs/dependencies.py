"""What the workers' results depend on beside their settings, and a digest of it on any host."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import distributions, packages_distributions
from pathlib import Path
from typing import NamedTuple

from epg.core import opened_files
from epg.core.custom_code import is_installed
from epg.jit.cache import folder_for_source
from epg.parallel.executor import Executor

OURS = Path(__file__).parents[1]
COMPILERS = ("jax", "jaxlib", "llvmlite")  # a worker that finds its code in the cache skips these
NO_FILES = ("/dev/", "/proc/", "/sys/")
QUOTED = re.compile(r"""(?<=["'])[^"'\s]{1,250}(?=["'])""")
VARIABLE = re.compile(r"[A-Za-z_]\w*")


class Dependencies(NamedTuple):
    files: list[str]  # from a folder that modules are imported from, where they lie in one
    variables: list[str]  # of the environment
    packages: list[str]

    def digest(self) -> bytes:
        """Of each as it is here and now, and of epg's own source."""
        roots = _roots()
        contents = [sorted({_content(root / name) for root in roots} - {""}) for name in self.files]
        values = list(map(os.environ.get, self.variables))
        installed = list(map(_installed, self.packages))
        ours = list(map(_content, sorted(OURS.rglob("*.py"))))
        parts = self, contents, values, installed, ours, sys.version_info[:2]
        return hashlib.sha256(repr(parts).encode()).digest()


class _Seen(NamedTuple):
    read: set[str]
    written: set[str]
    packages: set[str]
    since: float


def dependencies_of(executor: Executor, settings: str) -> Dependencies | None:
    """Of all that the workers have run so far. None if a file was edited meanwhile.

    Python sees neither what C code opens nor which variables are read. So whatever the user's
    modules or `settings` name counts too.
    """
    seen = []
    for batch in [executor.start_at(i, _seen, None) for i in range(sum(executor.workers))]:
        executor.wait_for_any([batch])
        seen += batch.results()
    paths = set(filter(_is_the_users, (Path(name) for each in seen for name in each.read)))
    sources = [path for path in paths if path.suffix == ".py" and path.is_file()]
    texts = [(path.parent, path.read_text("utf-8", "replace")) for path in sources]
    quoted = {(folder, word) for folder, text in texts for word in QUOTED.findall(text)}
    quoted |= {(Path.cwd(), word) for word in QUOTED.findall(settings)}
    paths |= set(filter(_is_the_users, _files_among(quoted)))
    paths -= {*_roots(), *(Path(name) for each in seen for name in each.written)}
    since = min(each.since for each in seen)
    if any(os.path.isfile(path) and path.stat().st_mtime > since for path in paths):
        return None
    variables = {word for _, word in quoted if word.isupper() and VARIABLE.fullmatch(word)}
    variables |= os.environ.keys() & VARIABLE.findall(settings)
    providers = packages_distributions()
    loaded = {name for each in seen for top in each.packages for name in providers.get(top, ())}
    names = sorted(set(map(_relative, paths)))
    return Dependencies(names, sorted(variables), sorted({*loaded, *COMPILERS} - {"epg"}))


def _seen(_: None) -> _Seen:
    modules = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    # A script's definitions travel with the settings.
    files = (each.get("__file__") for name, each in modules.items() if not name.endswith("main__"))
    read = opened_files.read | {os.path.abspath(file) for file in files if isinstance(file, str)}
    packages = {name.partition(".")[0] for name in modules}
    return _Seen(read, set(opened_files.written), packages, opened_files.watch())


def _is_the_users(path: Path) -> bool:
    ours = filter(None, [OURS, folder_for_source()])
    is_ours = "__pycache__" in path.parts or any(map(path.is_relative_to, ours))
    return not (is_ours or is_installed(f"{path}{os.sep}") or str(path).startswith(NO_FILES))


def _files_among(quoted: Iterable[tuple[Path, str]]) -> Iterator[Path]:
    for folder, word in quoted:
        places = (os.path.abspath(os.path.join(each, word)) for each in (folder, ""))
        yield from map(Path, filter(os.path.isfile, places))


def _roots() -> set[Path]:
    places = map(os.path.abspath, ["", *sys.path])
    return {Path(each) for each in places if not is_installed(f"{each}{os.sep}")}


def _relative(path: Path) -> str:
    within = (str(path.relative_to(root)) for root in _roots() if path.is_relative_to(root))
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
