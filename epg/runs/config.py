"""Reads presets, config files and options, and lays them over each other."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from epg.algorithms.epg import sections_of
from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import UsageError, nearest, unknown
from epg.core.settings import Section, Settings, Table
from epg.learning.plan import LifetimeSettings
from epg.losses.registry import LOSSES
from epg.parallel.settings import ParallelSettings
from epg.runs.settings import RunSettings
from epg.tasks.settings import TaskSettings

PRESETS = Path(__file__).parent / "presets"
LENGTH_KEYS = ("epochs", "total_steps")
SCHEDULE_KEYS = ("schedule_epochs", "schedule_steps")

# The options that stand for a setting.
OPTION_KEYS = {
    "algo": "run.algo",
    "seed": "run.seed",
    "epochs": "run.epochs",
    "total_steps": "run.total_steps",
    "init": "run.init",
    "env": "task.env",
    "integrator": "task.integrator",
    "split": "task.split",
    "population": "evolution.population",
    "loss": "lifetime.loss",
    "updates": "lifetime.updates",
    "steps": "lifetime.steps",
}

PathLike = str | os.PathLike[str]
Assignments = Mapping[str, Any] | Sequence[str] | str  # {"es.sigma": 0.1} or ["es.sigma=0.1"]


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))


def presets() -> dict[str, str]:
    return {file.stem: description(file) for file in sorted(PRESETS.glob("*.toml"))}


def description(config: Path) -> str:
    """A shipped config's first line says what it is."""
    return config.read_text("utf-8").splitlines()[0].lstrip("# ")


def preset_layer(name: str) -> Table:
    if name not in presets():
        raise unknown("preset", name, presets())
    return file_layer(PRESETS / f"{name}.toml")


def tuned_layer(algo: str, env: str) -> Table:
    """The shipped settings for this algorithm on this environment, if there are any."""
    files = {file.stem: file for file in (PRESETS / "tuned").glob("*.toml")}
    return file_layer(files[f"{algo}-{env}"]) if f"{algo}-{env}" in files else {}


def loss_layer(loss: str) -> Table:
    """The defaults that differ for this loss."""
    file = PRESETS / "losses" / f"{loss}.toml"
    return file_layer(file) if file.exists() else {}


def file_layer(path: PathLike) -> Table:
    try:
        document = tomllib.loads(user_path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    return _as_table(document)


def options_layer(assignments: Assignments | None, **options: Any) -> Table:
    """`--set`, and over it the named options that were given."""
    if not isinstance(assignments, Mapping):
        texts = [assignments] if isinstance(assignments, str) else assignments or []
        assignments = dict(map(_parse_assignment, texts))
    named = {OPTION_KEYS[name]: value for name, value in options.items() if value is not None}
    return _as_table({**assignments, **named})


def merged(layers: Iterable[Table]) -> Table:
    """Later layers win. One that gives a run's length replaces all earlier lengths."""
    table: Table = {}
    for layer in layers:
        if layer.get("run", {}).keys() & LENGTH_KEYS:
            table.setdefault("run", {}).update(dict.fromkeys(LENGTH_KEYS + SCHEDULE_KEYS, 0))
        for section, values in layer.items():
            table.setdefault(section, {}).update(values)
    return table


def resolve(layers: Iterable[Table], tuned: Table | None = None) -> Settings:
    """Check every key and value. The loss's defaults lie over `tuned`, and the layers over both."""
    table = merged(layers := list(layers))
    algo, loss = RunSettings.read(table.get("run", {})).algo, _loss_of(table)
    shared: list[type[Section]] = [RunSettings, TaskSettings, ParallelSettings]
    shared += ALGORITHMS[algo].sections
    _refuse_unknown_keys(table, shared + [each for name in LOSSES for each in sections_of(name)])
    _refuse_other_losses(table, loss)
    table = merged([tuned or {}, loss_layer(loss), *layers, {"lifetime": {"loss": loss}}])
    sections = [*shared, *sections_of(loss)]
    return Settings(section.read(table.get(section.NAME, {})) for section in sections)


def without_other_losses(layer: Table, loss: str) -> Table:
    others = {each.NAME for other in LOSSES.keys() - {loss} for each in sections_of(other)}
    return {section: values for section, values in layer.items() if section not in others}


def _loss_of(table: Table) -> str:
    """Where none is named, it is the one that the other settings call for."""
    if "loss" in table.get("lifetime", {}):
        return LifetimeSettings.read(table["lifetime"]).loss
    for loss in LOSSES:
        if any(table.get(section.NAME) for section in sections_of(loss)):
            return loss
    several_families = "," in str(table.get("task", {}).get("env"))
    return "credit" if several_families else LifetimeSettings.loss


def _refuse_other_losses(table: Table, loss: str) -> None:
    for other in sorted(LOSSES.keys() - {loss}):
        for section in sections_of(other):
            for key in table.get(section.NAME, {}):
                raise UsageError(
                    f"{section.NAME}.{key} is a setting of the {other} loss, and has no effect on "
                    f"{loss}. Leave it out, with any preset that sets it, or use --loss {other}."
                )


def _refuse_unknown_keys(table: Table, sections: Sequence[type[Section]]) -> None:
    keys_by_section = {section.NAME: section.keys() for section in sections}
    for section, values in table.items():
        for key in values:
            if key not in keys_by_section.get(section, ()):
                raise _unknown_key(section, key, keys_by_section)


def _unknown_key(section: str, key: str, keys_by_section: Mapping[str, list[str]]) -> UsageError:
    """The section or the key may be misspelt, or the key may belong to another section."""
    name = f"{section}.{key}" if section else key
    meant = nearest(section, keys_by_section) or ""
    homes = [home for home, keys in keys_by_section.items() if key in keys]
    every_key = [known for keys in keys_by_section.values() for known in keys]
    if homes and meant not in homes:
        advice = "Did you mean " + " or ".join(f"'{home}.{key}'" for home in homes) + "?"
    elif match := nearest(key, keys_by_section.get(meant, ())):
        advice = f"Did you mean '{meant}.{match}'?"
    elif match := nearest(key, every_key):
        home = next(home for home, keys in keys_by_section.items() if match in keys)
        advice = f"Did you mean '{home}.{match}'?"
    elif meant:
        advice = f"The keys of [{meant}] are: {', '.join(keys_by_section[meant])}."
    else:
        advice = f"The sections are: {', '.join(keys_by_section)}."
    return UsageError(f"unknown setting {name!r}. {advice}")


def _as_table(document: Mapping[str, Any]) -> Table:
    """Take both {"es": {"sigma": 1}} and {"es.sigma": 1}. A bare key lands in the section ""."""
    table: Table = {}
    for name, value in document.items():
        if isinstance(value, Mapping):
            table.setdefault(name, {}).update(value)
        else:
            section, _, key = name.rpartition(".")
            table.setdefault(section, {})[key] = value
    return table


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes section.key=value, as in es.sigma=0.1, not {text!r}.")
    return name, _parse_value(value)


def _parse_value(text: str) -> Any:
    """TOML, but forgiving: text needs no quotes, which a shell would take away anyway."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        return float(text)  # such as .5
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
    return {"true": True, "false": False}.get(text.lower(), text)
