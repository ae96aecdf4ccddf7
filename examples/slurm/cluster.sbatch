#!/bin/bash
# One sweep on a Ray cluster that lives as long as the allocation.
# Usage: sbatch [--gpus-per-node=4 ...] cluster.sbatch KEY=VALUES ... out=DIR
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=16 --time=4:00:00
set -euo pipefail

# The cluster listens on the network, so only this job's processes get its token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 FLWR_TELEMETRY_ENABLED=0
RAY_TMPDIR=$(mktemp -d /tmp/ray-job-XXXXXX)
export RAY_TMPDIR
port=$((20000 + SLURM_JOB_ID % 10000))

# Ray's head asks cloud metadata services unless its home folder has this file. So it gets a
# home folder of its own, but keeps your cache and your packages.
echo '{}' > "$RAY_TMPDIR/ray_bootstrap_config.yaml"
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())')
export PYTHONUSERBASE XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}

# At the time limit, every process gets SIGTERM. Ray and this script must outlast the sweep.
trap : TERM
trap 'kill -KILL $(jobs -p) 2> /dev/null || true' EXIT
start=(env --block-signal=TERM ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK")
# Port 0 means any free port, so that two jobs can share a node.
start+=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

wait_for_nodes() {
  timeout 300 python -W ignore - "$1" << 'END'
import os, sys, time, ray

while not os.path.exists(os.environ["RAY_TMPDIR"] + "/ray/ray_current_cluster"):
    time.sleep(1)
ray.init(address="auto", logging_level="ERROR")
while len(ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
END
}

HOME=$RAY_TMPDIR "${start[@]}" --head --port="$port" --include-dashboard=false > /dev/null &
wait_for_nodes 1
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "${start[@]}" --address="$(hostname):$port" > /dev/null &
  wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

python -m fedro_flwr.run -m "$@" resources.address=auto
