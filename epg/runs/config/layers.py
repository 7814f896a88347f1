"""Reads presets, config files and options, in any letter case, and lays them over each other."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from epg.algorithms.epg.spec import LOSSES
from epg.algorithms.registry import ALGORITHMS
from epg.core.custom_code import is_custom, name_of
from epg.core.errors import UsageError, show, unknown
from epg.core.messages import warn
from epg.core.redaction import HIDDEN
from epg.core.settings import Settings, Table
from epg.runs.config import files
from epg.runs.config.files import FileLayer, cite, cite_files
from epg.runs.config.sections import EVERY_SECTION, Choice, refuse_ppo_keys
from epg.runs.upgrade import upgraded_settings
from epg.strategies.registry import STRATEGIES
from epg.tasks.registry import FAMILIES, GOAL_SPLITS, GYMNAX, SUITES, is_gymnax, suite_of
from epg.tasks.settings import key_of

ID = re.compile(r"[\w/-]+")  # of an environment, and not a module:Name
THETA_KEYS = ("run.init", "ppo.loss", "evolved.loss", "lifetime.loss")  # the last is any `--loss`

PRESETS = Path(__file__).parents[1] / "presets"  # the manual gives users this path
# Their settings for one environment were tuned in its own units.
TUNED_IN_UNITS = ("es", "ars", "cma", "vpg", "ppo", "trpo", "maml", "promp", "multitask")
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
Config = PathLike | Mapping[str, Any]
Assignments = Mapping[str, Any] | Sequence[str] | str  # {"es.sigma": 0.1} or ["es.sigma=0.1"]


def match_case(names: Iterable[str], name: str) -> str:
    return next((each for each in names if each.lower() == name.lower()), name)


def respell(setting: str, value: Any, presets: Path) -> Any:
    """What is none of our names is left for the checks that follow."""
    if isinstance(value, list | tuple) and (setting in _choices() or setting == "adapt.frozen"):
        return [respell(setting, item, presets) for item in value]
    if not isinstance(value, str):
        return value
    if setting == "task.env":
        names = re.split(r"(\s*,\s*)", value.strip())
        return "".join(_environment(presets, name) for name in names)
    if setting in THETA_KEYS:  # a user's own file or folder of that name wins
        thetas = [file.stem for file in (presets / "thetas").glob("*.npz")]
        return value if os.path.exists(value) else match_case([*LOSSES, *thetas], value)
    if setting == "adapt.frozen":
        return value.lower()
    return match_case(_choices().get(setting, ()), value)


@cache
def _choices() -> dict[str, Sequence[str]]:
    found = {f"{each.NAME}.{key}": names for each in EVERY_SECTION for key, names in each.choices()}
    splits = [*GOAL_SPLITS, *(name for entry in FAMILIES.values() for name in entry.splits)]
    return found | {"evolution.strategy": list(STRATEGIES), "task.split": splits}


def _environment(presets: Path, name: str) -> str:
    if name.lower().startswith("ml1/"):
        return f"ML1/{name[4:].lower()}"
    if is_gymnax(name.lower()):
        return GYMNAX + name[len(GYMNAX) :]
    tuned = [file.stem.partition("-")[2] for file in (presets / "tuned").glob("*.toml")]
    if (name := match_case(ours := [*FAMILIES, *SUITES, *tuned], name)) in ours or not ID.fullmatch(
        name
    ):
        return name
    import gymnasium  # slow to import, so only for a name that may be one of its own

    return name if name in gymnasium.registry else match_case(gymnasium.registry, name)


def user_path(path: PathLike) -> Path:
    """Backslashes stand for slashes where only that names a file."""
    given = os.path.expanduser(path)
    slashed = os.path.expanduser(os.fspath(path).replace("\\", "/"))
    return Path(slashed if os.path.exists(slashed) and not os.path.exists(given) else given)


def presets() -> dict[str, str]:
    files = [*sorted(PRESETS.glob("*.toml")), *sorted(PRESETS.glob("Pearl/*.toml"))]
    return {str(file.relative_to(PRESETS).with_suffix("")): description(file) for file in files}


def description(config: Path) -> str:
    """A shipped config's first line says what it is."""
    return config.read_text("utf-8").splitlines()[0].lstrip("# ")


def preset_layer(name: str) -> Table:
    if (name := match_case(presets(), name)) not in presets():
        raise unknown("preset", name, presets())
    return _shipped_layer(PRESETS / f"{name}.toml")


