"""The learners that test mode can tune for a theta's lifetime, and compare it with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from epg.algorithms.epg import ppo_baseline
from epg.algorithms.sac import baseline as sac_baseline
from epg.core.settings import Bounds, check_value


class BaselineEntry(NamedTuple):
    title: str
    tuning: Any  # the class of its `BaselineTuning`
    tune: Callable[..., Any]
    effort: str  # of its search


BASELINES = {
    "ppo": BaselineEntry("PPO", ppo_baseline.Tuning, ppo_baseline.tune, "200 to 400 lifetimes"),
    "sac": BaselineEntry("SAC", sac_baseline.Tuning, sac_baseline.tune, "200 to 300 lifetimes"),
}


def baselines_named(against: str | Sequence[str] | None) -> list[str]:
    if not isinstance(against, list | tuple):
        against = [] if against is None else [str(against)]
    names = (name.strip().lower() for each in against for name in str(each).split(","))
    known = Bounds(choices=list(BASELINES))
    return list(dict.fromkeys(check_value("baseline", name, str, known) for name in names))
