#!/bin/bash
# A Prolog for slurm.conf. It tests the GPUs that the job has on this node. Slurm drains a node whose
# prolog fails, so this exits 1 for an error that is held against the hardware, and 0 for all else.
set -u
shopt -s nullglob

# Slurm gives a prolog no PATH. The file may change these, and export any SHAKEDOWN_<FLAG>.
export PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
seconds=50
reports=/var/log/shakedown
settings=${SHAKEDOWN_PROLOG_SETTINGS:-/etc/default/shakedown-prolog}
# shellcheck source=/dev/null
[[ ! -r $settings ]] || source "$settings"
root=${SHAKEDOWN_HOST_ROOT:-}

say() {
  echo "shakedown prolog, job ${SLURM_JOB_ID:-none}: $*" >&2
  timeout 1 logger -t shakedown-prolog -- "job ${SLURM_JOB_ID:-none}: $*" 2>/dev/null
}

# await UNTIL PID: that process's exit code, or 3 if it is still there when SECONDS reaches UNTIL.
# A process that is stuck in the driver outlasts SIGKILL, so neither `wait` nor `timeout` would do.
await() {
  while ((SECONDS < $1)) && kill -0 "$2" 2>/dev/null; do sleep 0.05; done
  ! kill -KILL "$2" 2>/dev/null || return 3
  wait "$2"
}

