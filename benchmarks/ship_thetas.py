"""Evolves the shipped thetas that are named, or all in configs/thetas, and replaces their files.

The others start from `portable`, so that goes first.
"""

import sys
from pathlib import Path

import tomli_w
from experiments import evolved

import epg
from epg.config.layers import resolve
from epg.thetas import archive, shipped

CONFIGS = Path(__file__).parent / "configs" / "thetas"
# These are their runs' last thetas, since a test of a few tasks would choose noise. They are tested
# with one setting changed.
CHANGES = {
    "portable": ("critic", "rounds", 80),  # so that a lifetime's updates take under 2 CPU seconds
    "PaperHopper": ("lifetime", "learning_rate", 0.0015),  # the best of four, on 96 other tasks
}


def ship(name: str, run: Path) -> None:
    theta = epg.load(run / "thetas" / ("last.npz" if name in CHANGES else "best.npz"))
    resolved = resolve([theta.meta["settings"]]).table()
    if name in CHANGES:
        section, key, value = CHANGES[name]
        theta.meta["settings"][section][key] = value
    with archive.atomic_write(shipped.THETAS / f"{name}.npz") as file:
        archive.write(file, theta.meta, {"theta": theta.theta, **theta.arrays})
    # Every setting is written out, so that the config outlasts a change of the defaults.
    heading = (CONFIGS / f"{name}.toml").read_text().partition("\n\n")[0]
    (shipped.THETAS / f"{name}.toml").write_text(f"{heading}\n\n{tomli_w.dumps(resolved)}")


if __name__ == "__main__":
    names = sorted((file.stem for file in CONFIGS.glob("*.toml")), key=lambda x: x != "portable")
    for name in sys.argv[1:] or names:
        preset = "paper-fast" if name.startswith("Paper") else None
        ship(name, evolved(f"ship-{name}", preset=preset, config=CONFIGS / f"{name}.toml"))
