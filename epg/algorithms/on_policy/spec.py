"""What an on-policy update is given, and what it is specialised to. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.adam import AdamState
from epg.core.segment import Segment
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.rl.network import Network
from epg.rl.settings import PpoSettings, UpdateSettings


@dataclass(frozen=True)
class OnPolicySettings(Section):
    NAME: ClassVar[str] = "on_policy"

    passes: int = setting(10, least=1, most=1000)
    """Shuffled passes over a batch: PPO epochs, or for `vpg` and `trpo`, passes that fit the
    baseline."""
    baseline: str = setting("neural", choices=("neural", "linear"))
    """`neural` or `linear`."""
    initial_std: float = setting(1.0, above=0)
    """The initial standard deviation of continuous actions. If left at 1, that of `--init`'s theta
    is used."""
    devices: int = setting(0, least=0, most=4096)
    """JAX devices that share each minibatch; 0 uses machine code on one core."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.baseline == "linear":
            algo = values["run.algo"]
            yield (
                "on a linear baseline",
                ["ppo.value_weight", *["update.minibatch"] * (algo != "ppo")],
            )
            yield "on trpo with a linear baseline", ["update.max_gradient_norm"] * (algo == "trpo")


@dataclass(frozen=True)
class VpgSettings(Section):
    NAME: ClassVar[str] = "vpg"

    learning_rate: float = setting(3e-3, above=0)
    """The policy's step size."""
    value_learning_rate: float = setting(1e-3, above=0)
    """The neural baseline's step size."""
    entropy_weight: float = 0.0
    """The weight of the entropy bonus."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    gae_lambda: float = setting(0.95, least=0, most=1)
    """GAE's λ."""


@dataclass(frozen=True)
class TrpoSettings(Section):
    NAME: ClassVar[str] = "trpo"

    max_kl: float = setting(0.01, above=0)
    """The KL limit of an update."""
    cg_steps: int = setting(15, least=1, most=1000)
    """Conjugate gradient iterations."""
    damping: float = setting(0.1, above=0)
    """Added to the Fisher matrix's diagonal."""
    backtracks: int = setting(10, least=0, most=100)
    """The most backtracking steps in the line search."""
    value_learning_rate: float = setting(1e-3, above=0)
    """The neural baseline's step size."""
    entropy_weight: float = 0.0
    """The weight of the entropy bonus."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    gae_lambda: float = setting(0.95, least=0, most=1)
    """GAE's λ."""


@dataclass(frozen=True)
class PpoRunSettings(PpoSettings):
    """[ppo] for a run of PPO itself. The keys that it adds mean nothing to a lifetime."""

    learning_rate: float = setting(3e-4, above=0)
    """The step size."""
    objective: str = setting("clip", choices=("clip", "kl", "dpo"))
    """`clip`, `kl` or `dpo`."""
    final_clip_factor: float = setting(1.0, least=0)
    """The fraction of `ppo.clip` that is left at the end of `update.decay_span`."""
    target_kl: float = setting(0.01, above=0)
    """For `kl`: the target KL of an update."""
    loss: str = ""
    """A saved `credit` theta to train with."""


Method = VpgSettings | TrpoSettings | PpoRunSettings


class Rows(NamedTuple):
    """T steps. They travel as a table [sequences, length, columns]; without memory, length is 1."""

    observation: Any  # [T, O] as the network sees it
    action: Any  # [T, A]
    output: Any  # [T, A] of the policy that acted
    memory: Any  # [T, H] before the step; only a sequence's first is read
    reward: Any
    terminated: Any
    ended: Any  # also where the next row is another stream's
    value: Any
    next_value: Any
    advantage: Any
    value_target: Any


class Hyperparams(NamedTuple):
    """What is fixed for an update but needs no recompiling."""

    acted_log_std: Any
    learning_rate: Any
    max_gradient_norm: Any
    progress: Any  # of the run
    loss_theta: Any  # empty without an evolved loss
    ppo: Any  # the fields of `PpoSettings`


class LossMetrics(NamedTuple):
    loss: Any
    kl: Any  # from the policy that acted
    entropy: Any
    value_loss: Any


@dataclass(frozen=True)
class ModelSpec:
    """The policy's weights are its network's, and then the log stds."""

    shapes: Shapes
    net: Network
    is_linear: bool  # the baseline
    objective: str  # a choice of `ppo.objective`, or "plain"
    credit: CreditSettings | None = None

    def losses(self) -> Any:
        """It is found by name, so that this file needs no JAX."""
        return resolve_name("epg.algorithms.on_policy.losses:OnPolicyLosses")(self)

    def rows_of(self, table: Any) -> Rows:
        shapes = self.shapes
        widths = [shapes.observations, shapes.actions, shapes.actions, self.net.memory]
        vectors = [None] * (len(Rows._fields) - len(widths))
        return Rows(*flat.split_columns(table.reshape(-1, table.shape[-1]), [*widths, *vectors]))


class UpdateConfig(NamedTuple):
    """What all the updates of a run share."""

    model: ModelSpec
    method: Method
    on_policy: OnPolicySettings
    update: UpdateSettings


class TrainState(NamedTuple):
    """What an update changes."""

    policy: AdamState
    baseline: AdamState
    kl_weight: float


class Batch(NamedTuple):
    segment: Segment  # normalised; its streams lie end to end, and each one's last step has `ended`
    memory: np.ndarray  # [sequences, H] before each one's first step
    loss_theta: np.ndarray
    progress: float
    seed: int
