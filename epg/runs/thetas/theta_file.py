"""A saved theta: finding, reading and writing it."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

from epg.algorithms.evolved.spec import BOUNDED, LENGTH
from epg.algorithms.maml.driver import FACTORS, LOG_STD
from epg.algorithms.protocol import Export
from epg.algorithms.registry import ALGORITHMS, Algorithm, ThetaKind
from epg.core.errors import UsageError, nearest
from epg.core.messages import warn
from epg.core.redaction import HIDDEN
from epg.core.settings import Settings, Table
from epg.core.shapes import JointShapes, Shapes, read_shapes
from epg.learners.theta import INITIAL_THETA
from epg.rl.moments import Moments
from epg.rollout.policy import PolicySettings
from epg.runs.config import sizes
from epg.runs.config.files import MOST_BYTES
from epg.runs.config.layers import PathLike, file_layer, resolve, user_path
from epg.runs.config.secrets import changed_secrets, digests_of, hide_secrets, restore_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.thetas import archive, shipped
from epg.runs.thetas.archive import DamagedFileError
from epg.runs.upgrade import upgraded_settings
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

FORMAT_VERSION = 1
DIGESTS = "digests"  # in `meta`, of the settings that it does not show
LEARNED_ON = "learned_on"  # in the `meta` of a policy that was saved from a test


def meta_of_an_original(path: Path) -> dict[str, Any]:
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


@dataclass(frozen=True, eq=False)
class Theta:
    """A saved theta. `numpy.asarray` of it gives the vector."""

    theta: np.ndarray  # flat float32
    meta: dict[str, Any]  # see docs/files.md
    path: Path
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # the file's other entries

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.theta, dtype=dtype, copy=copy)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Theta(path={str(self.path)!r}, env={self.meta['env']!r}, size={self.theta.size})"


def save(
    path: Path, export: Export, settings: Settings, epoch: int, env_steps: int, **more_meta: Any
) -> None:
    meta = meta_of(settings, export.shapes, epoch, env_steps) | more_meta
    with archive.atomic_write(path) as file:
        archive.write(file, meta, {"theta": export.theta, **export.arrays})


def meta_of(settings: Settings, shapes: Any, epoch: int, env_steps: int) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "algorithm": settings[RunSettings].algo,
        "env": settings[TaskSettings].env,
        "epoch": epoch,
        "env_steps": env_steps,
        "shapes": shapes,
        "settings": hide_secrets(table := settings.table()),
    } | ({DIGESTS: digests} if (digests := digests_of(table)) else {})


def load(source: PathLike) -> Theta:
    """Read a theta file, a run folder's best, a shipped theta, or the original's theta.npy."""
    path = _locate(user_path(source))
    contents = archive.read_numpy(path)
    if isinstance(contents, np.ndarray):
        return Theta(_check_vector(path, contents), meta_of_an_original(path), path)
    meta, arrays = archive.unpack(path, contents, FORMAT_VERSION)
    if "theta" not in arrays:
        raise DamagedFileError(path, "it has no `theta` entry")
    theta = Theta(_check_vector(path, arrays.pop("theta")), meta, path, arrays)
    if INITIAL_THETA in arrays:
        arrays[INITIAL_THETA] = _check_vector(path, arrays[INITIAL_THETA])
        if arrays[INITIAL_THETA].size != theta.theta.size:
            raise DamagedFileError(path, f"its `{INITIAL_THETA}` is not of theta's size")
    try:
        settings = resolve([meta["settings"]])
        inheritable(meta["settings"])
        if (shapes := saved_shapes(theta)) is None or not meta["env"]:
            raise ValueError("no environment")
        sizes.refuse_impossible_theta(settings, shapes, theta.theta.size)
        if isinstance(shapes, JointShapes):
            for name, each in shapes.policies.items():
                _check_moments(Moments.stored_in(arrays, f"{name}.observation"), each)
        elif not is_a_loss(meta["settings"]):
            _check_moments(Moments.stored_in(arrays), shapes)
        if is_a_learner(meta["settings"]) and not (
            int(arrays[LENGTH]) > 0 and arrays[BOUNDED].shape == (shapes.continuous,)
        ):
            raise ValueError("its learner's sizes are impossible")
        if kind_of(meta["settings"]) not in ("loss", "policy"):
            _check_origin(theta, shapes)
    except DamagedFileError:
        raise
    except (
        AttributeError,
        KeyError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise DamagedFileError(path, f"its `meta` is not valid ({error})") from error
    return theta


def settings_of(theta: Theta) -> Table:
    """Up to date, and with any secrets that the config of the run around it can supply."""
    saved, config = upgraded_settings(theta.meta["settings"]), theta.path.absolute().parents[1:2]
    if HIDDEN in str(saved) and config:
        with suppress(UsageError):
            return cast(Table, restore_secrets(saved, file_layer(config[0] / "config.toml")))
    return saved


def secrets_changed_since(theta: Theta, settings: Settings) -> dict[str, Any]:
    """By setting, what may be shown of each."""
    return changed_secrets(settings.table(), settings_of(theta), theta.meta.get(DIGESTS))


def saved_shapes(theta: Theta) -> Shapes | None:
    """None for the original program's files, which record none."""
    return None if (shapes := theta.meta["shapes"]) is None else read_shapes(shapes)


