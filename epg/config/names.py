"""Our names and Gymnasium's ids, typed in any letter case. A module:Name keeps its case."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from epg.algorithms.epg.registry import LOSSES
from epg.config.sections import EVERY_SECTION
from epg.strategies.registry import STRATEGIES
from epg.tasks.registry import FAMILIES, GOAL_SPLITS, GYMNAX, SUITES, is_gymnax

ID = re.compile(r"[\w/-]+")  # of an environment, and not a module:Name
THETA_KEYS = ("run.init", "ppo.loss", "evolved.loss", "lifetime.loss")  # the last is any `--loss`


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