def tuned_layer(algo: str, env: str) -> Table:
    """The shipped settings for this algorithm on this environment, if there are any."""
    if suite := suite_of(env):
        read = {section.NAME for section in ALGORITHMS[algo].sections}
        protocol = _defaults("suites", suite.extra)
        return {name: values for name, values in protocol.items() if name in read}
    files = {file.stem: file for file in (PRESETS / "tuned").glob("*.toml")}
    name = f"{algo}-{env.replace('/', '-')}"
    if name not in files:
        return {}
    in_its_units = {"policy": {"unit_free": False}} if algo in TUNED_IN_UNITS else {}
    return merge([in_its_units, _shipped_layer(files[name])])


def _defaults(kind: str, name: str | None) -> Table:
    """Those that differ for this algorithm, loss or suite."""
    file = PRESETS / kind / f"{name}.toml"
    return _shipped_layer(file) if file.exists() else {}


def _shipped_layer(file: Path) -> Table:
    return tomllib.loads(file.read_text("utf-8"))


def config_layer(config: Config) -> Table:
    if isinstance(config, Mapping):
        return mapping_layer(config)
    if not isinstance(config, str | os.PathLike):
        raise UsageError(f"config must be a path or a dict, not a {type(config).__name__}.")
    return file_layer(config)


def file_layer(path: PathLike) -> Table:
    """A user's config file. Under `cite_files`, a refusal of what it sets gets the line."""
    name = os.fspath(path)
    text = files.read_text(user_path(path), name)
    entries = list(_entries(files.parse(text, name)))
    twice = _repeated(entries)
    for section, key, value, _ in entries:
        if fault := "is given twice. Keep one." if (section, key) == twice else _fault_in(value):
            raise cite(f"{section}.{key} {fault}".lstrip("."), name, text, [(section, key)])
    if not entries:
        warn(f"{name} sets nothing.")
    return FileLayer(upgraded_settings(_as_table(entries)), name, text)


def mapping_layer(config: Mapping[str, Any]) -> Table:
    """A user's config as a dict, or as another mapping, such as Hydra's. None is left unset."""
    entries = [each for each in _entries(_as_plain(config)) if each.value is not None]
    if twice := _repeated(entries):
        raise UsageError(f"{'.'.join(twice).lstrip('.')} is given twice in config. Keep one.")
    return upgraded_settings(_as_table(entries))


def _as_plain(value: Any, name: str = "config") -> Any:
    """Dicts and lists, with names for classes. Reading an item resolves an interpolation."""
    if isinstance(value, str) and HIDDEN in value:
        raise UsageError(f"{name} has {HIDDEN} in place of a secret. Give its value.")
    if isinstance(value, str) or not isinstance(value, Mapping | Sequence):
        return name_of(value)
    items = {}
    for key in value if isinstance(value, Mapping) else range(len(value)):
        try:
            item = value[key]
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UsageError(f"cannot read {name}.{key}: {cause}.") from error
        items[str(key)] = _as_plain(item, f"{name}.{key}")
    return items if isinstance(value, Mapping) else list(items.values())


def _repeated(entries: Iterable["_Entry"]) -> tuple[str, str] | None:
    seen: set[tuple[str, str]] = set()
    for section, key, _, is_whole in entries:
        if is_whole and (section, key) in seen:
            return section, key
        seen.add((section, key))
    return None


def _fault_in(value: Any) -> str | None:
    """What TOML lets pass, but nobody means."""
    if files.UNDECODED in str(value):
        return f"cannot be read. {files.SAVE_AS_UTF_8}"
    if isinstance(value, str) and re.search(r"[\b\t\n\f\r]", value):
        return (
            f"has a control character: {show(value)}. In double quotes a backslash starts an "
            "escape, so write a path with /."
        )
    return None


def options_layer(assignments: Assignments | None, **options: Any) -> Table:
    """`--set`, and over it the named options that were given."""
    if isinstance(assignments, Mapping):
        given = list(assignments.items())
    else:
        texts = [assignments] if isinstance(assignments, str) else assignments or []
        given = list(map(_parse_assignment, texts))
    given += [(OPTION_KEYS[name], value) for name, value in options.items() if value is not None]
    return _as_table(entry for name, value in given for entry in _entries({name: value}))


