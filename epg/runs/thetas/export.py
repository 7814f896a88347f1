"""Writes a theta for the original program."""

import json
import shlex

import numpy as np

from epg.algorithms.epg.spec import LifetimeSettings
from epg.core.errors import UsageError
from epg.core.messages import warn
from epg.core.settings import Settings
from epg.learners.paper.spec import PaperSettings, blind_to_rewards
from epg.runs.config.layers import PathLike, resolve, user_path
from epg.runs.thetas import reuse, theta_file
from epg.runs.thetas.archive import atomic_write


def export(source: PathLike, destination: PathLike) -> None:
    theta, path = theta_file.load(source), user_path(destination)
    if path.suffix != ".npy":
        raise UsageError(f"the exported file must end in .npy, as in {path.stem}.npy.")
    if path.exists():
        raise UsageError(f"{path} exists. Choose another name, or remove it first.")
    if not theta_file.is_a_loss(theta.meta["settings"]):
        raise UsageError(
            f"{theta.path} is a policy, and the original program reads only losses. "
            "numpy.load opens the file as it is."
        )
    settings = resolve([theta.meta["settings"]])
    if (loss := settings[LifetimeSettings].loss) != "paper":
        raise UsageError(
            f"{theta.path} is a theta of the {loss} loss, which the original program lacks. "
            "Only one evolved with --loss paper can be exported."
        )
    if settings[LifetimeSettings].evolve_rate:
        raise UsageError(
            f"{theta.path} was evolved with lifetime.evolve_rate, which the original program lacks."
        )
    paper, vector = settings[PaperSettings], theta.theta
    if shapes := theta_file.saved_shapes(theta):
        reuse.fit_settings(theta, settings, shapes)
        # The original has no switch for hiding rewards.
        vector = vector if paper.rewards else blind_to_rewards(vector, shapes)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            np.save(file, vector)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error
    if lost := _lost_settings(settings):
        options = " ".join(shlex.quote(f"--set={assignment}") for assignment in lost)
        warn(
            "a theta.npy records no settings, and the original program's differ from this "
            f"theta's. For the same lifetime, epg needs: {options}. The original itself has no "
            "bonus, and no windows but the oldest."
        )


def _lost_settings(settings: Settings) -> list[str]:
    """The file's size keeps gpi, and its zeroed weights keep rewards hidden."""
    assumed = resolve([theta_file.assumed_settings({})]).table()
    return [
        f"{section}.{key}={json.dumps(value)}"
        for section, values in theta_file.inheritable(settings.table()).items()
        for key, value in values.items()
        if value != assumed[section].get(key)
        and section != "task"
        and key not in ("gpi", "rewards")
    ]
