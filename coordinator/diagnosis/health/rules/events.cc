// What the driver and the kernel have reported: Xid, SXid and AER events, and recovery actions.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/diagnosis/catalogue/xid.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

using Event = pb::KernelEvent;
using Follows = Symptom::Follows;

constexpr std::uint32_t kFallenOffTheBus = 79;
constexpr std::uint32_t kActionChanged = 154;
constexpr std::uint32_t kDrainPeers = 3;  // The one recovery action that needs no reset.
constexpr const char* kUntilReboot =
    " The kernel's log keeps the event until the host is rebooted.";

const char* when(const Event& event, const RunState& run) {
  return !event.before_the_run() ? "" : run.is_check ? " since boot" : " before the run";
}

Symptom symptom_of(const XidRule& rule, const Event& event, const RunState& run) {
  Symptom symptom{rule.kind, rule.severity, rule.disposition,
                  fmt::format("Xid {}{}: {}", rule.xid, when(event, run), rule.meaning),
                  rule.action};
  if (rule.kind == F::NVLINK) symptom.follows = Follows::a_lost_gpu;
  if (rule.xid == kActionChanged) symptom.follows = Follows::any_error;
  return symptom;
}

// An event that NVML alone has reported has only its code.
void judge_xid(const GpuView& gpu, const Event& event, const RunState& run, Symptoms& symptoms) {
  if (is_harmless_xid(event.code())) return;
  const XidRule rule = look_up_xid(event.code());
  const pb::GpuCounters& counters = gpu.latest();
  const bool needs_nothing = counters.has_recovery_action() && counters.recovery_action() == 0;
  Symptom symptom = symptom_of(rule, event, run);
  if (rule.xid == kActionChanged) {
    if (counters.has_recovery_action() || event.line().ends_with("(None)")) return;
    if (!event.line().ends_with("(Drain P2P)")) symptom.severity = F::ERROR;
  } else if (rule.has_harmless_cases() && event.severity() != Event::FATAL &&
             (event.severity() == Event::NON_FATAL || needs_nothing)) {
    if (event.before_the_run()) return;
    symptom = {F::NVLINK,         F::WARNING,
               F::RETEST,         symptom.what + " that was not fatal",
               "Watch this GPU.", Follows::a_lost_gpu};
  } else if (event.before_the_run() && rule.severity == F::ERROR) {
    if (needs_nothing && !rule.outlasts_a_reset()) {
      symptom.severity = F::WARNING;
      symptom.disposition = F::RETEST;
      symptom.action = "The driver asks for no reset now. Watch this GPU.";
    } else if (rule.xid != kFallenOffTheBus) {
      symptom.action += kUntilReboot;
    }
  }
  symptoms.add(at_gpu(gpu), symptom);
}

void judge_driver(const HostView& host, const GpuView& gpu, const RunState& run,
                  Symptoms& symptoms) {
  for (const pb::DeviceInfo* slice : gpu.slices) {
    for (const pb::Xid& xid : slice->health().xids()) {
      const bool of_a_program = look_up_xid(xid.xid()).is_an_applications();
      // The log's line tells more.
      const bool is_logged =
          std::ranges::any_of(host.result->kernel_events(), [&](const Event& event) {
            return event.kind() == Event::XID && event.pci() == gpu.address &&
                   event.code() == xid.xid() && !event.before_the_run();
          });
      if (of_a_program ? run.replicas_were_stopped : is_logged) continue;
      Event event;
      event.set_code(xid.xid());
      judge_xid(gpu, event, run, symptoms);
    }
  }
  if (!gpu.health().lost().empty()) {
    symptoms.add(at_gpu(gpu), {F::GPU_LOST, F::ERROR, F::RESET, "NVML says: " + gpu.health().lost(),
                               "Reset the GPU or reboot the host, and run again."});
  }
  constexpr std::array kActions = {"a recovery", "a reset of the GPU", "a reboot of the host",
                                   "a stop of the GPU's peer-to-peer traffic",
                                   "a reset of the GPU"};
  for (const std::uint32_t action :
       {gpu.health().before().recovery_action(), gpu.health().after().recovery_action()}) {
    if (action == 0) continue;
    const char* wanted = kActions.at(action < kActions.size() ? action : 0);
    symptoms.add(at_gpu(gpu),
                 {F::GPU_LOST, action == kDrainPeers ? F::WARNING : F::ERROR, F::RESET,
                  fmt::format("the driver asks for {}", wanted),
                  "Drain the GPU, do what the driver asks, and run again.", Follows::any_error});
  }
}

