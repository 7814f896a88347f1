"""The built-in families, the suites and the compiled Gymnasium envs. This loads no simulator."""

from typing import NamedTuple


class Entry(NamedTuple):
    summary: str
    home: str  # module:attribute in epg.tasks.families, of a family or a function that makes it
    reads: tuple[str, ...] = ("integrator",)  # keys of `TaskSettings`; () without MuJoCo
    splits: tuple[str, ...] = ()  # if it lists the tasks of each
    holds_out: bool = True  # False if every split has the same tasks


_LISTS = ("train", "validation", "test")
_AND_RANGES = (*_LISTS, "inside", "outside")
_BODY = ("integrator", "split")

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
    "VelHalfCheetah": Entry("run at a hidden speed", "cheetah:VEL_HALF_CHEETAH"),
    "RandomReacher": Entry("reach a target with links of random length", "reacher:RANDOM_REACHER"),
    "GoalAnt": Entry("walk to a hidden goal", "ant:GOAL_ANT", ("integrator", "split")),
    "PointGoal": Entry("move a point to a hidden goal", "point_goal:POINT_GOAL", ("split",)),
    "Navigation2D": Entry(
        "MAML's task: stop a point on a hidden goal", "navigation:NAVIGATION_2D", ("split",)
    ),
    "GridGoal": Entry(
        "step to a hidden cell, with discrete actions", "grid_goal:GRID_GOAL", ("split",)
    ),
    "Maze": Entry("lead a point out of a trap to a goal; one task", "maze:MAZE", ()),
    "RandomPendulum": Entry(
        "swing up a pendulum of random mass and length", "pendulum:RANDOM_PENDULUM", ()
    ),
    "RandomCar": Entry("rock a car out of a valley, with discrete actions", "car:RANDOM_CAR", ()),
    "RandomCartPole": Entry("swing up a random pole on a cart", "cart_pole:RANDOM_CART_POLE", ()),
    "RandomPlant": Entry("steer a random linear system to a target", "plant:RANDOM_PLANT", ()),
    "RandomDrone": Entry("fly forward, upright, on random thrusters", "drone:RANDOM_DRONE", ()),
    "RandomLake": Entry(
        "find a hidden cell among hidden holes, with discrete actions", "lake:RANDOM_LAKE", ()
    ),
    "RandomFishery": Entry("harvest a stock without ruining it", "fishery:RANDOM_FISHERY", ()),
    "Pearl/CheetahDir": Entry(
        "PEARL's cheetah: run forward or backward", "pearl.robots:cheetah_dir", _BODY, _LISTS, False
    ),
    "Pearl/CheetahVel": Entry(
        "PEARL's cheetah: run at a hidden speed", "pearl.robots:cheetah_vel", _BODY, _AND_RANGES
    ),
    "Pearl/AntDir": Entry(
        "PEARL's ant: walk forward or backward", "pearl.robots:ant_dir", _BODY, _LISTS, False
    ),
    "Pearl/AntHeading": Entry(
        "PEARL's ant: walk along a hidden heading", "pearl.robots:ant_heading", _BODY, _AND_RANGES
    ),
    "Pearl/AntGoal": Entry(
        "PEARL's ant: walk to a hidden goal", "pearl.robots:ant_goal", _BODY, _LISTS
    ),
    "Pearl/HumanoidDir": Entry(
        "PEARL's humanoid: walk along a hidden heading", "pearl.robots:humanoid_dir", _BODY, _LISTS
    ),
    "Pearl/WalkerParams": Entry(
        "PEARL's walker: walk with a random body", "pearl.robots:walker_params", _BODY, _LISTS
    ),
    "Pearl/SparsePoint": Entry(
        "PEARL's point: search a semicircle for a goal",
        "pearl.point:SPARSE_POINT",
        ("split",),
        _LISTS,
    ),
}

GOAL_SPLITS = ("all", "right", "left")
RANGES = ("mass", "friction", "damping", "gravity")  # the keys for any other MuJoCo environment
_COMPILED_GYM_READS = ("kwargs", "integrator", "compiled", "metrics", "reuse", *RANGES)
COMPILED_GYM_ENVS = {
    "Hopper-v5": "HOPPER",
    "Walker2d-v5": "WALKER",
    "HalfCheetah-v5": "CHEETAH",
    "Swimmer-v5": "SWIMMER",
    "Ant-v5": "ANT",
    "InvertedPendulum-v5": "PENDULUM",
}


class Protocol(NamedTuple):
    """How a suite's authors test a method."""

    training_kinds: int  # of task, which take turns. A test has equally many of each.
    test_kinds: int
    episodes: int  # to adapt
    scored: int  # episodes, after those
    length: int  # of each


class Suite(NamedTuple):
    """A family that is built on another package."""

    summary: str
    extra: str  # of epg's, which installs that package. Its module in suites/ has this name too.
    reads: tuple[str, ...]
    protocol: Protocol | None = None


def _meta_world(summary: str, training_kinds: int, test_kinds: int) -> Suite:
    """With the defaults of `metaworld.evaluation.metalearning_evaluation`."""
    protocol = Protocol(training_kinds, test_kinds, episodes=10, scored=3, length=500)
    return Suite(summary, "metaworld", ("split", "metrics"), protocol)


ML1 = "ML1/<task>"
SUITES = {
    ML1: _meta_world("one Meta-World task, with hidden goals", 1, 1),
    "ML10": _meta_world("Meta-World's 10 training and 5 test tasks", 10, 5),
    "ML45": _meta_world("Meta-World's 45 training and 5 test tasks", 45, 5),
    "FetchReach": Suite("move Fetch's gripper to a hidden goal", "robotics", ("metrics", "reuse")),
}


GYMNAX = "gymnax/"


def is_gymnax(name: str) -> bool:
    return name.startswith(GYMNAX)


def suite_of(name: str) -> Suite | None:
    return SUITES.get(ML1 if name.partition("/")[0] == "ML1" else name)


def protocol_of(name: str) -> Protocol | None:
    return suite.protocol if (suite := suite_of(name)) else None


def keys_read_by(name: str) -> tuple[str, ...] | None:
    """None if only the environment itself can tell."""
    if entry := FAMILIES.get(name) or suite_of(name):
        return entry.reads
    if is_gymnax(name):
        return ("kwargs", "compiled", "metrics")
    return _COMPILED_GYM_READS if name in COMPILED_GYM_ENVS else None
