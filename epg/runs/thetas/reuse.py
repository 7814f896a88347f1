"""Uses a saved theta anew: the settings that it brings, and whether it fits an environment."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import cast

import numpy as np

from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.evolved.spec import FinishedLearner
from epg.algorithms.maml.driver import FACTORS, LOG_STD
from epg.algorithms.maml.spec import AdaptSettings, InnerLoop, MetaParams
from epg.algorithms.multi_agent.team import Team
from epg.algorithms.protocol import Export
from epg.algorithms.rl2.driver import with_first_reward
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError
from epg.core.settings import Settings, Table
from epg.core.shapes import JointShapes, Shapes
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.spec import SIZE as CRITIC_SIZE
from epg.learners.critic.spec import CriticSettings
from epg.learners.theta import INITIAL_THETA
from epg.rl.moments import Moments
from epg.rollout.policy import Policy, PolicySettings
from epg.runs.config.layers import resolve
from epg.runs.config.secrets import refuse_missing_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.thetas import shipped, theta_file
from epg.runs.thetas.archive import DamagedFileError
from epg.runs.thetas.theta_file import (
    Theta,
    entry_of,
    inheritable,
    is_a_learner,
    is_a_loss,
    load,
    saved_shapes,
    settings_of,
)
from epg.runs.thetas.trust import require_trust
from epg.strategies.registry import STRATEGIES
from epg.tasks.settings import TaskSettings

ONLY_FOR_TRAINING = ("critic.start", "guided.origin", "task.repeatable")

OWN = "module:Name"  # as a kind of loss


def inherited_layer(theta: Theta, asked: Table) -> Table:
    """The settings under which `theta` computes what was evolved, to lie under `asked`."""
    saved = settings_of(theta)
    layer, kinds = inheritable(saved), {True: "a loss", False: "a policy"}
    if "algo" in asked.get("run", {}) and is_a_loss(asked) != is_a_loss(saved):
        algo = asked["run"]["algo"]
        verb = "evolves" if is_a_loss(asked) or algo in STRATEGIES else "trains"
        advice = " It takes a loss with --loss." if entry_of(asked).takes_a_loss else ""
        raise UsageError(
            f"{theta.path} is {kinds[is_a_loss(saved)]}, and {algo} {verb} "
            f"{kinds[is_a_loss(asked)]}.{advice}",
            "run.init",
            "run.algo",
        )
    if "algo" in asked.get("run", {}) and is_a_learner(saved):
        raise UsageError(
            f"{theta.path} is a state of {saved['lifetime']['loss']}, and no network.",
            "run.init",
        )
    if is_a_loss(saved):
        loss = layer["lifetime"]["loss"]
        if (other := asked.get("lifetime", {}).get("loss", loss)) != loss:
            raise UsageError(
                f"{theta.path} is a theta of the {loss} loss, and cannot be one of {other}.",
                "run.init",
                "lifetime.loss",
            )
    else:
        layer["run"] = {"algo": saved["run"]["algo"]}
        if (
            not theta.meta["shapes"]["continuous"]
            and asked.get("run", {}).get("algo", "sac") != "sac"
        ):
            layer["policy"]["squash"] = False  # which sac has by default, to no effect
        if "algo" in asked.get("run", {}):
            for name in {*entry_of(saved).policy_sections} - {*entry_of(asked).policy_sections}:
                del layer[name]
    if asked.get("task", {}).get("env") not in (None, theta.meta["env"]):
        layer["task"] = {}  # they were about another environment
    elif saved.get("mixture", {}).get("updates") and "updates" not in asked.get("lifetime", {}):
        layer["mixture"] = dict(saved["mixture"])
    return layer


def policy_of(theta: Theta, settings: Settings, shapes: Shapes) -> Policy:
    """Refuse a theta that is not the weights of this policy."""
    settings, shapes = entry_of(settings.table()).as_seen(settings, shapes)
    task = settings[TaskSettings]
    if saved_shapes(theta) != shapes:
        raise _made_for_others(theta, task, shapes)
    if is_a_learner(theta.meta["settings"]):
        return cast(Policy, FinishedLearner.stored_in(theta.arrays, settings, shapes))
    task = with_first_reward(task, theta.arrays)
    policy = Policy(task, settings[PolicySettings], shapes, Moments.stored_in(theta.arrays))
    _refuse_other_size(theta, policy.theta_size)
    return policy


def team_of(theta: Theta, settings: Settings, shapes: JointShapes) -> Team:
    """The policies must be the same, but the number of their agents may differ."""
    saved = getattr(saved_shapes(theta), "policies", {})
    if list(saved.items()) != list(shapes.policies.items()):
        raise _made_for_others(theta, settings[TaskSettings], shapes)
    _refuse_other_size(theta, sum((team := Team.of(settings, shapes)).sizes))
    return team


def _made_for_others(theta: Theta, task: TaskSettings, shapes: Shapes) -> UsageError:
    advice = f"Use it with {theta.meta['env']}."
    if task.env == theta.meta["env"]:
        advice = (
            "Leave its [task] settings as they were. Only rl2 can go on with a policy from rl2."
        )
    return UsageError(
        f"{theta.path} is a policy for {saved_shapes(theta)}, but {task.env} has {shapes}. {advice}"
    )


def _refuse_other_size(theta: Theta, needed: int) -> None:
    if theta.theta.size != needed:
        raise UsageError(
            f"{theta.path} has {theta.theta.size} numbers, but these [policy] settings need "
            f"{needed}. Leave them as the theta has them."
        )


def inner_loop_of(theta: Theta, settings: Settings, shapes: Shapes) -> InnerLoop:
    inner_loop = InnerLoop(policy_of(theta, settings, shapes), settings[AdaptSettings])
    inner_loop.refuse_unfit()
    if inner_loop.settings.learn_step_sizes and FACTORS not in theta.arrays:
        raise UsageError(
            f"{theta.path} has learned no step sizes. Leave adapt.learn_step_sizes out."
        )
    return inner_loop


def meta_params_of(theta: Theta, inner_loop: InnerLoop) -> MetaParams:
    weights = np.concatenate([theta.theta, theta.arrays[LOG_STD]])
    return inner_loop.params(weights, theta.arrays.get(FACTORS, 1.0))


def fit_settings(theta: Theta, settings: Settings, shapes: Shapes) -> Settings:
    """Refuse a theta made for other shapes. For the original's, the size tells if it has gpi."""
    if isinstance(shapes, JointShapes):
        team_of(theta, settings, shapes)
        return settings
    if not is_a_loss(theta.meta["settings"]):
        policy_of(theta, settings, shapes)
        return settings
    env, made_for = settings[TaskSettings].env, saved_shapes(theta)
    with_gpi = settings.replacing(replace(settings[LifetimeSettings], gpi=True))
    if made_for is None and theta.theta.size == deployed_spec(with_gpi).layout(shapes).size:
        return with_gpi
    needed = deployed_spec(settings).layout(shapes).size
    if made_for not in (None, shapes) and not settings[LifetimeSettings].is_portable:
        raise UsageError(
            f"{theta.path} has {theta.theta.size} numbers for {made_for}, but {env} needs "
            f"{needed} for {shapes}. Use it with {theta.meta['env']}."
        )
    if theta.theta.size != needed:
        raise UsageError(
            f"{theta.path} has {theta.theta.size} numbers, but {env} ({shapes}) needs {needed}. "
            f"Check --env, [lifetime] and the settings of {settings[LifetimeSettings].loss}."
        )
    return settings


