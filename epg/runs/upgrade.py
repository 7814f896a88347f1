"""Brings what earlier versions stored up to date: settings, and a checkpoint's state."""

import os
from itertools import pairwise

import numpy as np

from epg.algorithms.evolved.spec import STATE
from epg.core import flat
from epg.core.settings import Table
from epg.core.shapes import Shapes
from epg.learners.critic.spec import CRITICS, USUAL_WIDTH, critic_widths
from epg.rl.moments import Moments
from epg.strategies.protocol import State, entries_under

# What epg did before it had these keys, and so what settings that were stored without them mean.
BEFORE: Table = {
    "lifetime": {"unit_free": False},
    "policy": {"unit_free": False},
    "paper": {"scale_rewards": False},
    "guided": {"base": "credit"},
    "evolved": {"width": 64},
    "sac": {"interactions": 0},
}
# These shipped thetas were of `guided`, and those now have "Guided" before their names.
ONCE_GUIDED = "DirHalfCheetah DirHopper GoalAnt RandomHopper RandomReacher RandomWalker"

# In a state of `evolved` that has one critic, as arrays or as one vector
CRITIC, TARGET = ".networks.critic.", ".networks.target["
OLD_PREFIXES = ("critic.", "history.", STATE + CRITIC, STATE + TARGET)
OPTIMISED = ("weights", "first_moment", "second_moment")
COLUMNS = ("observation", "action", "reward", "next_observation", "terminated", "ended")
INTEGERS = (".added", ".rows", ".terminated", ".ended")


def is_stored(table: Table) -> bool:
    """Whether epg wrote it. A user's own config has no reason to set this key."""
    return "schedule_epochs" in table.get("run", {})


def upgraded_settings(table: Table) -> Table:
    """Those of a theta, a checkpoint, or a run's config.toml."""
    init, loss = table.get("run", {}).get("init"), table.get("lifetime", {}).get("loss")
    if loss == "guided" and init in ONCE_GUIDED.split() and not os.path.exists(init):
        table = table | {"run": table["run"] | {"init": f"Guided{init}"}}
    if not is_stored(table) or "critic" in table:
        return table
    return table | {name: BEFORE[name] | table[name] for name in table.keys() & BEFORE}


def upgraded_state(old: State, table: Table) -> State:
    """Each of `evolved`'s critics becomes the stored one."""
    is_of_the_critic = table["run"].get("algo") == "evolved" and "lifetime" not in table
    if not (is_of_the_critic and any(key.startswith(OLD_PREFIXES) for key in old)):
        return old
    new = {key: array for key, array in old.items() if not key.startswith(OLD_PREFIXES)}
    stored = entries_under(STATE, old) or {
        path: np.asarray(array, np.int32 if path.endswith(INTEGERS) else np.float32)
        for path, array in _from_a_vector(old, table["policy"]["hidden"]).items()
    }
    for path, array in stored.items():
        if path.startswith((CRITIC, TARGET)):
            renamed = path.replace("critic.", "critics.").replace("target[", "targets[")
            new |= {STATE + renamed.replace("[", f"[{i}][", 1): array for i in range(CRITICS)}
        else:
            new[STATE + path] = array
    return new


def _from_a_vector(old: State, hidden: tuple[int, ...]) -> State:
    options = old["history.action"].shape[1] - (continuous := len(old["critic.std"]))
    spec = Shapes(old["history.observation"].shape[1], continuous, (options,))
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