def entry_of(table: Table) -> Algorithm:
    return ALGORITHMS[RunSettings.read(table.get("run", {})).algo]


def kind_of(table: Table) -> ThetaKind:
    """What a run with these settings makes."""
    return entry_of(table).kind


def is_a_loss(table: Table) -> bool:
    return kind_of(table) == "loss"


def inheritable(table: Table) -> Table:
    """The part of a run's settings that says how its theta is used."""
    if not is_a_loss(table):
        # A key that an older file lacks must not get another algorithm's default.
        layer = {"task": dict(table["task"]), "policy": asdict(PolicySettings()) | table["policy"]}
        layer |= {name: dict(table[name]) for name in entry_of(table).policy_sections}
        return layer | (learner_layer(table) if is_a_learner(table) else {})
    return {"task": dict(table.get("task", {}))} | learner_layer(table)


def is_a_learner(table: Table) -> bool:
    """Whether a run saves the whole state of a user's learner, in place of a network."""
    return not is_a_loss(table) and "lifetime" in table


def learner_layer(table: Table) -> Table:
    """The settings that say how a loss trains a policy."""
    names = ("lifetime", "ppo", table["lifetime"]["loss"].replace("meta-critic", "meta_critic"))
    layer = {name: dict(table.get(name, {})) for name in (*names, *{"critic"} & table.keys())}
    if table.get("mixture", {}).get("updates"):  # it has no one length, so takes each family's
        layer["lifetime"].pop("updates", None)
    return layer | {"ppo_share": {"end": table.get("ppo_share", {}).get("end", 0.0)}}


def _check_moments(moments: Moments, shapes: Shapes) -> None:
    rows, mean, variance = moments
    fits = mean.shape == variance.shape == (shapes.observations,)
    if not (fits and np.isfinite([mean, variance]).all() and rows >= 0 and (variance >= 0).all()):
        raise ValueError("the statistics of its observations are impossible")


def _check_origin(theta: Theta, shapes: Shapes) -> None:
    wanted = {LOG_STD: shapes.continuous}
    if FACTORS in theta.arrays or theta.meta["settings"].get("adapt", {}).get("learn_step_sizes"):
        wanted[FACTORS] = theta.theta.size + shapes.continuous
    for name, size in wanted.items():
        array = theta.arrays.get(name, np.array(np.nan))
        if array.shape != (size,) or array.dtype.kind != "f" or not np.isfinite(array).all():
            raise DamagedFileError(theta.path, f"its `{name}` must be {size} finite numbers")


def _locate(path: Path) -> Path:
    if file := shipped.theta_named(path):
        return file
    if path.is_dir():
        for name in ("best.npz", "last.npz", "theta.npy"):
            if (file := path / "thetas" / name).exists():
                if name == "last.npz":
                    warn(f"{path} has no best theta, so its last is used.")
                return file
        raise UsageError(f"{path} has no thetas/best.npz. Give a run folder or a theta file.")
    if not path.exists():
        names = [sibling.name for sibling in path.parent.glob("*")]
        match = nearest(path.name, names + list(shipped.thetas() if path.parent == Path() else ()))
        advice = f"Did you mean {path.with_name(match)}?" if match else "Give the path of either."
        raise UsageError(f"there is no theta file or run folder {path}. {advice}")
    return path


def _check_vector(path: Path, vector: np.ndarray) -> np.ndarray:
    if vector.ndim != 1 or vector.dtype.kind != "f":
        found = f"{vector.dtype} of shape {vector.shape}"
        raise DamagedFileError(path, f"theta must be a flat vector of floats, not {found}")
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise DamagedFileError(path, "theta holds NaN or infinity")
    return vector.astype(np.float32)
