"""Reads presets, config files and options, and lays them over each other."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from epg.core.errors import UsageError, unknown
from epg.core.settings import Settings, Table
from epg.runs.sections import Choice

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


def _defaults(kind: str, name: str | None) -> Table:
    """Those that differ for this algorithm or loss."""
    file = PRESETS / kind / f"{name}.toml"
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
            table[section] = _overlaid(table.get(section, {}), values)
    return table


def _overlaid(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Tables of keywords are merged key by key too."""
    both = [key for key in upper if all(isinstance(t.get(key), Mapping) for t in (lower, upper))]
    return {**lower, **upper, **{key: _overlaid(lower[key], upper[key]) for key in both}}


def resolve(layers: Iterable[Table], tuned: Table | None = None) -> Settings:
    """Check every key and value. Later wins: the algorithm's defaults, `tuned`, the loss's."""
    chosen = Choice.of(merged(layers := list(layers)))
    if chosen.algo == "ppo":
        layers = list(map(_with_the_loss_for_ppo, layers))
    chosen.refuse_unread(merged(layers))
    defaults = [_defaults("algorithms", chosen.algo), tuned or {}, _defaults("losses", chosen.loss)]
    table = merged([*defaults, *layers, chosen.layer()])
    return Settings(section.read(table.get(section.NAME, {})) for section in chosen.sections())


def _with_the_loss_for_ppo(layer: Table) -> Table:
    """`--loss` is read before the algorithm is known."""
    lifetime = dict(layer.get("lifetime", {}))
    loss = {"loss": lifetime.pop("loss")} if "loss" in lifetime else {}
    return layer | {"lifetime": lifetime, "ppo": layer.get("ppo", {}) | loss}


def _as_table(document: Mapping[str, Any]) -> Table:
    """Take both {"es": {"sigma": 1}} and {"es.sigma": 1}. A bare key lands in the section ""."""
    table: Table = {}
    for name, value in document.items():
        section, *keys = name.split(".")
        if not keys and not isinstance(value, Mapping):
            section, keys = "", [name]
        for key in reversed(keys):
            value = {key: value}
        table[section] = _overlaid(table.get(section, {}), value)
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
