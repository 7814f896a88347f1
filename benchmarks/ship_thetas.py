"""Evolves the shipped thetas that are named, or all in configs/thetas, and replaces their files.

`portable` starts from `portable-start`, and the others from `portable`, so those go first.
"""

import sys
from pathlib import Path

import numpy as np
import tomli_w
from experiments import evolved

import epg
from epg.learners.critic.spec import PARAMETERS, START, unevolved_theta, unpack
from epg.learners.theta import INITIAL_THETA
from epg.runs.config.layers import resolve
from epg.runs.thetas import archive, shipped
from epg.runs.thetas.theta_file import Theta

CONFIGS = Path(__file__).parent / "configs" / "thetas"
# These are their runs' last thetas, since a test of a few tasks would choose noise. They are tested
# with one setting changed.
CHANGES = {
    "portable-start": ("critic", "rounds", 80),
    "portable": ("critic", "rounds", 80),
    "PaperHopper": ("lifetime", "learning_rate", 0.0015),  # the best of four, on 96 other tasks
}


def with_start_values(theta: Theta) -> dict[str, np.ndarray]:
    """What was tuned by hand is set back to its start, from which `portable` evolves it again."""
    fresh = unevolved_theta(np.random.default_rng(0))[: len(PARAMETERS)]
    evolved, initial = theta.theta.copy(), theta.arrays[INITIAL_THETA].copy()
    np.copyto(unpack(evolved).parameters, fresh, where=[name in START for name in PARAMETERS])
    unpack(initial).parameters[:] = fresh
    return {"theta": evolved, INITIAL_THETA: initial}


def ship(name: str, run: Path) -> None:
    theta = epg.load(run / "thetas" / ("last.npz" if name in CHANGES else "best.npz"))
    resolved = resolve([theta.meta["settings"]]).table()
    if name in CHANGES:
        section, key, value = CHANGES[name]
        theta.meta["settings"][section][key] = value
    arrays = {"theta": theta.theta, **theta.arrays}
    if name == "portable-start":
        arrays |= with_start_values(theta)
    if name == "portable":  # its control is the loss before any evolution
        arrays[INITIAL_THETA] = epg.load("portable-start").arrays[INITIAL_THETA]
    with archive.atomic_write(shipped.THETAS / f"{name}.npz") as file:
        archive.write(file, theta.meta, arrays)
    # Every setting is written out, so that the config outlasts a change of the defaults.
    heading = (CONFIGS / f"{name}.toml").read_text().partition("\n\n")[0]
    (shipped.THETAS / f"{name}.toml").write_text(f"{heading}\n\n{tomli_w.dumps(resolved)}")


if __name__ == "__main__":
    names = dict.fromkeys([*CHANGES, *sorted(file.stem for file in CONFIGS.glob("*.toml"))])
    for name in sys.argv[1:] or names:
        preset = "paper-fast" if name.startswith("Paper") else None
        ship(name, evolved(f"ship-{name}", preset=preset, config=CONFIGS / f"{name}.toml"))
