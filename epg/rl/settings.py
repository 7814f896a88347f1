"""The settings that several gradient algorithms share. Importing this loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from epg.core.settings import Idle, Section, linear, setting


@dataclass(frozen=True)
class PpoSettings(Section):
    NAME: ClassVar[str] = "ppo"

    clip: float = setting(0.2, above=0)
    """The clip range ε: the probability ratio is clipped to 1 ± ε."""
    kl_weight: float = setting(0.001, least=0)
    """The weight of KL(old ‖ new)."""
    value_weight: float = setting(1.0, least=0)
    """The weight of the value function's squared error."""
    entropy_weight: float = 0.0
    """The weight of the entropy bonus. A negative one narrows the policy."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    gae_lambda: float = setting(0.95, least=0, most=1)
    """GAE's λ."""


@dataclass(frozen=True)
class UpdateSettings(Section):
    NAME: ClassVar[str] = "update"

    minibatch: int = setting(64, least=1, most=10**7)
    """Steps in a minibatch; with a GRU, a whole number of chunks. A few steps are reused to fill
    the last minibatch of a pass."""
    max_gradient_norm: float = setting(0.5, least=0)
    """Clip gradients to this norm before Adam; 0 is no limit."""
    final_rate_factor: float = setting(1.0, least=0)
    """The final fraction of every step size, and of `trpo.max_kl`. At 0, an extended run learns
    nothing more."""
    decay_span: float = setting(1.0, above=0, most=1)
    """The fraction of the run over which they decay."""

    def rate_factor(self, progress: float) -> float:
        return linear(1.0, self.final_rate_factor, self.decay_span, progress)

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.final_rate_factor == values.get("ppo.final_clip_factor", 1) == 1:
            yield "while update.final_rate_factor is 1", ["update.decay_span"]
