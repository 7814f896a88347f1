"""Brings stored settings up to date: those of a theta, a checkpoint, or a run's config.toml."""

import os

from epg.core.settings import Table

# What epg did before it had these keys, and so what settings that were stored without them mean.
BEFORE: Table = {
    "lifetime": {"unit_free": False},
    "policy": {"unit_free": False},
    "paper": {"scale_rewards": False},
    "guided": {"base": "credit"},
    "evolved": {"width": 64},
    "sac": {"interactions": 0},
}
# These shipped thetas were of `guided`, and those now have "Guided" before their names.
ONCE_GUIDED = "DirHalfCheetah DirHopper GoalAnt RandomHopper RandomReacher RandomWalker"


def is_stored(table: Table) -> bool:
    """Whether epg wrote it. A user's own config has no reason to set this key."""
    return "schedule_epochs" in table.get("run", {})


def migrate(table: Table) -> Table:
    init, loss = table.get("run", {}).get("init"), table.get("lifetime", {}).get("loss")
    if loss == "guided" and init in ONCE_GUIDED.split() and not os.path.exists(init):
        table = table | {"run": table["run"] | {"init": f"Guided{init}"}}
    if not is_stored(table) or "critic" in table:
        return table
    return table | {name: BEFORE[name] | table[name] for name in table.keys() & BEFORE}
