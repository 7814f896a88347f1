"""What an episode of several agents gives back. This loads no numba."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.core.info_metrics import InfoMetrics
from epg.rl.moments import Moments


class JointEpisode(NamedTuple):
    task: Any
    score: float  # the mean return of the agents that took part; NaN if anything was not finite
    steps: int
    returns: np.ndarray  # [policies] the same, of each one's agents; NaN if none took part
    seen: Sequence[Moments]  # for each policy
    metrics: InfoMetrics


def returns_of(episodes: Sequence[JointEpisode], policy: int) -> np.ndarray:
    """NaN for a failure. If its agents never came, it has earned nothing, and has not failed."""
    failed = np.isnan([each.score for each in episodes])
    return np.where(failed, np.nan, np.nan_to_num([each.returns[policy] for each in episodes]))
