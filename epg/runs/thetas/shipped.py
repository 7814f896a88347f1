"""What comes ready-made: thetas, and baselines' tunings for the built-in families."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.rl.settings import PpoSettings
from epg.runs.config.layers import PRESETS, match_case
from epg.tasks.settings import TaskSettings

THETAS = PRESETS / "thetas"
TUNINGS = PRESETS / "baselines"
# A shipped tuning is for the whole family, however it is simulated and whatever is tracked.
SHARE_A_TUNING = ("split", "integrator", "compiled", "metrics", "reuse", "repeatable")


def thetas() -> dict[str, Path]:
    """By name. The config that made each lies beside it."""
    return {file.stem: file for file in sorted(THETAS.glob("*.npz"))}


def theta_named(path: Path) -> Path | None:
    """A user's own file or folder of that name wins."""
    return None if path.exists() else thetas().get(match_case(thetas(), str(path)))


def label(path: Path) -> str:
    return f"the shipped theta {path.stem}" if path.parent == THETAS else str(path)


def tunings(env: str, baseline: str = "ppo") -> dict[int, Any]:
    """The baseline's on this family, by the lifetime's updates."""
    entries = tomllib.loads((TUNINGS / f"{baseline}.toml").read_text("utf-8")).get(env, [])
    return {entry.pop("updates"): BASELINES[baseline].tuning(**entry) for entry in entries}


def tuning_for(spec: LifetimeSpec, baseline: str = "ppo") -> Any:
    """None unless the baseline was tuned for just this family and lifetime."""
    untuned, task = BASELINES[baseline].tuning(), spec.task
    usual = TaskSettings(task.env)
    is_standard = replace(task, **{key: getattr(usual, key) for key in SHARE_A_TUNING}) == usual
    for updates, tuning in tunings(task.env, baseline).items():
        tuned_in = replace(spec, lifetime=LifetimeSettings(updates=updates), ppo=PpoSettings())
        if is_standard and untuned.applied_to(spec) == untuned.applied_to(tuned_in):
            return tuning
    return None
