"""PPO's and TRPO's updates on a JAX device, against machine code on one core. It needs a GPU."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from experiments import print_table

import epg

SIZES = {
    "64 x 64, minibatches of 64": {},
    "256 x 256, minibatches of 512": {"policy.hidden": [256, 256], "update.minibatch": 512},
    "1,024 x 1,024, minibatches of 2,048": {
        "policy.hidden": [1024, 1024],
        "update.minibatch": 2048,
    },
}


def train(algo: str, settings: dict[str, Any], devices: int, epochs: int, env: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"on_policy.devices": devices}
        out = Path(folder, "run")
        return epg.train(algo=algo, env=env, epochs=epochs, set=settings, workers=4, out=out)


def main() -> None:
    rows = []
    for algo in ("ppo", "trpo"):
        for name, settings in SIZES.items():
            runs = [train(algo, settings, devices, 6, "RandomPendulum") for devices in (0, 1)]
            core, device = (np.median([r["learning_s"] for r in x.history[1:]]) for x in runs)
            ours, theirs = (run.history[0]["kl_after"] for run in runs)
            figures = f"{core:.3f}", f"{device:.3f}", f"{core / device:.1f}"
            rows.append([algo, name, *figures, f"{abs(theirs / ours - 1):.0e}"])
    learned = [train("ppo", {}, 1, 49, "CartPole-v1") for _ in range(2)]
    print_table(["", "Policy", "One core, s", "Device, s", "Ratio", "First KL differs by"], rows)
    print("CartPole-v1 on the device:", [run.history[-1]["test_return"] for run in learned])
    print("Both runs are equal:", np.array_equal(*(run.theta for run in learned)))


if __name__ == "__main__":
    main()
