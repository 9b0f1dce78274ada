#!/usr/bin/env bash
# sbatch --nodes=16 --gpus-per-node=8 acceptance.sbatch [WORKLOAD]... [FLAG]...
#
# Submit it from a directory that the nodes share. The report goes to shakedown-JOB/ there, and the
# job's exit code is the verdict. SLURM_MPI_TYPE=pmix makes the tasks meet through MPI instead.
#SBATCH --job-name=shakedown
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=45
#SBATCH --no-requeue
#SBATCH --no-kill
set -u

[[ $# -gt 0 && $1 != -* ]] || set -- acceptance "$@"

# As variables, so that the caller's flags win.
export SHAKEDOWN_OUT=${SHAKEDOWN_OUT:-shakedown-$SLURM_JOB_ID}
export SHAKEDOWN_SUMMARY_FILE=$SHAKEDOWN_OUT/summary.txt
if [[ ${SLURM_GPUS_PER_NODE:-} =~ ^([^:,]+:)?([0-9]+)$ ]]; then
  export SHAKEDOWN_EXPECT_GPUS=${SHAKEDOWN_EXPECT_GPUS:-$((BASH_REMATCH[2] * SLURM_JOB_NUM_NODES))}
fi
mpi=${SLURM_MPI_TYPE:-none}
[[ $mpi == pmix* ]] || export SHAKEDOWN_RENDEZVOUS=${SHAKEDOWN_RENDEZVOUS:-$PWD}

# The tasks would inherit the login node's limits. RDMA needs all the locked memory that it can get.
ulimit -S -l hard
# With any of these, srun binds each task to its GPUs, and NCCL cannot open the others'. Without
# them, each task sees all the job's GPUs on its node, and Shakedown deals them.
unset SLURM_{GPUS_PER_TASK,NTASKS_PER_GPU,GPU_BIND,TRES_PER_TASK,TRES_BIND}

mkdir -p "$SHAKEDOWN_OUT" && : >"$SHAKEDOWN_SUMMARY_FILE" || exit 2
# Whatever the site's defaults are, a task that is lost must not end the others.
srun --mpi="$mpi" --propagate=MEMLOCK --kill-on-bad-exit=0 --wait=0 --no-kill shakedown run "$@"
code=$?

# srun exits with its tasks' highest code, so a task that was killed would hide the verdict.
read -r verdict _ <"$SHAKEDOWN_SUMMARY_FILE"
[[ $verdict == FAIL ]] && exit 1
[[ $verdict == REFUSED || $code == 2 ]] && exit 2
[[ $code == 0 ]] && exit 0
exit 3
