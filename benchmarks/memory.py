"""Peak memory of `mpirun -n 8 python -m epg.launch --loss paper`, from an empty cache.

RSS counts a shared library once for each process that maps it; PSS counts it once in all.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from epg.core.errors import STOPPED_EARLY

TARGET_GIB = 4.0
EPOCHS = 15  # past the end of the PPO share, where a second update is compiled


def main() -> int:
    mpirun = Path(sys.executable).with_name("mpirun")
    command = [mpirun, "-n", "8", sys.executable, "-m", "epg.launch", "--loss=paper"]
    command.append(f"--stop-after={EPOCHS}")
    rss = pss = 0.0
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"XDG_CACHE_HOME": folder}
        job = psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess):
                sizes = [each.memory_full_info() for each in (job, *job.children(recursive=True))]
                rss = max(rss, sum(size.rss for size in sizes) / 2**30)
                pss = max(pss, sum(size.pss for size in sizes) / 2**30)
            time.sleep(0.5)
    if job.returncode != STOPPED_EARLY:
        sys.exit(f"The run ended with status {job.returncode}.")
    print(
        f"8 ranks, {EPOCHS} epochs: peak PSS {pss:.2f} GiB, RSS {rss:.2f} GiB (target {TARGET_GIB})"
    )
    return int(rss > TARGET_GIB)


if __name__ == "__main__":
    sys.exit(main())
