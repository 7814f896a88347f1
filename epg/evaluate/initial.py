"""The row `initial` for a policy that adapts, or whose run began with `--init`."""

from dataclasses import replace
from typing import Any

from epg.evaluate.policy import AdaptingTarget, PolicyTarget
from epg.evaluate.result import EvalResult, EvalTarget
from epg.evaluate.tester import Tester
from epg.evaluate.trials import TrialTarget
from epg.nets.moments import Moments
from epg.runs.folder import RunFolder
from epg.runs.recorder import SNAPSHOT
from epg.thetas import theta_file
from epg.thetas.theta_file import Theta


def with_initial(tester: Tester, result: EvalResult) -> EvalResult:
    """It is left as it is unless theta lies in a run's folder, beside that run's start."""
    theta = result.target.theta
    if not (RunFolder.of_theta(theta.path) and "initial" not in result.scores):
        return result
    if not (file := theta.path.with_name(f"{SNAPSHOT.format(0)}.npz")).exists():
        return result
    alone = replace(tester, against=(), keeps=0, pools=True)
    initial = _under(result.target, theta_file.load(file)).evaluate(alone)
    description = "the policy that its run started from, with the same settings"
    return replace(
        result,
        scores=result.scores | {"initial": initial.scores["theta"]},
        metrics=result.metrics | {"initial": initial.metrics["theta"]},
        rows=result.rows | {"initial": description},
        episodes=result.episodes and {**result.episodes, "initial": initial.episodes["theta"]},
    )


def _under(target: Any, theta: Theta) -> EvalTarget:
    """A policy's normaliser is part of its theta."""
    changes: dict[str, Any] = {"theta": theta}
    if isinstance(target, PolicyTarget | TrialTarget):
        changes["policy"] = replace(target.policy, moments=Moments.stored_in(theta.arrays))
    elif isinstance(target, AdaptingTarget):
        policy = replace(target.inner_loop.policy, moments=Moments.stored_in(theta.arrays))
        changes["inner_loop"] = replace(target.inner_loop, policy=policy)
    changed: EvalTarget = replace(target, **changes)
    return changed
