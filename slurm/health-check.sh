#!/bin/bash
# A HealthCheckProgram for slurm.conf. It drains this node for an error of the hardware, and gives it
# back when the error is gone. Slurm itself does nothing with the exit code, and allows 60 s.
set -u

# Slurm gives it no PATH. The file may change these, and export any SHAKEDOWN_<FLAG>.
beside=$(/usr/bin/readlink "/proc/$PPID/exe" 2>/dev/null)
export PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin${beside:+:${beside%/*}/../bin}
most_percent=10 # Of the cluster's nodes, but at least one node. 0 drains none.
spread=10       # Slurm starts all checks at once, so failed nodes take turns over so many seconds.
settings=${SHAKEDOWN_HEALTH_SETTINGS:-/etc/default/shakedown-health}
# shellcheck source=/dev/null
[[ ! -r $settings ]] || source "$settings"
node=${SLURMD_NODENAME:-${HOSTNAME%%.*}}
mark='shakedown health:'

say() {
  echo "$mark $*" >&2
  timeout 1 logger -t shakedown-health -- "$*" 2>/dev/null
}

leave() {
  say "$@"
  exit 0
}

if [[ ! $most_percent =~ ^(0|[1-9][0-9]?|100)$ || ! $spread =~ ^([0-9]|1[0-5])$ ]]; then
  leave "not checked: in $settings, most_percent must be 0 to 100, and spread 0 to 15"
fi

# Sets `nodes` to lines of NAME|STATE|SINCE|REASON, and `state` and `reason` to this node's.
look() {
  local name
  nodes=$(TZ=UTC SLURM_TIME_FORMAT=standard timeout -s KILL 4 \
    sinfo --noheader --all --Node --format='%N|%T|%H|%E') || return 1
  nodes=$(LC_ALL=C sort -t'|' -k1,1 -u <<<"$nodes") # A node has a line for each partition.
  place=0
  while IFS='|' read -r name state _ reason; do
    [[ $name != "$node" ]] || return 0
    ((++place))
  done <<<"$nodes"
  return 1
}

# The nodes that this script or the service has taken out, the earliest first.
taken_out() {
  grep -E '^([^|]*\|){3}shakedown' <<<"$nodes" | LC_ALL=C sort -t'|' -k3,3 -k1,1 | cut -d'|' -f1
}

is_ours() { [[ $reason == "$mark"* && $state =~ ^drain(ed|ing)\*?$ ]]; }
is_in_service() { [[ $reason == none || -z $reason ]] && [[ ! $state =~ ^(drain|down|fail) ]]; }
update() { timeout -s KILL 4 scontrol update "NodeName=$node" "$@"; }

drain() {
  look || leave "$fault; not drained: sinfo does not list $node"
  is_in_service || exit 0
  local count most wait
  count=$(wc -l <<<"$nodes")
  most=$((count * most_percent / 100))
  ((most > 0 || most_percent == 0)) || most=1
  wait=$((spread * 1000 * place / count))
  sleep "$((wait / 1000)).$(printf %03d $((wait % 1000)))"
  look || leave "$fault; not drained: sinfo does not list $node"
  is_in_service || exit 0
  local full="not drained: at most $most of $count nodes may be out"
  (($(taken_out | wc -l) < most)) || leave "$fault; $full"
  update State=DRAIN "Reason=$mark $fault" || leave "$fault; scontrol could not drain $node"
  # Slurm has no lock, so others may have counted at the same moment. Its times are whole seconds:
  # after this wait, no node can come before this one any more.
  sleep 1.1
  if look && is_ours && ! taken_out | head -n "$most" | grep -qxF -- "$node"; then
    update State=UNDRAIN && leave "$fault; $full"
  fi
  say "drained $node: $fault"
}

give_back() {
  look && is_ours || exit 0
  # A drained node is idle, and these faults may show only under load.
  [[ ! $reason =~ ^"$mark "(THERMAL|PCIE)\  ]] || exit 0
  update State=UNDRAIN && say "gave $node back"
}

# The program leaves a hung driver behind by itself.
report=$(SHAKEDOWN_JSON=0 timeout -s KILL 20 \
  shakedown health --hardware-only --timeout 15s --node-name "$node" 2>&1 </dev/null)
code=$?
first=${report%%$'\n'*}
if ((code == 1)) && [[ $first == 'FAIL  '* ]]; then
  fault=${first#FAIL  }
  fault=${fault:0:200}
  drain
elif ((code == 0)) && [[ $first == 'PASS  '* ]]; then
  give_back
elif [[ $first != *': no NVIDIA device was found' ]]; then
  say "no verdict (exit code $code), so $node stays as it is: $first"
fi
exit 0
