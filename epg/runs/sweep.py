"""Which runs `--seeds` and `--sweep` stand for, and the folder of each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from math import prod
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from epg.core.custom_code import name_of
from epg.core.errors import UsageError, show
from epg.core.settings import Bounds, Table, as_text, check_value, flat_settings
from epg.runs.config.files import parse_values
from epg.runs.config.layers import OPTION_KEYS, merge, options_layer
from epg.runs.config.secrets import has_secrets
from epg.runs.thetas.archive import atomic_write, naming_write_errors

MOST_RUNS = 1000  # SLURM's usual limit for an array
LONGEST_NAME = 120
PLANNED = ".planned"  # in the folder of a plan: the folders of its runs, one a line
Seeds = str | Iterable[int]
# As in {"es.sigma": [1, 2]} or ["es.sigma=1,2"].
Sweep = Mapping[str, Sequence[Any]] | Sequence[str] | str


class Variant(NamedTuple):
    """Settings that are laid over the command's own, and their folder within its --out."""

    folder: PurePath
    options: Table


class Plan(NamedTuple):
    """Either list is empty if its option was not given."""

    cells: list[Variant]
    seeds: list[int]

    @classmethod
    def read(cls, seeds: Seeds | None, sweep: Sweep | None, options: Table) -> "Plan":
        """`options` are the command's others."""
        plan = cls(_cells(sweep, options), _seeds(seeds))
        if plan.seeds and "seed" in options.get("run", {}):
            raise UsageError("give --seed for one run or --seeds for several, not both.")
        _refuse_too_many(max(len(plan.cells), 1) * max(len(plan.seeds), 1))
        return plan

    @property
    def runs(self) -> list[Variant]:
        """Cell by cell. There are none for a single run."""
        plain = [Variant(PurePath(), {})]
        seeds = [Variant(PurePath(f"seed-{n}"), {"run": {"seed": n}}) for n in self.seeds]
        pairs = product(self.cells or plain, seeds or plain) if self.cells or seeds else ()
        return [Variant(a.folder / b.folder, merge([a.options, b.options])) for a, b in pairs]

    def write(self, out: Path) -> None:
        """So that a run which never begins is missed. Those of earlier commands stay planned."""
        names = dict.fromkeys([*planned_in(out), *(each.folder for each in self.runs)])
        with naming_write_errors(out):
            out.mkdir(parents=True, exist_ok=True)
        with atomic_write(out / PLANNED) as file:
            file.write("".join(f"{name}\n" for name in names).encode())


def planned_in(out: Path) -> list[PurePath]:
    text = (out / PLANNED).read_text("utf-8-sig", "replace") if (out / PLANNED).is_file() else ""
    return [PurePath(line.strip()) for line in text.splitlines() if line.strip()]


def _seeds(given: Seeds | None) -> list[int]:
    if given is None:
        return []
    if isinstance(given, str):
        spans = [
            re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part) for part in given.split(",")
        ]
        ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
        # A lone number could be a seed or a count.
        if len(ranges) == len(spans) and all(ranges) and not given.strip().isdigit():
            _refuse_too_many(sum(map(len, ranges)))
            return list(dict.fromkeys(seed for span in ranges for seed in span))
    elif isinstance(given, Iterable) and (seeds := list(islice(given, MOST_RUNS + 1))):
        return list(dict.fromkeys(check_value("seeds", x, int, Bounds(least=0)) for x in seeds))
    raise UsageError(f"seeds must be a range or a list, such as 0-4 or 1,5,9, not {show(given)}.")


def _cells(sweep: Sweep | None, options: Table) -> list[Variant]:
    if isinstance(sweep, Mapping):
        axes = list(sweep.items())
    else:
        axes = list(map(_parse_axis, [sweep] if isinstance(sweep, str) else sweep or []))
    taken, choices = set(flat_settings(options)), []
    for name, values in axes:
        key = OPTION_KEYS.get(name.replace("-", "_").lower(), name)
        if (
            isinstance(values, str)
            or not isinstance(values, Iterable)
            or not (values := list(values))
        ):
            raise UsageError(f"the sweep of {name} needs a list of values, not {show(values)}.")
        layers = [options_layer({key: name_of(value)}) for value in values]
        if (keys := set(flat_settings(layers[0]))) & taken:
            raise UsageError(f"{name} is swept, and also given by another option. Keep one.")
        if "run.seed" in keys:
            raise UsageError("seeds are not swept. Give them with --seeds.")
        if any(layer in layers[:i] for i, layer in enumerate(layers)):
            raise UsageError(f"the sweep of {name} has a value twice.")
        taken |= keys
        choices.append(list(zip(_names(name, values, layers), layers, strict=True)))
    _refuse_too_many(prod(map(len, choices)))
    cells = [tuple(zip(*cell, strict=True)) for cell in product(*choices)] if choices else []
    return [Variant(PurePath(",".join(names)), merge(layers)) for names, layers in cells]


def _names(key: str, values: Sequence[Any], layers: Sequence[Table]) -> list[str]:
    """KEY=VALUE, as far as any file system takes it. Otherwise the values are numbered."""
    texts = [f"{key}={as_text(name_of(value))}".replace(" ", "") for value in values]
    names = [re.sub(r"[^\w.=+-]+", "_", text).strip("_.") for text in texts]
    are_fit = len({name.lower() for name in names}) == len(names)
    if are_fit and max(map(len, names)) <= LONGEST_NAME and not any(map(has_secrets, layers)):
        return names
    prefix = names[0].partition("=")[0][:LONGEST_NAME]
    return [f"{prefix}=value-{number}" for number in range(1, len(names) + 1)]


def _parse_axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if not (parsed := parse_values(values)):
        raise UsageError(f"--sweep takes KEY=A,B,C, as in es.sigma=0.05,0.1, not {show(text)}.")
    return name.strip(), parsed


def _refuse_too_many(count: int) -> None:
    if count > MOST_RUNS:
        raise UsageError(f"one command takes at most {MOST_RUNS:,} runs, not {count:,}.")
