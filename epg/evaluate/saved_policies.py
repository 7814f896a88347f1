"""Saves the policies that a test's lifetimes or adaptations ended with, as theta files."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from epg.algorithms.maml.driver import LOG_STD
from epg.core.custom_code import find
from epg.core.errors import UsageError
from epg.evaluate.loss import LossTarget
from epg.evaluate.policy import AdaptingTarget
from epg.evaluate.result import EvalResult, EvalTarget
from epg.rl.network import Actor
from epg.rollout.policy import Policy
from epg.runs.config.layers import resolve
from epg.runs.thetas import ancestry, archive, shipped, theta_file
from epg.runs.thetas.trust import code_named_in, remember

STORED_AS = "ppo"  # whose theta is a network with its noise and normaliser, as theirs is


def refuse_unfit(folder: Path, targets: list[EvalTarget]) -> None:
    if len(targets) > 1:
        raise UsageError("--policies saves those of one theta on one family. Test them in turn.")
    if not targets[0].LEARNS:
        raise UsageError(
            f"{shipped.label(targets[0].theta.path)} is a finished policy, so --policies has "
            "nothing to save. epg.load_policy opens it as it is."
        )
    if not isinstance(targets[0], LossTarget | AdaptingTarget):
        raise UsageError(
            f"{targets[0].theta.path} adapts in its memory, not in its weights, so --policies has "
            "nothing to save. epg.load_policy opens it as it is."
        )
    is_own = isinstance(target := targets[0], LossTarget) and target.spec.has_own_learner
    if is_own and not hasattr(
        find(name := target.theta.meta["settings"]["lifetime"]["loss"]), "policy"
    ):
        raise UsageError(
            f"{name} has no method `policy`, so --policies has no network to save. "
            "--algo evolved saves a learner's whole state."
        )
    if any(folder.glob("task_*.npz")):
        raise UsageError(f"{folder} already holds policies. Choose another folder.")


def save(folder: Path, result: EvalResult) -> None:
    """A task whose learning failed has no file."""
    remember(code_named_in({"task": result.target.task.values()}))  # they have learned in it
    for final in result.learned:
        assert isinstance(result.target, LossTarget | AdaptingTarget)
        assert isinstance(final.actor, Actor)
        policy, task = result.target.policy_of(final.actor), result.tasks[final.task_index]
        sections = {"task": policy.task.values(), "policy": policy.settings.values()}
        meta = theta_file.meta_of(
            resolve([sections | {"run": {"algo": STORED_AS}}]), asdict(policy.shapes), 0, 0
        )
        meta[theta_file.LEARNED_ON] = {"task": task, "seed": final.seed, "turn": final.task_index}
        meta[ancestry.STARTED_FROM] = ancestry.record_of(result.target.theta)
        with archive.atomic_write(folder / f"task_{final.task_index + 1}.npz") as file:
            archive.write(file, meta, _arrays_of(policy, final.actor))


def _arrays_of(policy: Policy, actor: Actor) -> dict[str, np.ndarray]:
    arrays = {"theta": actor.weights[: policy.theta_size], LOG_STD: np.log(actor.std)}
    return arrays | policy.moments.arrays()
