"""The built-in families by name. Importing this loads no simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from epg.tasks.family import Family


class Entry(NamedTuple):
    summary: str
    home: str  # module:attribute, within epg.tasks
    reads: tuple[str, ...] = ("integrator",)  # the keys of `TaskSettings` that have an effect


FAMILIES = {
    "DirHopper": Entry("hop forward or backward", "hopper:DIR_HOPPER"),
    "NormalHopper": Entry("hop forward; one task", "hopper:NORMAL_HOPPER"),
    "RandomHopper": Entry(
        "hop forward under random gravity, masses, thickness and friction",
        "hopper:RANDOM_HOPPER",
        ("integrator", "hold"),
    ),
    "RandomWalker": Entry(
        "walk forward under the same changes", "walker:RANDOM_WALKER", ("integrator", "hold")
    ),
    "DirHalfCheetah": Entry("run forward or backward", "cheetah:DIR_HALF_CHEETAH"),
    "RandomReacher": Entry("reach a target with links of random length", "reacher:RANDOM_REACHER"),
    "GoalAnt": Entry("walk to a hidden goal", "ant:GOAL_ANT", ("integrator", "split")),
    "PointGoal": Entry("move a point to a hidden goal", "point_goal:POINT_GOAL", ("split",)),
}


def load_family(name: str) -> "Family":
    module, attribute = FAMILIES[name].home.split(":")
    return cast("Family", getattr(import_module(f"epg.tasks.{module}"), attribute))
