"""The table of docs/results.md. Runs go to runs/reproduce, and continue if started again."""

import json
import subprocess
import sys
from pathlib import Path

MPIRUN = Path(sys.executable).with_name("mpirun")
EPG = [sys.executable, "-m", "epg.launch"]
FOLDER = Path("runs/reproduce")
TEST_TASKS = 48

# name, ranks, options, seeds. Settings were chosen on seeds from 100 up.
RUNS = [
    ("quickstart", 2, ["--preset=quickstart"], (0, 1, 2)),
    ("default", 8, [], (0,)),
]


def table_row(name: str, ranks: int, options: list[str], seed: int) -> str:
    out = FOLDER / f"{name}-{seed}"
    train = [*EPG, *options, f"--seed={seed}", "--resume", "--out", out]
    subprocess.run([MPIRUN, "-n", str(ranks), *train], check=True, stdout=sys.stderr)
    test = [*EPG, "test", out, f"--tasks={TEST_TASKS}", "--against=ppo", "--json"]
    report = json.loads(subprocess.run(test, check=True, stdout=subprocess.PIPE).stdout)
    cells = [
        "{:.0f} ({:.0f} to {:.0f})".format(result["mean"], *result["ci95"])
        for result in map(report["results"].get, ("theta", "before", "ppo"))
    ]
    return f"| {name}, {report['env']} | {seed} | {' | '.join(cells)} |"


def main() -> None:
    rows = [table_row(*run, seed) for *run, seeds in RUNS for seed in seeds]
    print("| Run | Seed | `theta` | `before` | `ppo` |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
