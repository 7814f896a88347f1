"""The losses by name, and a lifetime's settings, job and result. Importing this loads no JAX."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from epg.core.custom_code import is_custom
from epg.core.errors import UsageError
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.segment import Segment
from epg.core.settings import INTERNAL, Idle, Keywords, Section, linear, setting
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.spec import GuidedSettings, RehearsalSettings
from epg.learners.loss import LossSpec
from epg.learners.meta_critic.spec import MetaCriticSettings
from epg.learners.paper.spec import PaperSearchSettings, PaperSettings
from epg.learners.protocol import Spec
from epg.learners.source import CustomSpec, LearnerSource, Snapshot, WholeTheta
from epg.learners.theta import PpoNumbers, ThetaLayout
from epg.rl.network import Actor, Network
from epg.rl.settings import PpoSettings
from epg.rollout.policy import Outcome
from epg.tasks.settings import TaskSettings

NO_REWARD = "no reward seen, no update"  # describes test mode's row `prior`

PPO = "epg.learners.ppo:PpoLearner"
CRITIC = "epg.learners.critic.learner:CriticLearner"
GUIDED = "epg.learners.guided.learner:GuidedLearner"
META_CRITIC = "epg.learners.meta_critic.learner:MetaCriticLearner"
LEAST_TABLE_STEPS = 8192


class Entry(NamedTuple):
    summary: str
    settings: type[Section]  # its own section, which is a `SizedLoss`
    portable: bool = False  # one theta fits every environment
    more_sections: tuple[type[Section], ...] = ()
    # These two are given as module:name, since they build on the lifetime that reads this table.
    search: str = ""  # its subclass of `Search`, if it has one
    controls: str = ""  # gives further rows of test mode


LOSSES = {
    "meta-critic": Entry(
        "a family's critic and actor teach the policy (default)",
        MetaCriticSettings,
        search="epg.algorithms.epg.meta_critic.search:MetaTraining",
        controls="epg.algorithms.epg.meta_critic.controls:teacher_controls",
    ),
    "guided": Entry(
        "critic, and a pull towards an evolved linear teacher",
        GuidedSettings,
        more_sections=(RehearsalSettings,),
        search="epg.algorithms.epg.guided.search:TeacherSearch",
        controls="epg.algorithms.epg.guided.search:teacher_controls",
    ),
    "critic": Entry(
        "learns from the lifetime's whole history; one theta fits any env",
        CriticSettings,
        portable=True,
    ),
    "credit": Entry(
        "PPO with an evolved advantage; one theta fits any env", CreditSettings, portable=True
    ),
    "paper": Entry(
        "temporal convolutions and a memory unit (Houthooft et al. 2018)",
        PaperSettings,
        more_sections=(PaperSearchSettings,),
        search="epg.algorithms.epg.paper_search:PaperSearch",
    ),
}


@dataclass(frozen=True)
class LifetimeSettings(Section):
    NAME: ClassVar[str] = "lifetime"

    loss: str = setting("meta-critic", choices=tuple(LOSSES), or_custom=True)
    """The loss to evolve, or your own learner or loss as `module:Name`."""
    loss_kwargs: Keywords = setting(Keywords())
    """Keyword arguments for that class."""
    updates: int = setting(128, least=1, most=1_000_000)
    """Policy updates in a lifetime."""
    steps: int = setting(64, least=2, most=1_000_000)
    """Environment steps between updates."""
    envs: int = setting(1, least=1, most=100_000)
    """Copies of a JAX environment that are stepped at once. Each takes `lifetime.steps`."""
    pooled: int = setting(1, least=1, most=1000)
    """Batches of `lifetime.steps` that make one update, or its greatest common divisor with
    `lifetime.updates`. This key and those below, but `hidden` and `final_episodes`, are for losses
    on PPO's update."""
    minibatch: int = setting(32, least=1)
    """The largest minibatch. All have the same size, so a few steps may be used twice."""
    passes: int = setting(4, least=1, most=1000)
    """PPO epochs: shuffled passes over an update's new steps."""
    learning_rate: float = setting(3e-3, above=0)
    """The policy's Adam step size."""
    hidden: tuple[int, ...] = setting((64, 64), least=1, most=4096)
    """The hidden layer sizes of the policy and of the value network."""
    final_episodes: int = setting(3, least=1, most=10_000)
    """Episodes that a lifetime is scored on."""
    gpi: bool = False
    """Evolve the policy's initial weights too."""
    evolve_rate: bool = True
    """Evolve a factor on the policy's step size too."""
    scale_rewards: bool = True
    """Divide rewards by 10 times their running root mean square, for advantages and value
    targets."""
    unit_free: bool = True
    """Standardise observations with no floor on their variance, and centre scaled rewards while
    episodes have a fixed length."""
    # If above 0, it ends after so many, of which the last is its score. `updates` is then a limit.
    episodes: int = field(default=0, metadata=INTERNAL)

    def __post_init__(self) -> None:
        if self.loss_kwargs and not is_custom(self.loss):
            raise UsageError(
                f"lifetime.loss_kwargs is for a loss of your own, not {self.loss}.",
                "lifetime.loss_kwargs",
            )

    @property
    def batch(self) -> int:
        """The steps between two updates, of all copies of the environment."""
        return self.envs * self.steps

    @property
    def minibatches(self) -> int:
        """In one pass."""
        return -(-self.batch // self.minibatch)

    def in_one_env(self) -> "LifetimeSettings":
        return replace(self, steps=self.batch, envs=1)

    @property
    def batches_pooled(self) -> int:
        """How many batches of `steps` the policy waits for. None is left over at the end."""
        return math.gcd(self.pooled, self.updates)

    def with_pooled_batches(self) -> "LifetimeSettings":
        count = self.batches_pooled
        return replace(self, updates=self.updates // count, steps=self.steps * count, pooled=1)

    @property
    def is_portable(self) -> bool:
        """Whether its theta fits every environment; a user's loss's does wherever its size fits."""
        return (is_custom(self.loss) or LOSSES[self.loss].portable) and not self.gpi

    def policy_net(self, shapes: Shapes) -> Network:
        return Network((shapes.observations, *self.hidden, shapes.actions))


@dataclass(frozen=True)
class LifetimeSpec:
    """How a fresh policy learns: by (1 - `ppo_share`) times the loss plus `ppo_share` times PPO.

    With a `critic` it learns by that loss instead, and `loss` is only for a teacher.
    A user's `loss` may be a whole learner.
    """

    task: TaskSettings
    lifetime: LifetimeSettings
    ppo: PpoSettings
    loss: LossSpec | None  # None for PPO alone
    ppo_share: float
    critic: CriticSettings | None = None
    baseline: Any = None  # the tuning of one that is not PPO, whose `source` takes the loss's place

    @property
    def has_own_learner(self) -> bool:
        """This imports the user's module."""
        return isinstance(self.loss, CustomSpec) and self.loss.is_a_learner

    def layout(self, shapes: Shapes) -> ThetaLayout:
        if self.has_own_learner:
            return ThetaLayout(shapes, WholeTheta(self.source(shapes)))
        has_rate = self.lifetime.evolve_rate and self.loss is not None and not self.critic
        policy = self.lifetime.policy_net(shapes) if self.lifetime.gpi else None
        return ThetaLayout(shapes, self.loss, self.critic is not None, has_rate, policy)

    def source(
        self, shapes: Shapes, bounded: Sequence[bool] = (), steps: int = 0, is_endless: bool = False
    ) -> LearnerSource:
        """Its learner, for continuous actions that are `bounded` or not.

        Outside a lifetime, `steps` take the place of its length, and it may go on past them.
        """
        config, loss = self.lifetime.with_pooled_batches(), self.loss
        config = config.in_one_env() if steps else config
        spec = Spec.of(shapes, steps or config.updates * config.steps, config.steps, bounded)
        spec = replace(spec, envs=config.envs)
        if self.baseline:
            return cast(LearnerSource, self.baseline.source(spec, config.hidden))
        if isinstance(loss, CustomSpec) and loss.is_a_learner:
            return LearnerSource(loss, spec)
        if self.critic and loss:
            kind = META_CRITIC if isinstance(loss, MetaCriticSettings) else GUIDED
            return LearnerSource(kind, spec, (loss, self.critic, config.hidden))
        if self.critic:
            return LearnerSource(CRITIC, spec, (self.critic, config.hidden, is_endless))
        numbers = PpoNumbers(
            spec.envs * spec.steps,
            self.ppo_share,
            config.learning_rate,
            config.scale_rewards,
            config.unit_free,
        )
        # It needs `steps` only for the size of a table, so lifetimes can share their code.
        spec = replace(spec, steps=1 << (max(spec.steps, LEAST_TABLE_STEPS) - 1).bit_length())
        form = (config.hidden, config.passes, config.minibatches, self.ppo_share > 0)
        numbers_in_order = (*numbers[:-1], *astuple(self.ppo))
        return LearnerSource(PPO, spec, (self.layout(shapes), *form), numbers_in_order)


class LifetimeJob(NamedTuple):
    """One job: which task to learn, and under which seed."""

    spec: LifetimeSpec
    seed: int
    task_index: int | None = None  # a test task's number, so that kinds of task take turns
    stops_after: int | None = None  # so many updates, if not all; 0 scores the untrained policy
    snapshot_at: tuple[int, ...] = ()  # return the policy as it is after these numbers of updates
    eval_at: tuple[int, ...] = ()  # also score it as it is after these
    greedy_too: bool = False  # also score its most likely actions
    keeps_steps: bool = False  # return those that it learned from

    @property
    def updates(self) -> int:
        return self.spec.lifetime.updates if self.stops_after is None else self.stops_after


def not_compiled(key: str) -> UsageError:
    return UsageError(
        f"{key} needs a lifetime that compiles whole: an environment in gymnax's form, without "
        f"wrappers or --episodes. Use --set {key}={int(key == 'lifetime.envs')}.",
        key,
    )


class TeacherResult(NamedTuple):
    """Of a teacher that acted by itself."""

    task: Any
    score: float
    steps: int
    gates: np.ndarray
    metrics: InfoMetrics = NO_METRICS
    episodes: tuple[Outcome, ...] = ()


class LifetimeResult(NamedTuple):
    task: Any  # as plain data
    score: float  # mean return of the final episodes; NaN if anything was not finite
    curve: np.ndarray  # [updates] return of the latest learning episodes; NaN before the first
    steps: int  # final episodes included
    episode_length: float  # of the final episodes
    kl: float  # mean over updates of KL(acting policy ‖ updated policy)
    physics_s: float
    update_s: float
    snapshots: tuple[Actor | Snapshot, ...]
    gates: np.ndarray | None  # the task's context that a teacher has inferred, at the end
    scores_along: tuple[float, ...] = ()  # at `LifetimeJob.eval_at`; NaN if the lifetime failed
    greedy: float | None = None  # the score of the most likely actions, if asked for and known
    metrics: InfoMetrics = NO_METRICS  # of the final episodes
    greedy_metrics: InfoMetrics = NO_METRICS
    cpu_s: float = math.nan  # of learning, with its physics and without the scoring
    episodes: tuple[Outcome, ...] = ()  # if the lifetime is counted in them
    segments: Sequence[Segment] = ()  # if the job `keeps_steps`


@dataclass(frozen=True)
class PpoShareSettings(Section):
    NAME: ClassVar[str] = "ppo_share"

    start: float = setting(0.0, least=0, most=1)
    """PPO's share of the loss in the first epoch."""
    end: float = setting(0.0, least=0, most=1)
    """Its final share, which every test uses too."""
    span: float = setting(0.125, least=0, most=1)
    """The fraction of the run over which it changes."""

    def at(self, progress: float) -> float:
        return linear(self.start, self.end, self.span, progress)

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.start == self.end:
            yield "while ppo_share.start equals ppo_share.end", ["ppo_share.span"]
