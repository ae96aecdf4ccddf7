#!/bin/bash
# The tasks of a job array share one sweep, and each requeues itself at its time limit.
# Usage: sbatch [--gpus=1 ...] array.sbatch KEY=VALUES ... out=DIR
#SBATCH --array=0-7 --cpus-per-task=4 --time=4:00:00
#SBATCH --requeue --open-mode=append

# At the time limit, Slurm sends SIGTERM to every process. This script must outlast the sweep.
trap : TERM

python -m fedro_flwr.run -m "$@"
status=$?

# scancel sends SIGTERM too, but a cancelled task must not come back.
task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
if ((status != 0)) && scontrol show job "$task" | grep -q Reason=TimeLimit; then
  scontrol requeue "$task"
fi
exit "$status"