def starts_from_portable(settings: Table) -> bool:
    """Whether a run does, unless it has `--init`."""
    return bool(settings.get(CriticSettings.NAME, {}).get("start") == "portable")


def portable_start(settings: Settings, shapes: Shapes) -> Export | None:
    """What a new run starts from, if that is the shipped `portable` theta."""
    if not starts_from_portable(settings.table()):
        return None
    spec = deployed_spec(settings)
    vector = draw_theta(spec, shapes, settings[RunSettings].seed)
    vector[spec.layout(shapes).base] = load(shipped.thetas()["portable"]).theta
    return Export(vector, asdict(shapes))


def initial_theta_of(theta: Theta, spec: LifetimeSpec, shapes: Shapes) -> np.ndarray | None:
    """The theta that its evolution started from. A file that lacks it may tell it by its seed."""
    if INITIAL_THETA in theta.arrays:
        return theta.arrays[INITIAL_THETA]
    run = RunSettings.read(theta.meta["settings"].get("run", {}))
    if run.init or spec.critic or saved_shapes(theta) is None:
        return None
    return draw_theta(spec, shapes, run.seed)


def starting_point(theta: Theta, settings: Settings, shapes: Shapes) -> Export:
    """A survey holds for the family that it measured. Another must be surveyed anew."""
    vector = theta.theta
    if is_a_loss(theta.meta["settings"]) and settings[TaskSettings].env != theta.meta["env"]:
        vector = deployed_spec(settings).layout(shapes).without_survey(vector)
    return Export(vector, asdict(shapes), theta.arrays)


def advice_for(kinds: Sequence[str]) -> str:
    commands = " or ".join(f"`epg train --loss {kind}`" for kind in kinds)
    return f"Give {'portable, or ' * ('critic' in kinds)}the path of a theta from {commands}."


def portable_loss(
    theta: Theta, kinds: Sequence[str], user: str, trust: bool = False
) -> tuple[np.ndarray, Settings]:
    """Return the loss's own numbers, and its settings. `user` takes only these `kinds` of loss."""
    name, advice = shipped.label(theta.path), advice_for(kinds)
    if not theta_file.is_a_loss(theta.meta["settings"]):
        taken = ", which --init takes" * (user == "ppo")
        raise UsageError(f"{name} is a policy{taken}, and not a loss. {advice}")
    saved = resolve([theta_file.settings_of(theta)])
    lifetime = saved[LifetimeSettings]
    if not lifetime.is_portable:
        kind = f"the {lifetime.loss} loss" + " with lifetime.gpi" * lifetime.gpi
        raise UsageError(
            f"{name} is a theta of {kind}, which is not portable: its weights are tied to the "
            f"observations and actions of {theta.meta['env'] or 'one family'}. {advice}"
        )
    if (OWN if is_custom(lifetime.loss) else lifetime.loss) not in kinds:
        raise UsageError(
            f"{name} is a theta of the {lifetime.loss} loss, which {user} cannot use. {advice}"
        )
    if is_custom(lifetime.loss):
        require_trust(theta.path, table := {"lifetime": lifetime.values()}, {}, trust)
        refuse_missing_secrets(theta.path, table)
        return theta.theta, saved
    is_credit = lifetime.loss == "credit"
    # The factor on a lifetime's step size is no part of the loss.
    vector = theta.theta[: len(theta.theta) - (is_credit and lifetime.evolve_rate)]
    if len(vector) != (saved[CreditSettings].size if is_credit else CRITIC_SIZE):
        raise DamagedFileError(
            theta.path, "its theta does not have the size that its settings need"
        )
    return vector, saved
