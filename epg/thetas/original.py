"""What the original program's theta.npy does not record about itself."""

import json
from pathlib import Path
from typing import Any

from epg.config.layers import resolve
from epg.config.toml_text import MOST_BYTES
from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.tasks.registry import FAMILIES


def meta_for(path: Path) -> dict[str, Any]:
    """Describe a theta.npy like one of ours, from the metadata.json of its run if it is in one."""
    metadata = path.absolute().parent.parent / "metadata.json"
    in_a_run = path.absolute().parent.name == "thetas" and metadata.is_file()
    try:
        if in_a_run and metadata.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES >> 20} MiB")
        settings = assumed_settings(json.loads(metadata.read_bytes())["kwargs"] if in_a_run else {})
        resolve([settings])
    except (AttributeError, KeyError, OSError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(
            f"cannot use {metadata} ({error}). Mend it, or move {path.name} out of that run."
        ) from error
    env = settings["task"].get("env")
    return {"algorithm": "epg", "env": env, "shapes": None, "settings": settings}


def assumed_settings(options: dict[str, Any]) -> Table:
    """Our settings for the original's launch options, with its defaults for those missing."""
    env = options.get("env_id", "").removesuffix("-v0")
    return {
        "task": {"env": env} if env in FAMILIES else {},
        "lifetime": {
            "loss": "paper",
            "steps": options.get("inner_opt_freq", 64),
            "learning_rate": 0.001,
            "unit_free": False,
        },
        "paper": {
            "buffer": options.get("inner_buffer_size", 512),
            "memory": bool(options.get("mem", False)),
            # Its thetas were evolved with windows from the oldest row, and a bonus that was 0.
            "windows": "oldest",
            "bonus": False,
            "scale_rewards": False,
        },
        "ppo_share": {"end": 0.5 if options.get("fix_ppo") else 0.0},
    }
