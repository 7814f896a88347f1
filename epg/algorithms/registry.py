"""The algorithms by name. A new one is a folder beside this file, and an entry here."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from epg.algorithms.common.learner import build_alone
from epg.algorithms.epg import builder as epg
from epg.algorithms.evolution import policy_search
from epg.algorithms.evolved import driver as evolved
from epg.algorithms.maml import driver as maml
from epg.algorithms.maml.update import MamlSettings, MultitaskSettings, PrompSettings
from epg.algorithms.multi_agent import driver as multi_agent
from epg.algorithms.multi_agent import policy_search as multi_agent_search
from epg.algorithms.off_policy import deterministic as off_policy
from epg.algorithms.off_policy.spec import DdpgSettings, DqnSettings, Td3Settings
from epg.algorithms.on_policy import driver as on_policy
from epg.algorithms.on_policy.spec import PpoRunSettings, TrpoSettings, VpgSettings
from epg.algorithms.protocol import Driver, Export, Sizes
from epg.algorithms.rl2 import driver as rl2
from epg.algorithms.sac import driver as sac
from epg.core.errors import UsageError
from epg.core.settings import Section, Settings
from epg.core.shapes import JointShapes, Shapes
from epg.parallel.executor import Executor

ThetaKind = Literal["loss", "policy", "adapting policy", "policy for trials"]
Builder = Callable[[Settings, int, Executor, Any, Export | None], Driver]  # with a seed and shapes


class Algorithm(NamedTuple):
    summary: str
    kind: ThetaKind  # of what it saves, which says how that is tested
    sections: tuple[type[Section], ...]  # beside the shared ones, its strategy's and its loss's
    build: Builder
    sizes: Callable[[Settings, Shapes], Sizes]
    parallel_jobs: Callable[[Settings], tuple[int, str]]  # how many run at once, and their name
    build_for_agents: Builder | None = None  # if it can train several in one environment
    takes_a_loss: bool = False  # --loss names a saved theta, and goes to the section of its name
    policy_sections: tuple[str, ...] = ()  # that say how its policy is used, beside [policy]
    # The task and the shapes that its policy meets, if those are not the environment's own.
    as_seen: Callable[[Settings, Shapes], tuple[Settings, Shapes]] = lambda x, y: (x, y)


def _entry(
    module: Any,
    summary: str,
    method: type[Section] | None = None,
    kind: ThetaKind = "policy",
    **more: Any,
) -> Algorithm:
    """Where a module serves several algorithms, `method` is the section of this one.

    A module has `build`, or else `build_learner`, which serves one agent or several.
    """
    methods = [method] if method else []
    if hasattr(module, "build_learner"):
        learner = partial(module.build_learner, *methods)
        build = partial(build_alone, learner)
        more["build_for_agents"] = partial(multi_agent.build, learner)
    else:
        build = partial(module.build, *methods)
    sections = (*module.SECTIONS, *methods)
    return Algorithm(summary, kind, sections, build, module.sizes, module.parallel_jobs, **more)


_meta_learner = partial(_entry, maml, kind="adapting policy", policy_sections=("adapt",))

ALGORITHMS = {
    "epg": _entry(
        epg, "Evolved Policy Gradients: evolve a loss that trains fresh policies", kind="loss"
    ),
    # Each of these four has the strategy of its name.
    "es": _entry(
        policy_search,
        "evolve a policy with mirrored noise, ranks and Adam",
        build_for_agents=multi_agent_search.build,
    ),
    "ars": _entry(policy_search, "Augmented Random Search for a policy, by default a linear one"),
    "ga": _entry(
        policy_search, "a genetic algorithm for a policy, with lineages and novelty search"
    ),
    "cma": _entry(policy_search, "CMA-ES for a policy, with a full or a diagonal covariance"),
    "vpg": _entry(on_policy, "the vanilla policy gradient, with GAE", VpgSettings),
    "ppo": _entry(
        on_policy,
        "PPO with clipping, a KL penalty, DPO or an evolved loss",
        PpoRunSettings,
        takes_a_loss=True,
    ),
    "trpo": _entry(on_policy, "Trust Region Policy Optimisation", TrpoSettings),
    "ddpg": _entry(
        off_policy, "Deep Deterministic Policy Gradient, for continuous actions", DdpgSettings
    ),
    "td3": _entry(
        off_policy, "DDPG with twin critics, target noise and a delayed policy", Td3Settings
    ),
    "dqn": _entry(off_policy, "deep Q-learning, for one discrete action", DqnSettings),
    "sac": _entry(sac, "soft actor-critic, for continuous and discrete actions"),
    "evolved": _entry(
        evolved,
        "train one policy, for as long as you like, under an evolved loss",
        takes_a_loss=True,
    ),
    "maml": _meta_learner(
        "MAML and Meta-SGD: a policy that adapts in a gradient step", MamlSettings
    ),
    "promp": _meta_learner("Proximal Meta-Policy Search, for the same", PrompSettings),
    "multitask": _meta_learner(
        "their control: one policy for all tasks, then fine-tuned", MultitaskSettings
    ),
    "rl2": _entry(
        rl2,
        "RL²: a recurrent policy that adapts over a task's episodes",
        kind="policy for trials",
        policy_sections=("rl2",),
        as_seen=rl2.as_seen,
    ),
}


def builder_for(algo: str, env: str, shapes: Shapes) -> Builder:
    refuse_several_agents(algo, env, shapes)
    entry = ALGORITHMS[algo]
    return (isinstance(shapes, JointShapes) and entry.build_for_agents) or entry.build


def refuse_several_agents(algo: str, env: str, shapes: Shapes) -> None:
    """Unless the algorithm can take them."""
    *some, last = able = [name for name, entry in ALGORITHMS.items() if entry.build_for_agents]
    if isinstance(shapes, JointShapes) and algo not in able:
        raise UsageError(
            f"{env} has several agents, which {algo} cannot take. "
            f"Use --algo {', '.join(some)} or {last}.",
            "run.algo",
            "task.env",
        )
