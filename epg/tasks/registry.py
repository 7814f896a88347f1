"""The built-in families by name. Importing this loads no simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from epg.tasks.family import Family


class Entry(NamedTuple):
    summary: str
    module: str
    attribute: str


FAMILIES = {
    "DirHopper": Entry("hop forward or backward", "epg.tasks.hopper", "DIR_HOPPER"),
    "NormalHopper": Entry("hop forward; one task", "epg.tasks.hopper", "NORMAL_HOPPER"),
    "RandomHopper": Entry(
        "hop forward under random gravity, masses, thickness and friction",
        "epg.tasks.hopper",
        "RANDOM_HOPPER",
    ),
    "PointGoal": Entry("move a point to a hidden goal", "epg.tasks.point_goal", "POINT_GOAL"),
}


def load_family(name: str) -> "Family":
    entry = FAMILIES[name]
    return cast("Family", getattr(import_module(entry.module), entry.attribute))
