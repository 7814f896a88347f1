"""The metrics of an episode of several agents. Importing this loads no numba."""

from collections.abc import Collection, Mapping

from epg.core.info_metrics import InfoMetrics, by_key, mean_metrics
from epg.core.statistics import finite_mean


class TeamMetrics(dict[str, float]):
    """The means over the agents that took part, whose own values are kept by their numbers."""

    def __init__(self, by_agent: Mapping[int, InfoMetrics]) -> None:
        super().__init__(mean_metrics(list(by_agent.values())))
        self.by_agent = by_agent


def of_agents(metrics: InfoMetrics, agents: Collection[int]) -> InfoMetrics:
    """The means over these agents alone. Where others reported a success, they had none."""
    by_agent = metrics.by_agent if isinstance(metrics, TeamMetrics) else {}
    own = [by_agent[agent] for agent in agents if agent in by_agent]
    if not (own and metrics):
        return {}
    return {key: float(finite_mean(values)) for key, values in by_key(own, metrics).items()}
