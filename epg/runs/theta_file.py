"""A saved theta: finding, reading and writing it, and checking that it fits an environment."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.epg import deployed_plan
from epg.core.errors import UsageError, nearest
from epg.core.notices import notice
from epg.core.settings import Settings, Table
from epg.core.shapes import Shapes
from epg.learning.plan import LifetimeSettings
from epg.losses.guided_recipe import GuidedSettings
from epg.runs import archive, original, shipped
from epg.runs.archive import DamagedFileError
from epg.runs.config import PathLike, resolve, user_path
from epg.runs.settings import RunSettings
from epg.tasks.settings import TaskSettings

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Theta:
    """A saved theta. `numpy.asarray` of it gives the vector."""

    theta: np.ndarray  # flat float32
    meta: dict[str, Any]  # see docs/files.md
    path: Path

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.theta, dtype=dtype, copy=copy)

    def __fspath__(self) -> str:
        return str(self.path)


def save(
    path: Path, theta: np.ndarray, shapes: dict[str, Any], settings: Settings, epoch: int
) -> None:
    meta = {
        "format_version": FORMAT_VERSION,
        "algorithm": settings[RunSettings].algo,
        "env": settings[TaskSettings].env,
        "epoch": epoch,
        "shapes": shapes,
        "settings": settings.table(),
    }
    with archive.replacing(path) as file:
        archive.write(file, meta, {"theta": theta})


def load(source: PathLike) -> Theta:
    """Read a theta file, a run folder's best, a shipped theta, or the original's theta.npy."""
    path = _locate(user_path(source))
    contents = archive.read_numpy(path)
    if isinstance(contents, np.ndarray):
        return Theta(_checked_vector(path, contents), original.meta_for(path), path)
    meta, arrays = archive.unpack(path, contents, FORMAT_VERSION)
    if "theta" not in arrays:
        raise DamagedFileError(path, "it has no `theta` entry")
    theta = Theta(_checked_vector(path, arrays["theta"]), meta, path)
    try:
        resolve([meta["settings"]])
        inheritable(meta["settings"])
        if saved_shapes(theta) is None or not meta["env"]:
            raise ValueError("no environment")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, f"its `meta` is not valid ({error})") from error
    return theta


def saved_shapes(theta: Theta) -> Shapes | None:
    """None for the original program's files, which record none."""
    if (shapes := theta.meta["shapes"]) is None:
        return None
    choices = tuple(map(int, shapes["choices"]))
    return Shapes(int(shapes["observations"]), int(shapes["continuous"]), choices)


def inheritable(table: Table) -> Table:
    """The part of a run's settings that says how its theta is used."""
    names = ("task", "lifetime", "ppo", table["lifetime"]["loss"])
    layer = {name: dict(table.get(name, {})) for name in names}
    return layer | {"ppo_share": {"end": table.get("ppo_share", {}).get("end", 0.0)}}


def inherited_layer(theta: Theta, asked: Table) -> Table:
    """The settings under which `theta` computes the loss that was evolved, to lie under `asked`."""
    layer = inheritable(theta.meta["settings"])
    loss = layer["lifetime"]["loss"]
    if (other := asked.get("lifetime", {}).get("loss", loss)) != loss:
        raise UsageError(
            f"{theta.path} is a theta of the {loss} loss, and cannot be one of {other}."
        )
    if asked.get("task", {}).get("env") not in (None, theta.meta["env"]):
        layer["task"] = {}  # they were about another environment
    return layer


def fitted(theta: Theta, settings: Settings, shapes: Shapes) -> Settings:
    """Refuse a theta made for other shapes. For the original's, the size tells if it has gpi."""
    env, made_for = settings[TaskSettings].env, saved_shapes(theta)
    with_gpi = settings.replacing(replace(settings[LifetimeSettings], gpi=True))
    if made_for is None and theta.theta.size == deployed_plan(with_gpi).theta_size(shapes):
        return with_gpi
    needed = deployed_plan(settings).theta_size(shapes)
    if made_for not in (None, shapes) and not settings[LifetimeSettings].is_portable:
        raise UsageError(
            f"{theta.path} has {theta.theta.size} numbers for {made_for}, but {env} needs "
            f"{needed} for {shapes}. Use it with {theta.meta['env']}."
        )
    if theta.theta.size != needed:
        raise UsageError(
            f"{theta.path} has {theta.theta.size} numbers, but {env} ({shapes}) needs {needed}. "
            f"Check --env, [lifetime] and [{settings[LifetimeSettings].loss}]."
        )
    return settings


def starting_point(theta: Theta, settings: Settings, shapes: Shapes) -> np.ndarray:
    """A survey holds for the family that it measured. Another must be surveyed anew."""
    loss = deployed_plan(settings).loss
    if isinstance(loss, GuidedSettings) and settings[TaskSettings].env != theta.meta["env"]:
        return loss.without_survey(theta.theta, shapes)
    return theta.theta


def _locate(path: Path) -> Path:
    if file := shipped.theta_named(path):
        return file
    if path.is_dir():
        for name in ("best.npz", "last.npz", "theta.npy"):
            if (file := path / "thetas" / name).exists():
                if name == "last.npz":
                    notice(f"{path} has no best theta, so its last is used.")
                return file
        raise UsageError(f"{path} has no thetas/best.npz. Give a run folder or a theta file.")
    if not path.exists():
        names = [sibling.name for sibling in path.parent.glob("*")]
        match = nearest(path.name, names + list(shipped.thetas() if path.parent == Path() else ()))
        advice = f"Did you mean {path.with_name(match)}?" if match else "Give the path of either."
        raise UsageError(f"there is no theta file or run folder {path}. {advice}")
    return path


def _checked_vector(path: Path, vector: np.ndarray) -> np.ndarray:
    if vector.ndim != 1 or vector.dtype.kind != "f":
        found = f"{vector.dtype} of shape {vector.shape}"
        raise DamagedFileError(path, f"theta must be a flat vector of floats, not {found}")
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise DamagedFileError(path, "theta holds NaN or infinity")
    return vector.astype(np.float32)
