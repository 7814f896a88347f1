"""How training counts failed lifetimes, episodes and tasks, and when it gives up."""

import math

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.errors import FAILURE_CAUSES, EpgError
from epg.core.statistics import pessimistic_mean
from epg.strategies.protocol import State

RECENT_FAILURES, FAILED_EPOCHS = "recent_failures", "failed_epochs"  # in a state
WINDOW = 100
TOLERATED_SHARE = 0.75
MOST_FAILED_EPOCHS = 20
ADVICE = (
    "Check the environment with `epg doctor`, or lower the step sizes. The epochs before are saved."
)


def return_metrics(returns: np.ndarray) -> Metrics:
    """Failures lower the mean. The lowest and the highest are of the rest."""
    return {
        "return_mean": pessimistic_mean(returns),
        "return_min": float(np.fmin.reduce(returns)),
        "return_max": float(np.fmax.reduce(returns)),
    }


def track_failures(state: State, failed: np.ndarray) -> State:
    """Return the state's entry, or stop the run if failing is clearly the rule.

    `failed` has, for each new task, the share of its jobs that failed. A few tasks may all fail
    by chance, so the share must be two standard errors above what is tolerated.
    """
    recent = np.concatenate([state.get(RECENT_FAILURES, ()), failed])[-max(WINDOW, len(failed)) :]
    error = math.sqrt(TOLERATED_SHARE * (1 - TOLERATED_SHARE) * len(recent))
    if recent.sum() > TOLERATED_SHARE * len(recent) + 2 * error:
        raise EpgError(
            f"{recent.mean():.0%} of the latest {len(recent)} tasks failed: {FAILURE_CAUSES}. "
            + ADVICE
        )
    return {RECENT_FAILURES: recent[-WINDOW:]}


def track_failed_episodes(state: State, failed: np.ndarray) -> State:
    """The same for a learner, which is given time to learn from them, however many it plays.

    It is stopped only once nothing but failures has come of many epochs in a row.
    """
    epochs = int(state.get(FAILED_EPOCHS, 0))
    if len(failed):
        epochs = epochs + 1 if failed.all() else 0
    if epochs >= MOST_FAILED_EPOCHS:
        raise EpgError(
            f"every episode of the latest {epochs} epochs failed: {FAILURE_CAUSES}. {ADVICE}"
        )
    return {FAILED_EPOCHS: np.array(epochs)}
