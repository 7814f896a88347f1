"""Brings stored settings up to date: those of a theta, a checkpoint, or a run's config.toml."""

from epg.core.settings import Table

# What epg did before it had these keys, and so what settings that were stored without them mean.
BEFORE: Table = {
    "lifetime": {"unit_free": False},
    "policy": {"unit_free": False},
    "paper": {"scale_rewards": False},
    "guided": {"base": "credit"},
}


def is_stored(table: Table) -> bool:
    """Whether epg wrote it. A user's own config has no reason to set this key."""
    return "schedule_epochs" in table.get("run", {})


def migrate(table: Table) -> Table:
    if not is_stored(table) or "critic" in table:
        return table
    return table | {name: BEFORE[name] | table[name] for name in table.keys() & BEFORE}
