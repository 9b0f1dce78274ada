// Settings that leave a fault unseen, or make healthy hardware fail.
#include <algorithm>

#include "base/text.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

// Above the defaults of systemd, Docker and a login shell.
constexpr std::uint64_t kLeastLockedBytes = 128 << 20;

Symptom wrong_setting(const std::string& what, const std::string& action) {
  return {F::CONFIGURATION, F::ERROR, F::FIX_CONFIG, what, action};
}

void judge_ecc_mode(const GpuView& gpu, Symptoms& symptoms) {
  const pb::GpuCounters& counters = gpu.health().before();
  const bool is_usual = counters.has_ecc_enabled_by_default() ? counters.ecc_enabled_by_default()
                                                              : gpu.is_on_a_board();
  if (!counters.has_ecc_enabled() || counters.ecc_enabled() || !is_usual || gpu.state->is_virtual)
    return;
  SymptomPlace place = at_gpu(gpu);
  place.key = "ECC mode";
  symptoms.add(place,
               wrong_setting("ECC is off, so memory errors are neither corrected nor counted",
                             "Turn it on with nvidia-smi -e 1, and reset the GPU."));
}

}  // namespace

void health_rules::host_settings(const HealthContext& context, Symptoms& symptoms) {
  std::set<std::string> with_rdma;
  for (const HostView& host : context.hosts) {
    for (const GpuView& gpu : host.gpus) judge_ecc_mode(gpu, symptoms);
    if (std::ranges::any_of(host.ports.serving,
                            [](const Port* port) { return is_up(*port) && !port->inaccessible(); }))
      with_rdma.insert(host.name);
  }
  for (const auto& [rank, reader] : context.hardware.readers()) {
    if (!reader.nvml_failure.empty() && (reader.nvml_failure_is_final || context.run.is_over)) {
      symptoms.add(
          {"NVML", reader.host},
          wrong_setting("the GPUs' health cannot be read: " + reader.nvml_failure,
                        "Check that nvidia-smi works there. A container needs `utility` in "
                        "NVIDIA_DRIVER_CAPABILITIES."));
    }
    const std::uint64_t limit = reader.locked_memory_bytes.value_or(kLeastLockedBytes);
    if (limit < kLeastLockedBytes && with_rdma.size() > 1 && with_rdma.contains(reader.host)) {
      symptoms.add(
          {"locked memory", reader.host},
          wrong_setting("only " + format_bytes(limit) +
                            " of memory may be locked, which is too little for RDMA",
                        "Raise the hard limit: LimitMEMLOCK=infinity for slurmd, docker run "
                        "--ulimit memlock=-1, or the capability IPC_LOCK in a pod."));
    }
  }
}

}  // namespace shakedown
