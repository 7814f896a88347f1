"""Our own names, typed in any letter case. A user's names keep theirs."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from epg.losses.registry import LOSSES
from epg.runs.sections import EVERY_SECTION
from epg.strategies.registry import STRATEGIES
from epg.tasks.registry import FAMILIES

THETA_KEYS = ("run.init", "ppo.loss", "lifetime.loss")  # the last is `--loss` for ppo too


def spelt_as_in(names: Iterable[str], name: str) -> str:
    return next((each for each in names if each.lower() == name.lower()), name)


def respelt(setting: str, value: Any, presets: Path) -> Any:
    """What is none of our names is left for the checks that follow."""
    if isinstance(value, list | tuple) and (setting in _choices() or setting == "adapt.frozen"):
        return [respelt(setting, item, presets) for item in value]
    if not isinstance(value, str):
        return value
    if setting == "task.env":
        names = re.split(r"(\s*,\s*)", value.strip())
        return "".join(spelt_as_in(_environments(presets), name) for name in names)
    if setting in THETA_KEYS:  # a user's own file or folder of that name wins
        thetas = [file.stem for file in (presets / "thetas").glob("*.npz")]
        return value if os.path.exists(value) else spelt_as_in([*LOSSES, *thetas], value)
    if setting == "adapt.frozen":
        return value.lower()
    return spelt_as_in(_choices().get(setting, ()), value)


@cache
def _choices() -> dict[str, Sequence[str]]:
    found = {f"{each.NAME}.{key}": names for each in EVERY_SECTION for key, names in each.choices()}
    return found | {"evolution.strategy": list(STRATEGIES)}


@cache
def _environments(presets: Path) -> list[str]:
    tuned = [file.stem.partition("-")[2] for file in (presets / "tuned").glob("*.toml")]
    return [*FAMILIES, *tuned, *_gymnasium_ids()]


def _gymnasium_ids() -> list[str]:
    """Read off its source, since rank 0 does not import it. A worker corrects any that we miss."""
    if (spec := find_spec("gymnasium")) and spec.origin:
        with suppress(OSError):
            source = Path(spec.origin).with_name("envs").joinpath("__init__.py").read_text("utf-8")
            return re.findall(r'\bid="([\w/-]+)"', source)
    return []
