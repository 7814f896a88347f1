#!/bin/bash
# Runs `epg train` under SLURM, and requeues itself until the run is done.
#
#   sbatch [options of sbatch] launch/slurm.sbatch RUN_FOLDER [options of epg train]
#
# `epg submit` writes this script with a head of its own. EPG_PYTHON names the Python, and
# EPG_MPI_TYPE a plugin from `srun --mpi=list`, if the one that fits the MPI library will not do.
# Tested on real SLURM (22.05, one node), with MPICH and Open MPI.
#SBATCH --job-name=epg
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

python=${EPG_PYTHON:-python}
SLURM_MPI_TYPE=${EPG_MPI_TYPE:-}  # the login shell's is for the site's MPI
out=${1:?give the run folder, and then any options of epg train}
train=("${@:2}")

# ---- The rest is the same for every run. ----

# Every epoch replaces the checkpoint. Before the first, there is one but no row.
saved() { [ -s "$out/progress.csv" ] && cksum 2>/dev/null <"$out/checkpoint/latest.npz"; }
leave() { echo "epg: $2" >&2; exit "$1"; }

# srun must speak the protocol of the MPI library that mpi4py loads.
case $("$python" -m mpi4py --mpi-lib-version 2>/dev/null) in
  *CRAY*) plugin= ;;
  *--with-pmix=no*) plugin=pmi2 ;;
  *"Open MPI"* | *--with-pmix* | *--with-pmi=pmix*) plugin=pmix ;;
  *) plugin=pmi2 ;;
esac
plugin=${SLURM_MPI_TYPE:-$plugin}
unset SLURM_MPI_TYPE

job=${SLURM_JOB_ID:?give this script to sbatch}
[ "${SLURM_ARRAY_JOB_ID:-}" ] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
before=$(saved)
export SLURM_EXPORT_ENV=ALL  # or under --export=NONE, the ranks would lack what was set up above

for tries_left in 2 1 0; do  # MPI fails to start now and then
  # srun does not always inherit --cpus-per-task, and would then pin each pool to one core.
  srun ${plugin:+"--mpi=$plugin"} --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores \
    --kill-on-bad-exit=1 "$python" -m epg.launch train "${train[@]}" --out="$out" --resume &
  step=$!

  # srun passes SIGUSR1 on to the ranks, but answers SIGTERM by killing them.
  trap 'waiting=1; tries_left=0; kill -s USR1 "$step" 2>/dev/null' TERM USR1
  waiting=1
  while [ "$waiting" ]; do
    waiting=
    wait "$step"
    status=$?
  done

  case $status in 0 | 2 | 130) exit "$status" ;; esac
  case $(squeue --noheader --jobs="$job" --format='%T %r' 2>/dev/null) in
    '' | RUNNING* | *TimeLimit) ;;
    *) leave "$status" "SLURM is ending job $job. Unless it requeues it, submit it again." ;;
  esac
  after=$(saved) && [ "$after" != "$before" ] && break
  if [ "$status" = 75 ] || [ "$tries_left" = 0 ]; then
    leave 1 "this start saved no epoch, so job $job is not requeued. See above, or raise --time."
  fi
  echo "epg: it failed before saving an epoch. Trying again." >&2
done

echo "epg: the run is not finished, so job $job is requeued." >&2
scontrol requeue "$job" || leave "$status" "SLURM refused. Submit this script again to go on."
exit 75
