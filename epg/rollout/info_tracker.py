"""Reads each episode's metrics from the `info` of its steps."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from epg.core.info_metrics import FINAL_SUCCESS, SUCCESS, InfoMetrics, mean_metrics
from epg.core.warnings import warn_from_job
from epg.rollout.team_metrics import TeamMetrics
from epg.tasks.answers import MisfitError, one_number
from epg.tasks.gym.multi_agent import AGENTS, TOOK_PART
from epg.tasks.gym.trial import NEW_EPISODE

MOST_EPISODES = 10_000  # that a score may have


class InfoTracker:
    """An episode succeeds if `success` is ever true. Of any other key, its last value counts."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._named, self._keys = set(keys), [key for key in keys if key != SUCCESS]
        self._episodes = deque[Any](maxlen=MOST_EPISODES)  # the last may be under way

    def clear(self) -> None:
        self._episodes.clear()

    def begin(self) -> None:
        self._episodes.append({})

    def fail(self) -> None:
        """An episode that failed has no metrics, and so is no success."""
        self._episodes[-1] = {}

    def add(self, info: Any, ended: bool) -> None:
        info = info if isinstance(info, dict | Mapping) else {}
        if NEW_EPISODE in info:  # a trial's metrics are those of its latest episode
            self._episodes[-1] = {}
        self._read(info, self._episodes[-1])
        if ended:
            self._warn_of_missing(self._episodes[-1], info)

    def metrics(self) -> InfoMetrics:
        return mean_metrics(self._episodes)

    def _read(self, info: Mapping[str, Any], metrics: dict[str, float]) -> None:
        if SUCCESS in info or FINAL_SUCCESS in info:
            with suppress(MisfitError):  # an environment may mean something else by the word
                is_true = one_number(SUCCESS, info.get(SUCCESS, info.get(FINAL_SUCCESS))) > 0
                metrics[SUCCESS] = float(is_true or (SUCCESS in info and metrics.get(SUCCESS, 0)))
        for key in self._keys:
            if info.get(key) is not None:
                value = float(one_number(f"info[{key!r}]", info[key]))
                metrics[key] = value if math.isfinite(value) else math.nan

    def _warn_of_missing(self, found: Iterable[str], last_info: Iterable[Any]) -> None:
        for key in self._named.difference(found):
            warn_from_job(
                f"task.metrics names {key!r}, but an episode ended without it. Its last info "
                f"had: {', '.join(sorted(set(map(str, last_info)))) or 'nothing'}."
            )


class TeamTracker(InfoTracker):
    """Each agent's episode has metrics of its own. Only the latest episode is reported."""

    def begin(self) -> None:
        self._episodes.append(defaultdict(dict))
        self._took_part: Any = ()

    def fail(self) -> None:
        self._took_part = ()

    def add(self, info: Any, ended: bool) -> None:
        by_agent, self._took_part = self._episodes[-1], info[TOOK_PART]
        for agent, own in enumerate(info[AGENTS]):
            if own:
                self._read(own, by_agent[agent])
        if ended:
            self._warn_of_missing(chain(*by_agent.values()), chain(*info[AGENTS]))

    def metrics(self) -> InfoMetrics:
        by_agent = self._episodes[-1]
        return TeamMetrics({i: by_agent[i] for i, did in enumerate(self._took_part) if did})