def merge(layers: Iterable[Table]) -> Table:
    """Later layers win. A length replaces all earlier ones. A wrapper takes its keywords along."""
    table: Table = {}
    for layer in layers:
        if layer.get("run", {}).keys() & LENGTH_KEYS:
            run = table.setdefault("run", {})  # a schedule's key would mark it as stored
            run.update(dict.fromkeys([*LENGTH_KEYS, *(run.keys() & SCHEDULE_KEYS)], 0))
        if "wrappers" in (task := layer.get("task", {})) and "task" in table:
            table["task"] = _without_keywords_of_dropped(table["task"], task["wrappers"])
        for section, values in layer.items():
            table[section] = _overlay(table.get(section, {}), values)
    return table


def _without_keywords_of_dropped(task: dict[str, Any], wrappers: Any) -> dict[str, Any]:
    with suppress(AttributeError, KeyError, TypeError):  # none, or what the checks will refuse
        dropped = set(map(key_of, task["wrappers"])) - set(map(key_of, wrappers))
        kept = {name: each for name, each in task["wrapper_kwargs"].items() if name not in dropped}
        return task | {"wrapper_kwargs": kept}
    return task


def without(layer: Table, other: Table) -> Table:
    return {
        section: {key: value for key, value in values.items() if key not in other.get(section, {})}
        for section, values in layer.items()
    }


def _overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Tables of keywords are merged key by key too, but an empty one replaces the other."""
    both = [key for key in upper if all(isinstance(t.get(key), Mapping) for t in (lower, upper))]
    return {**lower, **upper, **{k: _overlay(lower[k], upper[k]) for k in both if upper[k]}}


def resolve(layers: Iterable[Table], tuned: Table | None = None) -> Settings:
    """Check every key and value. Later wins: the algorithm's defaults, `tuned`, the loss's."""
    with cite_files(layers := list(layers)):
        return _resolve(list(map(upgraded_settings, layers)), tuned)


def _resolve(layers: list[Table], tuned: Table | None) -> Settings:
    algo = Choice.of(merge(layers)).algo
    chosen = Choice.of(merge(layers := [with_the_loss_for(algo, layer) for layer in layers]))
    chosen.refuse_unread(merge(layers))
    tuned = chosen.fitting_part(tuned or {})
    defaults = [_defaults("algorithms", chosen.algo), tuned, _defaults("losses", chosen.loss)]
    table = merge([*defaults, *layers, chosen.layer()])
    settings = Settings(section.read(table.get(section.NAME, {})) for section in chosen.sections())
    refuse_ppo_keys(settings)
    return settings


def with_the_loss_for(algo: str, layer: Table) -> Table:
    """`--loss` is read before the algorithm is known. `evolved` keeps a class in [lifetime] too."""
    lifetime, own = dict(layer.get("lifetime", {})), layer.get(algo, {})
    if algo == "evolved" and names_a_class(loss := lifetime.get("loss", own.get("loss"))):
        return layer | {algo: {"loss": loss} | own, "lifetime": {"loss": loss} | lifetime}
    if not (ALGORITHMS[algo].takes_a_loss and "loss" in lifetime):
        return layer
    return layer | {algo: own | {"loss": lifetime.pop("loss")}, "lifetime": lifetime}


def names_a_class(loss: Any) -> bool:
    """As module:Name. A file or folder of that name wins."""
    return isinstance(loss, str) and is_custom(loss) and not user_path(loss).exists()


class _Entry(NamedTuple):
    section: str  # "" for a key outside any
    key: str
    value: Any
    is_whole: bool  # False for one keyword of a table, as in task.kwargs.size


def _entries(document: Mapping[str, Any]) -> Iterator[_Entry]:
    """Take both {"es": {"sigma": 1}} and {"es.sigma": 1}. Only keywords keep their case."""
    for name, value in document.items():
        section, *keys = name.split(".")
        if not keys and not isinstance(value, Mapping):
            section, keys = "", [name]
        for key in reversed(keys):
            value = {key: value}
        for key, item in value.items():
            yield _Entry(section.lower(), str(key).lower(), item, is_whole=len(keys) < 2)


def _as_table(entries: Iterable[_Entry]) -> Table:
    table: Table = {}
    for section, key, value, _ in entries:
        values = table.setdefault(section, {})
        respelled = respell(f"{section}.{key}", value, PRESETS)
        values |= _overlay({key: values.get(key)}, {key: respelled})
    return table


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes section.key=value, as in es.sigma=0.1, not {show(text)}.")
    return name, files.parse_value(value)
