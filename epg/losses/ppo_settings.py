"""PPO's settings, apart from its loss so that ranks can read them without JAX."""

from dataclasses import dataclass
from typing import ClassVar

from epg.core.settings import Section, setting


@dataclass(frozen=True)
class PpoSettings(Section):
    NAME: ClassVar[str] = "ppo"

    clip: float = setting(0.2, above=0)
    kl_weight: float = setting(0.001, least=0)
    value_weight: float = setting(1.0, least=0)
    entropy_weight: float = 0.0
    gamma: float = setting(0.99, least=0, most=1)
    gae_lambda: float = setting(0.95, least=0, most=1)
