"""The tables of docs/results.md. The exit status is 1 if a target is missed."""

import sys
from typing import Any

from experiments import evolved, policy_row, print_policies

# The run whose `credit` loss PPO is given.
HOPPERS = {"task.env": "DirHopper,RandomHopper", "task.integrator": "implicitfast"}
HOPPERS |= {"lifetime.learning_rate": 0.001}
TARGETS = {
    ("ppo", "CartPole-v1"): 490,
    ("trpo", "CartPole-v1"): 490,
    ("vpg", "CartPole-v1"): 450,
    ("ppo", "CartPoleNoVel-v1"): 450,
    ("ppo", "Hopper-v5"): 2100,
    ("trpo", "Hopper-v5"): 3000,
    ("ddpg", "Pendulum-v1"): -200,
    ("td3", "Pendulum-v1"): -200,
    ("sac", "Pendulum-v1"): -170,
    ("dqn", "CartPole-v1"): 450,
}
BLIND = ("ppo", "CartPoleNoVel-v1")
NO_MEMORY = {"policy.memory": 0}


def variants() -> dict[str, dict[str, Any]]:
    """Of `ppo` on the hopper. Nothing else is changed, or tuned for them."""
    return {
        "kl": {"set": {"ppo.objective": "kl"}},
        "dpo": {"set": {"ppo.objective": "dpo"}},
        "credit": {"loss": str(evolved("credit-hoppers", loss="credit", epochs=30, set=HOPPERS))},
    }


def main() -> bool:
    rows = [policy_row(algo, env, target) for (algo, env), target in TARGETS.items()]
    print_policies(rows)
    blind = policy_row(*BLIND, variant="no-memory", set=NO_MEMORY)
    others = [
        policy_row("ppo", "Hopper-v5", variant=name, **own) for name, own in variants().items()
    ]
    print_policies([blind, *others])
    return all(row.is_met for row in rows) and blind.median < TARGETS[BLIND]


if __name__ == "__main__":
    sys.exit(0 if main() else "A target was missed.")
