"""Writes a theta for the original program."""

import numpy as np

from epg.core.errors import UsageError
from epg.core.notices import notice
from epg.losses.paper_recipe import PaperSettings, blind_to_rewards
from epg.runs import theta_file
from epg.runs.archive import replacing
from epg.runs.config import PathLike, resolve, user_path


def export(source: PathLike, destination: PathLike) -> None:
    theta, path = theta_file.load(source), user_path(destination)
    if path.suffix != ".npy":
        raise UsageError(f"the exported file must end in .npy, as in {path.stem}.npy.")
    if path.exists():
        raise UsageError(f"{path} exists. Choose another name, or remove it first.")
    settings = resolve([theta.meta["settings"]])
    paper, vector = settings[PaperSettings], theta.theta
    if shapes := theta_file.saved_shapes(theta):
        theta_file.fitted(theta, settings, shapes)
        # The original has no switch for hiding rewards.
        vector = vector if paper.rewards else blind_to_rewards(vector, shapes)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.save(file, vector)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error
    if paper.bonus or paper.windows != "oldest":
        notice(
            "a theta.npy is run with a bonus of 0 and windows that start at the oldest row, so its "
            "loss will differ. To avoid that, evolve with paper.bonus=false and "
            "paper.windows=oldest."
        )