# For each of Slurm's GPUs in turn, the N of its /dev/nvidiaN, or `unknown`. Slurm's numbers follow
# the bus, the device files or gres.conf, and may leave GPUs out or count MIG slices.
minors_in_slurms_order() {
  local beside listing line count files range minors
  beside=$(dirname "$(readlink "/proc/$PPID/exe")")
  listing=$(PATH=$PATH:$beside:/usr/local/sbin:/usr/sbin \
    timeout -s KILL 15 slurmd -G -N "$SLURMD_NODENAME" 2>&1) || listing+=$'\nslurmd -G failed'
  echo "$listing" >&2
  # With a GPU that does not answer now, the order is not the one that slurmd started with.
  [[ $listing != *"slurmd -G failed" && $listing != *"null GRES GPU record"* ]] || return 0
  while read -r line; do
    [[ $line =~ Gres\ Name=gpu\ .*Count=([0-9]+)\ .*File=([^ ]+) ]] || continue
    count=${BASH_REMATCH[1]} files=${BASH_REMATCH[2]} minors=()
    for range in $(grep -oE '/nvidia([0-9]+|\[[-,0-9]+\])' <<<"$files" | tr -c '0-9-' ' '); do
      mapfile -t -O ${#minors[@]} minors < <(seq "${range%-*}" "${range#*-}")
    done
    if [[ ${#minors[@]} == "$count" && $files != *nvidia-cap* ]]; then
      printf '%s\n' "${minors[@]}"
    else
      yes unknown | head -n "$count"
    fi
  done <<<"$listing"
}

# uuid_of MINOR: nothing if the driver has no such GPU.
uuid_of() {
  local file uuid
  for file in "$root"/proc/driver/nvidia/gpus/*/information; do
    grep -qE "^Device Minor:\s*$1$" "$file" || continue
    # Until its first use a GPU may have question marks here.
    uuid=$(grep -oE 'GPU-[-0-9a-f]{36}' "$file") ||
      uuid=$(timeout -s KILL 15 nvidia-smi --id="$(basename "${file%/*}")" \
        --query-gpu=uuid --format=csv,noheader) || return 1
    echo "$uuid"
  done
}

# CUDA's name for each of the job's GPUs, one a line, or `missing`. It fails rather than guess.
name_the_gpus() {
  local gpu minor uuid minors=()
  for gpu in "${each[@]}"; do
    # By hand, the numbers are those of nvidia-smi.
    if [[ $gpu == GPU-* || $gpu == MIG-* || -z ${SLURMD_NODENAME:-} ]]; then
      echo "$gpu"
      continue
    fi
    if ((has_all)); then
      minor=${reachable[0]} reachable=("${reachable[@]:1}")
    else
      ((${#minors[@]})) || mapfile -t minors < <(minors_in_slurms_order)
      [[ $gpu =~ ^[0-9]+$ ]] || return 1
      minor=${minors[gpu]:-unknown}
    fi
    [[ $minor != unknown ]] && uuid=$(uuid_of "$minor") || return 1
    echo "${uuid:-missing}"
  done
}

# start DIRECTORY GPU...
start() {
  local directory=$1 visible
  shift
  visible=$(printf '%s\n' "$@" | grep -vx missing | paste -sd,)
  mkdir -p "$directory"
  # This is one process by itself, whatever the job's tasks are.
  env -u SLURM_PROCID -u SLURM_STEP_NUM_TASKS \
    CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="$visible" shakedown run prolog \
    --replicas $# --expect-gpus $# \
    --deadline "$((seconds > SECONDS ? seconds - SECONDS : 1))s" --timeout 15s \
    --fail-fast --no-diagnose --node-name "${SLURMD_NODENAME:-$HOSTNAME}" \
    --out "$directory" --summary-file "$directory/summary.txt" \
    </dev/null >>"$directory/log.txt" 2>&1 &
  pids+=($!) directories+=("$directory")
}

# Only CUDA_VISIBLE_DEVICES has UUIDs, where Slurm knows them.
gpus=${SLURM_JOB_GPUS:-${CUDA_VISIBLE_DEVICES:-}}
[[ ! ${CUDA_VISIBLE_DEVICES:-} =~ (GPU|MIG)- ]] || gpus=$CUDA_VISIBLE_DEVICES
[[ -n $gpus && $gpus != NoDevFiles ]] || exit 0
if [[ -n ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:-} || -n ${SLURM_SHARDS_ON_NODE:-} ]]; then
  say "not tested: other jobs may be using GPU $gpus"
  exit 0
fi
IFS=, read -r -a each <<<"$gpus"

if ! out=$(mkdir -p "$reports" && mktemp -d "$reports/job-${SLURM_JOB_ID:-none}-XXXX"); then
  say "not tested: cannot write in $reports"
  exit 0
fi

# With PrologFlags=RunInJob, the job's cgroup keeps the other GPUs out of reach.
files=("$root"/dev/nvidia[0-9]*) reachable=()
for file in "${files[@]}"; do
  [[ ! -r $file ]] || reachable+=("${file##*nvidia}")
done
has_all=0
[[ ${#reachable[@]} != "${#each[@]}" || $gpus =~ (GPU|MIG)- ]] || has_all=1

name_the_gpus </dev/null >"$out/gpus.txt" 2>"$out/log.txt" &
if ! await $((seconds < 5 ? 5 : seconds < 20 ? seconds : 20)) $!; then
  say "not tested: cannot tell which devices are GPU $gpus; see $out"
  exit 0
fi

# Other jobs use the same PCIe switches and memory, so a slow copy is then no fault of the node.
if [[ ${#each[@]} -lt ${#files[@]} || $gpus == *MIG-* ]]; then
  export SHAKEDOWN_MIN="h2d_gbps=0.01; d2h_gbps=0.01${SHAKEDOWN_MIN:+; $SHAKEDOWN_MIN}"
fi
# RDMA needs it, and slurmd's own limit is often low.
ulimit -l unlimited 2>/dev/null || ulimit -S -l hard

# A process sees one MIG slice at most, and NCCL cannot join slices, so each has a run of its own.
mapfile -t slices < <(grep ^MIG- "$out/gpus.txt")
mapfile -t whole < <(grep -v ^MIG- "$out/gpus.txt")
pids=() directories=() place=$out
((${#whole[@]} == 0)) || start "$out" "${whole[@]}"
for i in "${!slices[@]}"; do
  ((${#each[@]} == 1)) || place=$out/slice-$i
  start "$place" "${slices[i]}"
done

# A GPU that Slurm has and the driver lacks is lost, whatever the others do.
code=0 bad=$(grep -cx missing "$out/gpus.txt")
for i in "${!pids[@]}"; do
  await $((seconds + 3)) "${pids[i]}" || code=$?
  [[ ! -s ${directories[i]}/bad-hosts.txt ]] || bad=1
done

if ((bad)); then
  say "FAIL on GPU $gpus; see $out"
  exit 1
fi
case $code in
  0) rm -rf "$out" ;;
  1) say "an error on GPU $gpus is not held against the hardware, so the node stays in service; see $out" ;;
  *) say "no verdict on GPU $gpus (exit code $code), so the node stays in service; see $out" ;;
esac
exit 0
