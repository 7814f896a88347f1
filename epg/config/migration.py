"""Brings stored settings up to date: those of a theta, a checkpoint, or a run's config.toml."""

from epg.core.settings import Table

UNSCALED: Table = {
    "lifetime": {"unit_free": False},
    "policy": {"unit_free": False},
    "paper": {"scale_rewards": False},
}


def is_stored(table: Table) -> bool:
    """Whether epg wrote it. A user's own config has no reason to set this key."""
    return "schedule_epochs" in table.get("run", {})


def migrate(table: Table) -> Table:
    """Settings stored without the keys of `UNSCALED` keep the normalisers they were made with."""
    if not is_stored(table) or "critic" in table:
        return table
    return table | {name: UNSCALED[name] | table[name] for name in table.keys() & UNSCALED}
