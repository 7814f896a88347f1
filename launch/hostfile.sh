#!/bin/sh
# Runs epg on the hosts in a file: one rank on each, with a pool on all its cores.
#
#   launch/hostfile.sh HOSTFILE [options of epg]
#
# A line names a host; `:8` or `slots=8` after it is ignored. The first host gets rank 0 and the run
# folder. Each needs ssh without a password, and this Python and working directory at the same paths.
# MPIRUN and EPG_PYTHON name the launcher and the Python; the defaults are those on PATH.
# Tested with MPICH and Open MPI over two network namespaces with a stand-in for ssh, not on real hosts.
set -eu
mpirun=${MPIRUN:-mpirun}
python=$(command -v "${EPG_PYTHON:-python}") || { echo "error: no Python found. Set EPG_PYTHON." >&2; exit 2; }
if [ ! -r "${1:-}" ] || [ -d "$1" ]; then
  echo "error: the first argument must be a file with a host on each line." >&2
  exit 2
fi
hosts=$(sed '1s/^\xef\xbb\xbf//; s/[#:].*//; s/\r//' <"$1" | awk 'NF && !seen[$1]++ { print $1 }')
[ "$hosts" ] || { echo "error: $1 names no host." >&2; exit 2; }
shift
ranks=$(echo "$hosts" | wc -l)
hosts=$(echo "$hosts" | paste -s -d , -)

set -- -n "$ranks" "$python" -m epg.launch "$@"
case $("$mpirun" --version 2>&1) in
  *"Open MPI"* | *OpenRTE*)
    # It passes on only the variables that are named.
    for name in PYTHONPATH LD_LIBRARY_PATH MPI4PY_LIBMPI XDG_CACHE_HOME; do
      if printenv "$name" >/dev/null; then set -- -x "$name" "$@"; fi
    done
    exec "$mpirun" --host "$hosts" --map-by node --bind-to none "$@" ;;
  *) exec "$mpirun" -hosts "$hosts" -ppn 1 -bind-to none "$@" ;;
esac
