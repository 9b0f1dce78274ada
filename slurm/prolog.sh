#!/bin/bash
# A Prolog for slurm.conf. It tests the GPUs that the job has on this node. Slurm drains a node whose
# prolog fails, so this exits 1 for the verdict FAIL, and 0 for everything else.
set -u

# Slurm gives a prolog no PATH. The file may change these, and export any SHAKEDOWN_<FLAG>.
export PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
seconds=50
reports=/var/log/shakedown
settings=${SHAKEDOWN_PROLOG_SETTINGS:-/etc/default/shakedown-prolog}
# shellcheck source=/dev/null
[[ ! -r $settings ]] || source "$settings"

say() {
  echo "shakedown prolog, job ${SLURM_JOB_ID:-none}: $*" >&2
  timeout 1 logger -t shakedown-prolog -- "job ${SLURM_JOB_ID:-none}: $*" 2>/dev/null
}

# Slurm numbers GPUs in the order of the bus. Only CUDA_VISIBLE_DEVICES has the names of MIG slices.
gpus=${SLURM_JOB_GPUS:-${CUDA_VISIBLE_DEVICES:-}}
[[ ${CUDA_VISIBLE_DEVICES:-} != *MIG-* ]] || gpus=$CUDA_VISIBLE_DEVICES
[[ -n $gpus && $gpus != NoDevFiles ]] || exit 0
if [[ -n ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:-} || -n ${SLURM_SHARDS_ON_NODE:-} ]]; then
  say "not tested: other jobs may be using GPU $gpus"
  exit 0
fi
IFS=, read -r -a each <<<"$gpus"
export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$gpus

if ! out=$(mkdir -p "$reports" && mktemp -d "$reports/job-${SLURM_JOB_ID:-none}-XXXX"); then
  say "not tested: cannot write in $reports"
  exit 0
fi

# This is one process by itself, whatever the job's tasks are.
env -u SLURM_PROCID -u SLURM_STEP_NUM_TASKS shakedown run prolog \
  --replicas "${#each[@]}" --expect-gpus "${#each[@]}" \
  --deadline "${seconds}s" --timeout 15s --fail-fast --no-diagnose \
  --node-name "${SLURMD_NODENAME:-$HOSTNAME}" --out "$out" --summary-file "$out/summary.txt" \
  </dev/null >"$out/log.txt" 2>&1 &
pid=$!

# A process that is stuck in the driver outlasts SIGKILL, so neither `wait` nor `timeout` would do.
for ((end = SECONDS + seconds + 3; SECONDS < end; )); do
  kill -0 $pid 2>/dev/null || break
  sleep 0.1
done
if kill -KILL $pid 2>/dev/null; then
  code=3
  ! grep -qs ^FAIL "$out/summary.txt" || code=1
else
  wait $pid
  code=$?
fi

case $code in
  0) rm -rf "$out" ;;
  1)
    say "FAIL on GPU $gpus; see $out"
    exit 1
    ;;
  *) say "no verdict on GPU $gpus (exit code $code), so the node stays in service; see $out" ;;
esac
exit 0