// A run leaves other people's GPUs alone. A check answers for the whole host, also without NVML.
bool counts_without_its_gpu(const Event& event, const HealthContext& context) {
  const XidRule rule = look_up_xid(event.code());
  if (!context.run.is_check) return rule.xid == kFallenOffTheBus;
  const bool nvml_failed = std::ranges::any_of(
      context.hardware.readers(), [](const auto& one) { return !one.second.nvml_failure.empty(); });
  return rule.severity == F::ERROR &&
         (rule.outlasts_a_reset() || (nvml_failed && !rule.has_harmless_cases()));
}

void judge_sxid(const HostView& host, const Event& event, const RunState& run, Symptoms& symptoms) {
  constexpr std::uint32_t kCooledDown = 10005;
  const bool fatal = event.severity() == Event::FATAL;
  if (!fatal && (event.before_the_run() || event.code() == kCooledDown)) return;
  symptoms.add(at_nvswitch(host, event.pci()),
               {F::NVLINK, fatal ? F::ERROR : F::WARNING, fatal ? F::RESET : F::RETEST,
                fmt::format("SXid {}{}: {} error of NVSwitch {}", event.code(), when(event, run),
                            fatal ? "a fatal" : "an", event.pci()),
                std::string(kServiceNvlink) + (fatal ? kUntilReboot : ""), Follows::a_lost_gpu});
  if (!fatal) return;
  for (const GpuView& gpu : host.gpus) symptoms.join_nvlinks(gpu, at_nvswitch(host, "").key);
}

void judge_aer(const HostView& host, const Event& event, const RunState& run, Symptoms& symptoms) {
  if (event.severity() == Event::CORRECTED && event.count() < kManyCorrected) return;
  const bool fatal = event.severity() == Event::FATAL;
  const char* errors = fatal                                  ? "fatal PCIe error"
                       : event.severity() == Event::CORRECTED ? "corrected PCIe error"
                                                              : "uncorrected PCIe error";
  Symptom symptom{
      F::PCIE, fatal ? F::ERROR : F::WARNING, fatal ? F::RESET : F::RETEST,
      fmt::format("{} at {}{}", counted(event.count(), errors), event.pci(), when(event, run)),
      std::string(kCheckTheSlot) + (fatal ? kUntilReboot : "")};
  const auto is_own_link = [&](const pb::PciDevice& device) {
    return device.link().address() == event.pci() ||
           (!device.bridges().empty() && device.bridges().rbegin()->address() == event.pci());
  };
  for (const Port* port : host.ports.serving) {
    if (is_own_link(port->pci())) symptoms.add(at_host(host, port->port()), symptom);
  }
  for (const pb::PciDevice& nvswitch : host.result->topology().nvswitches()) {
    if (is_own_link(nvswitch)) symptoms.add(at_nvswitch(host, nvswitch.link().address()), symptom);
  }
  for (const GpuView& gpu : host.gpus) {
    if (gpu.address == event.pci() || is_own_link(gpu.pci())) {
      symptoms.add(at_gpu(gpu), symptom);
    } else if (std::ranges::count(gpu.pci().bridges(), event.pci(), &pb::PciLink::address) > 0) {
      Symptom shared = symptom;
      shared.follows = Follows::a_lost_gpu;
      symptoms.add(at_bridge(gpu, event.pci()), shared);
    }
  }
}

}  // namespace

void health_rules::events(const HealthContext& context, Symptoms& symptoms) {
  for (const HostView& host : context.hosts) {
    for (const Event& event : host.result->kernel_events()) {
      if (event.kind() == Event::SXID) judge_sxid(host, event, context.run, symptoms);
      if (event.kind() == Event::AER) judge_aer(host, event, context.run, symptoms);
      // Only NVML tells whether a program of this run has raised one.
      if (event.kind() != Event::XID || look_up_xid(event.code()).is_an_applications()) continue;
      if (const GpuView* gpu = host.gpu_at(event.pci())) {
        judge_xid(*gpu, event, context.run, symptoms);
      } else if (counts_without_its_gpu(event, context)) {
        symptoms.add(at_absent_gpu(host, event.pci()),
                     symptom_of(look_up_xid(event.code()), event, context.run));
      }
    }
    for (const GpuView& gpu : host.gpus) judge_driver(host, gpu, context.run, symptoms);
  }
}

}  // namespace shakedown
