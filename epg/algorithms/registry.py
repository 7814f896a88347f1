"""The algorithms by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from epg.algorithms import epg, meta_gradient, off_policy, on_policy, policy_search
from epg.algorithms.driver import Driver, Export
from epg.algorithms.outer_steps import MamlSettings, MultitaskSettings, PrompSettings
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learning.off_policy_recipe import DdpgSettings, DqnSettings, Td3Settings
from epg.learning.on_policy_recipe import PpoRunSettings, TrpoSettings, VpgSettings
from epg.parallel.executor import Executor


class Algorithm(NamedTuple):
    summary: str
    sections: tuple[type[Section], ...]  # beside the shared ones, its strategy's and its loss's
    build: Callable[[Settings, int, Executor, Shapes, Export | None], Driver]
    makes_a_loss: bool = False  # otherwise its theta is a policy


def _policy_search(summary: str) -> Algorithm:
    """Its strategy has its name."""
    return Algorithm(summary, policy_search.SECTIONS, policy_search.build)


def _learner(driver: Any, own: type[Section], summary: str) -> Algorithm:
    """`driver` is its module."""
    return Algorithm(summary, (*driver.SECTIONS, own), partial(driver.build, own))


ALGORITHMS = {
    "epg": Algorithm(
        "Evolved Policy Gradients: evolve a loss that trains fresh policies",
        epg.SECTIONS,
        epg.build,
        makes_a_loss=True,
    ),
    "es": _policy_search("evolve a policy with mirrored noise, ranks and Adam"),
    "ars": _policy_search("Augmented Random Search for a policy, by default a linear one"),
    "ga": _policy_search("a genetic algorithm for a policy, with lineages and novelty search"),
    "cma": _policy_search("CMA-ES for a policy, with a full or a diagonal covariance"),
    "vpg": _learner(on_policy, VpgSettings, "the vanilla policy gradient, with GAE"),
    "ppo": _learner(
        on_policy, PpoRunSettings, "PPO with clipping, a KL penalty, DPO or an evolved loss"
    ),
    "trpo": _learner(on_policy, TrpoSettings, "Trust Region Policy Optimisation"),
    "ddpg": _learner(
        off_policy, DdpgSettings, "Deep Deterministic Policy Gradient, for continuous actions"
    ),
    "td3": _learner(
        off_policy, Td3Settings, "DDPG with twin critics, target noise and a delayed policy"
    ),
    "dqn": _learner(off_policy, DqnSettings, "deep Q-learning, for one discrete action"),
    "maml": _learner(
        meta_gradient, MamlSettings, "MAML and Meta-SGD: a policy that adapts in a gradient step"
    ),
    "promp": _learner(meta_gradient, PrompSettings, "Proximal Meta-Policy Search, for the same"),
    "multitask": _learner(
        meta_gradient, MultitaskSettings, "their control: one policy for all tasks, then fine-tuned"
    ),
}
