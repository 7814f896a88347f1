"""Finds out whether a launcher started us. MPI is loaded only if one did."""

import os
import sys
from typing import Any

from epg.core.errors import UsageError

# A launcher inside a SLURM step overrides the step, so the order matters.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")


def join_world() -> Any:
    """Return MPI's world, or None if this process is alone."""
    launched = _first_number(SIZE_VARIABLES)
    size_unknown = launched is None and _first_number(RANK_VARIABLES[:-1]) is not None
    if not ((launched or 1) > 1 or size_unknown or "mpi4py.MPI" in sys.modules):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            "a launcher started this process, but no MPI library can be loaded. Load your "
            "cluster's MPI module, or install one with `pip install mpich`."
        ) from error
    if MPI.COMM_WORLD.size > 1:
        return MPI.COMM_WORLD
    if (launched or 1) > 1:
        raise UsageError(
            f"the launcher started {launched} ranks, but {MPI.get_vendor()[0]} sees only one. "
            "Use the mpirun that belongs to this MPI library."
        )
    return None


def own_rank() -> int:
    """This process's rank: MPI's if it has a world, otherwise the launcher's word."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        return int(mpi.COMM_WORLD.rank)
    return _first_number(RANK_VARIABLES) or 0


def _first_number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)
