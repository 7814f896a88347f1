"""Finds out whether a launcher started us. MPI is loaded only if one did."""

import os
import re
import shutil
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from epg.core.errors import UsageError

# A launcher inside a SLURM step overrides the step, so the order matters.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "ORTE_", "PALS_", "HYDI_", "MPI_LOCAL")
HOW_TO_GET_MPI = "Load your cluster's MPI module, or install one with `pip install mpich`."


def join_world() -> Any:
    """Return MPI's world, or None if this process is alone."""
    launched = _first_number(SIZE_VARIABLES)
    size_unknown = launched is None and _first_number(RANK_VARIABLES[:-1]) is not None
    if not ((launched or 1) > 1 or size_unknown or "mpi4py.MPI" in sys.modules):
        return None
    if not (mpi := _load_mpi()):
        raise UsageError(
            f"a launcher started this process, but no MPI library can be loaded. {HOW_TO_GET_MPI}"
        )
    if not mpi.Is_initialized():
        _leave_mpich_one_protocol(mpi.Get_library_version())
        if (launched or 1) > 1 and _is_open_mpi_under_hydra(mpi):
            raise _mismatch(
                f"MPICH's launcher started {launched} ranks, but the library is Open MPI"
            )
        with warnings.catch_warnings(action="ignore"):  # of a mismatch, which is reported below
            mpi.Init_thread(mpi.THREAD_FUNNELED)  # our other threads never call MPI
        _unname_shared_memory(mpi)
    if mpi.COMM_WORLD.size > 1:
        return mpi.COMM_WORLD
    if (launched or 1) > 1:
        vendor = mpi.get_vendor()[0]
        raise _mismatch(f"the launcher started {launched} ranks, but {vendor} sees only one")
    return None


def library() -> str | None:
    """The name and version of the MPI that mpi4py loads."""
    if not (mpi := _load_mpi()):
        return None
    first_line = mpi.Get_library_version().strip("\0").splitlines()[0]
    return " ".join(first_line.split(",")[0].replace(" Version:", "").split())


def was_launched() -> bool:
    return _first_number((*SIZE_VARIABLES, *RANK_VARIABLES[:-1])) is not None


def launchers_variables() -> list[str]:
    is_launched = any(name in os.environ for name in RANK_VARIABLES)
    return [name for name in os.environ if is_launched and name.startswith(LAUNCHER_PREFIXES)]


def intel_advice(mpi_library: str | None) -> list[str]:
    if "Intel" not in (mpi_library or "") or "I_MPI_PMI_LIBRARY" in os.environ:
        return []
    advice = "under srun, Intel MPI needs I_MPI_PMI_LIBRARY set to the path of SLURM's libpmi2.so."
    return [advice] if "SLURM_JOB_ID" in os.environ or shutil.which("srun") else []


def this_rank() -> int:
    """This process's rank: MPI's if it has a world, otherwise the launcher's word."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        return int(mpi.COMM_WORLD.rank)
    return _first_number(RANK_VARIABLES) or 0


def _load_mpi() -> Any:
    """mpi4py's MPI, which loading does not start; or None."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):
        return None


def _leave_mpich_one_protocol(library_version: str) -> None:
    """It aborts if it finds the variables of both PMI and PMIx, or only those that it lacks.

    Both are there when its mpirun starts its helpers by an srun whose default is PMIx.
    """
    if not (built := re.search(r"(?im)^mpich configure:(.*)", library_version)):
        return
    speaks_pmix = "pmix" in re.sub(r"--without-pmix|--with-pmix=no", "", built[1])
    is_pmix_alone = "--with-pmix" in built[1] and not re.search("--with-pmi[12]", built[1])
    by_hydra, given = "MPI_LOCALNRANKS" in os.environ, os.environ.keys()
    offers_pmi = given & {"PMI_FD", "PMI_PORT"} and (by_hydra or SIZE_VARIABLES[0] not in given)
    offers_pmix = given & {"PMIX_RANK", "PMIX_NAMESPACE"} and not by_hydra
    if offers_pmi and not (speaks_pmix and is_pmix_alone):
        others, versions = "PMIX_", ["x"]
    elif offers_pmix and speaks_pmix:
        others, versions = "PMI_", ["1", "2"]
    elif offers_pmix:
        raise _mismatch("the launcher speaks PMIx, as Open MPI's does, but this MPICH does not")
    elif offers_pmi:
        raise _mismatch(
            "this MPICH speaks only PMIx, as with --mpi=pmix, but the launcher does not"
        )
    else:
        return
    for name, value in list(os.environ.items()):
        if name.startswith(others) or (name == "MPIR_CVAR_PMI_VERSION" and value in versions):
            del os.environ[name]


def _is_open_mpi_under_hydra(mpi: Any) -> bool:
    """Each rank would start a daemon of its own, and those can abort in a race for one folder."""
    by_hydra = "MPI_LOCALNRANKS" in os.environ and "PMIX_RANK" not in os.environ
    return by_hydra and mpi.get_vendor()[0] == "Open MPI"


def _unname_shared_memory(mpi: Any) -> None:
    """MPICH 5 names its file after the job, and a kill would leave it behind.

    A requeued SLURM job has the same name, and MPICH then fails to start.
    """
    mpi.COMM_WORLD.Barrier()  # every rank has it open now
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_bytes()
        for file in set(re.findall(rb"/dev/shm/mpich_shm_\w+$", maps, re.MULTILINE)):
            os.unlink(file)


def _mismatch(symptom: str) -> UsageError:
    return UsageError(
        f"{symptom}, so the launcher and the MPI library do not match. Use the mpirun that belongs "
        "to this library, give srun the right --mpi, or name another library in MPI4PY_LIBMPI."
        + "".join(f" Note that {advice}" for advice in intel_advice(library()))
    )


def _in_an_interactive_step() -> bool:
    """`srun --pty bash` gives its shell the variables of a rank, but starts no others with it."""
    has_mpirun = "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ
    if "SLURM_PTY_PORT" not in os.environ or has_mpirun:
        return False
    # An srun within that shell inherits the variable. Its tasks have no terminal.
    process, terminal = os.getpid(), "0"
    with suppress(OSError):
        while process:
            name, _, fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")
            if "(slurmstepd" in name:
                return terminal != "0"
            process, terminal = int(fields.split()[1]), fields.split()[4]
    return True


def _first_number(names: tuple[str, ...]) -> int | None:
    if _in_an_interactive_step():
        return None
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)
