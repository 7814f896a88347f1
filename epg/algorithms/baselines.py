"""The learners that test mode can tune for a theta's lifetime, and compare it with."""

from collections.abc import Callable
from typing import Any, NamedTuple

from epg.algorithms.epg import ppo_baseline
from epg.algorithms.sac import baseline as sac_baseline


class BaselineEntry(NamedTuple):
    title: str
    tuning: Any  # the class of its `BaselineTuning`
    tune: Callable[..., Any]
    effort: str  # of its search


BASELINES = {
    "ppo": BaselineEntry("PPO", ppo_baseline.Tuning, ppo_baseline.tune, "200 to 300 lifetimes"),
    "sac": BaselineEntry("SAC", sac_baseline.Tuning, sac_baseline.tune, "120 to 200 lifetimes"),
}
