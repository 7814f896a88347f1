"""Reads the `critic` learner's state from checkpoints that hold one critic, or one vector."""

from itertools import pairwise

import numpy as np

from epg.algorithms.evolved.spec import STATE
from epg.core import flat
from epg.learners.critic.spec import CRITICS, USUAL_WIDTH, critic_widths
from epg.learners.protocol import Spec
from epg.nets.moments import Moments
from epg.strategies.protocol import State, entries_under

CRITIC, TARGET = ".networks.critic.", ".networks.target["
OLD_PREFIXES = ("critic.", "history.", STATE + CRITIC, STATE + TARGET)
OPTIMISED = ("weights", "first_moment", "second_moment")
COLUMNS = ("observation", "action", "reward", "next_observation", "terminated", "ended")


def is_old(state: State) -> bool:
    return any(key.startswith(OLD_PREFIXES) for key in state)


def migrated(old: State, fresh: State, spec: Spec, hidden: tuple[int, ...]) -> State:
    """`fresh` is a new learner's state, by path. Each of its critics becomes the old one."""
    stored = entries_under(STATE, old) or _from_a_vector(old, spec, hidden)
    new = {}
    for path, array in stored.items():
        if path.startswith((CRITIC, TARGET)):
            renamed = path.replace("critic.", "critics.").replace("target[", "targets[")
            new |= {renamed.replace("[", f"[{i}][", 1): array for i in range(CRITICS)}
        else:
            new[path] = array
    return fresh | {path: np.asarray(array, fresh[path].dtype) for path, array in new.items()}


def _from_a_vector(old: State, spec: Spec, hidden: tuple[int, ...]) -> State:
    of_policy, of_critic = (
        (spec.observations, *hidden, spec.actions),
        critic_widths(spec, USUAL_WIDTH),
    )
    networks = {f"policy.{part}": of_policy for part in OPTIMISED}
    networks |= {f"critic.{part}": of_critic for part in OPTIMISED} | {"target": of_critic}
    shapes = {
        f"{name}[{depth}][{place}]": shape
        for name, widths in networks.items()
        for depth, (inputs, outputs) in enumerate(pairwise(widths))
        for place, shape in enumerate([(outputs, inputs), (outputs,)])
    } | {"policy.steps": (), "sensitivity": (spec.continuous,), "head_products": (3,)}
    arrays = flat.split(old["critic.vector"], list(shapes.values()))
    new = {f".networks.{name}": array.T for name, array in zip(shapes, arrays, strict=True)}
    new[".networks.critic.steps"], new[".std"] = new[".networks.policy.steps"], old["critic.std"]

    seen, paid = (Moments.stored_in(old, f"history.{name}") for name in ("observation", "reward"))
    terminations, terminal_squares, _, positive, size = old["history.sums"] / paid.rows
    rewards = Moments(
        paid.rows,
        np.array([paid.mean[0], 0, positive, size, terminations]),
        np.array([paid.variance[0], terminal_squares, 0, 0, 0]),
    )
    history = {f"steps.rows.{name}": old[f"history.{name}"] for name in COLUMNS}
    history |= {"steps.added": np.array(paid.rows), "bonus": old["history.bonus"]}
    for name, (rows, mean, variance) in {"observations": seen, "rewards": rewards}.items():
        history |= {
            f"{name}.rows": np.array(rows),
            f"{name}.origin": mean,
            f"{name}.std": variance**0.5,
        }
    for name, length in zip(
        ("current", "shortest", "longest"), old["history.lengths"], strict=True
    ):
        history[f"lengths.{name}"] = length
    return new | {f".history.{path}": array for path, array in history.items()}
