#include "coordinator/diagnosis/hardware/health.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/diagnosis/xid.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

using F = pb::Finding;

// Errors that were corrected are worth a warning from this many in a run.
constexpr std::int64_t kManyCorrected = 100;

// Counters can be cleared meanwhile. One that was not read both times has not risen.
std::int64_t rise(bool read, std::uint64_t before, std::uint64_t after) {
  return read && after > before ? static_cast<std::int64_t>(after - before) : 0;
}

// Gathers the signs of trouble in one place into one finding for each kind.
class Signs {
 public:
  void add(F::Kind kind, F::Severity severity, F::Disposition disposition, const std::string& sign,
           const std::string& action) {
    const auto [entry, fresh] = by_kind_.try_emplace(kind);
    F& finding = entry->second;
    finding.set_summary(fresh ? sign : finding.summary() + "; " + sign);
    if (!fresh &&
        std::pair{finding.severity(), finding.disposition()} <= std::pair{severity, disposition})
      return;
    finding.set_kind(kind);
    finding.set_severity(severity);
    finding.set_disposition(disposition);
    finding.set_action(action);
  }

  void move_to(Findings& findings, const Members& members, const std::string& host) {
    const auto is_error = [](const auto& entry) { return entry.second.severity() == F::ERROR; };
    const bool lost = by_kind_.contains(F::GPU_LOST) && is_error(*by_kind_.find(F::GPU_LOST));
    // A GPU that is gone takes its links with it, and any error brings lesser Xid events.
    auto worst = lost ? by_kind_.find(F::GPU_LOST) : std::ranges::find_if(by_kind_, is_error);
    std::erase_if(by_kind_, [&](const auto& entry) {
      const auto& [kind, finding] = entry;
      if (worst == by_kind_.end() || kind == worst->first ||
          !(lost || kind == F::GPU_LOST || kind == F::LIBRARY_EXECUTION))
        return false;
      worst->second.set_summary(worst->second.summary() + "; " + finding.summary());
      return true;
    });
    for (auto& [kind, finding] : by_kind_) {
      accuse(finding, members);
      add_host(finding, host);
      finding.mutable_summary()->front() =
          static_cast<char>(std::toupper(finding.summary().front()));
      if (kind == F::NVLINK || kind == F::NETWORK) finding.set_cause(F::LINK);
      if (kind == F::ECC || kind == F::THERMAL || (kind == F::GPU_LOST && lost))
        finding.set_cause(F::DEVICE);
      findings.push_back(std::move(finding));
    }
  }

 private:
  std::map<F::Kind, F> by_kind_;
};

void judge_heat(const pb::GpuHealth& health, Signs& signs) {
  constexpr const char* kCool = "Check its fans, its heat sink and the air that it gets.";
  constexpr const char* kPower = "Check its power supply and its cables, and its cooling.";
  const auto samples = [&](const char* reason) {
    const auto found = health.throttled().find(reason);
    return found == health.throttled().end() ? 0 : found->second;
  };
  const std::string heat =
      health.has_max_celsius() ? fmt::format(", at up to {} °C", health.max_celsius()) : "";
  const auto judge = [&](std::uint32_t count, const char* what, const char* action) {
    if (count == 0) return;
    signs.add(
        F::THERMAL, count > 1 ? F::ERROR : F::WARNING, F::RETEST,
        fmt::format("{} in {} of {}{}", what, count, counted(health.samples(), "sample"), heat),
        action);
  };
  const std::uint32_t thermal = std::max(samples(kSoftwareThermal), samples(kHardwareThermal));
  judge(thermal, "a thermal slowdown", kCool);
  // The hardware's slowdown is also set whenever one of its two named reasons is.
  if (samples(kPowerBrake) > 0 || thermal == 0)
    judge(std::max(samples(kPowerBrake), samples(kHardwareSlowdown)), "a slowdown by the hardware",
          kPower);
  if (health.has_slowdown_celsius() && health.has_max_celsius() &&
      health.max_celsius() >= health.slowdown_celsius()) {
    signs.add(F::THERMAL, F::ERROR, F::RETEST,
              fmt::format("{} °C, where it slows down at {} °C", health.max_celsius(),
                          health.slowdown_celsius()),
              kCool);
  }
}

void judge_memory(const pb::GpuCounters& before, const pb::GpuCounters& after, Signs& signs) {
  constexpr const char* kReset = "Drain the GPU, reset it, and run again.";
  if (before.remap_failed() || after.remap_failed()) {
    signs.add(F::ECC, F::ERROR, F::REPLACE, "a row of memory could not be remapped",
              "Take the GPU out of service, and have it replaced.");
  }
  if (before.remap_pending() || after.remap_pending())
    signs.add(F::ECC, F::ERROR, F::RESET, "bad memory stays in use until the next reset", kReset);
  if (const auto count =
          rise(before.has_ecc_uncorrected(), before.ecc_uncorrected(), after.ecc_uncorrected())) {
    signs.add(F::ECC, F::ERROR, F::RESET,
              counted(count, "uncorrectable memory error") + " in the run", kReset);
  } else if (before.ecc_uncorrected() > 0) {
    signs.add(
        F::ECC, F::WARNING, F::RESET,
        counted(static_cast<std::int64_t>(before.ecc_uncorrected()), "uncorrectable memory error") +
            " before the run",
        kReset);
  }
  const auto corrected =
      rise(before.has_ecc_corrected(), before.ecc_corrected(), after.ecc_corrected());
  if (corrected >= kManyCorrected) {
    signs.add(F::ECC, F::WARNING, F::RETEST,
              counted(corrected, "corrected memory error") + " in the run",
              "Watch this GPU, and give it a long run.");
  }
}

void judge_pcie(const pb::GpuCounters& before, const pb::GpuCounters& after, Signs& signs) {
  constexpr const char* kSeat =
      "Check how the card and its riser are seated, and the slot's lanes.";
  // An idle GPU may narrow its link to save power.
  const std::uint32_t width = std::max(before.pcie_width(), after.pcie_width());
  if (after.has_pcie_width() && width < after.pcie_max_width()) {
    signs.add(F::PEER_TO_PEER, F::WARNING, F::RETEST,
              fmt::format("the PCIe link has {} of {} lanes", width, after.pcie_max_width()),
              kSeat);
  }
  const auto replays = rise(before.has_pcie_replays(), before.pcie_replays(), after.pcie_replays());
  if (replays >= kManyCorrected)
    signs.add(F::PEER_TO_PEER, F::WARNING, F::RETEST,
              counted(replays, "PCIe replay") + " in the run", kSeat);
}

std::int64_t links_up(const pb::DeviceInfo& gpu) {
  return std::ranges::count_if(gpu.health().before().nvlinks(), &pb::GpuCounters::NvLink::up);
}

void judge_nvlinks(const pb::DeviceInfo& gpu, std::int64_t usually_up, Signs& signs) {
  constexpr const char* kService =
      "Reset the GPUs of this host. If it stays, have the NVLink hardware serviced.";
  const auto& before = gpu.health().before().nvlinks();
  if (!before.empty() && links_up(gpu) < usually_up) {
    signs.add(F::NVLINK, F::ERROR, F::RESET,
              fmt::format("{} up, where most like GPUs have {}", counted(links_up(gpu), "NVLink"),
                          usually_up),
              kService);
  }
  for (const pb::GpuCounters::NvLink& now : gpu.health().after().nvlinks()) {
    const auto then = std::ranges::find(before, now.link(), &pb::GpuCounters::NvLink::link);
    if (then == before.end()) continue;
    const auto add = [&](F::Severity severity, const std::string& what) {
      signs.add(F::NVLINK, severity, severity == F::ERROR ? F::RESET : F::RETEST,
                fmt::format("NVLink {} {} in the run", now.link(), what), kService);
    };
    if (then->up() && !now.up()) add(F::ERROR, "went down");
    if (rise(then->has_recoveries(), then->recoveries(), now.recoveries()) > 0)
      add(F::ERROR, "had to be trained again");
    const auto errors =
        rise(then->has_corrected_errors(), then->corrected_errors(), now.corrected_errors());
    if (errors >= kManyCorrected) add(F::WARNING, "corrected " + counted(errors, "error"));
  }
}

// For each model, the number of links that more than half of its GPUs have up.
std::map<std::string, std::int64_t> usual_links(const Hardware& hardware) {
  std::map<std::string, std::vector<std::int64_t>> counts;
  for (const auto& [id, gpu] : hardware.devices())
    counts[gpu.info.model()].push_back(links_up(gpu.info));
  std::map<std::string, std::int64_t> usual;
  for (auto& [model, all] : counts) {
    std::ranges::sort(all);
    usual[model] = all[(all.size() - 1) / 2];
  }
  return usual;
}

void judge_ports(const pb::HostResult& host, Signs& signs) {
  for (const pb::InfinibandPort& now : host.ports_after()) {
    const auto then = std::ranges::find(host.ports_before(), now.port(), &pb::InfinibandPort::port);
    if (then == host.ports_before().end()) continue;
    const auto add = [&](F::Severity severity, const std::string& what) {
      signs.add(F::NETWORK, severity, F::RETEST, fmt::format("port {}: {}", now.port(), what),
                "Check its cable, its transceivers and its switch port.");
    };
    if (then->state() == "ACTIVE" && now.has_state() && now.state() != "ACTIVE")
      add(F::ERROR, "it became " + now.state());
    for (const auto& [name, count] : std::map(now.counters().begin(), now.counters().end())) {
      const auto old = then->counters().find(name);
      const std::int64_t more = old == then->counters().end() ? 0 : rise(true, old->second, count);
      if (more >= (name.starts_with("link_") ? 1 : kManyCorrected))
        add(name == "link_downed" ? F::ERROR : F::WARNING,
            fmt::format("{} rose by {}", name, more));
    }
  }
}

}  // namespace

Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run) {
  std::map<std::string, Members> on_device;
  std::map<std::string, Members> on_host;
  for (const Member& member : members) {
    on_device[member.device].push_back(member);
    on_host[member.host].push_back(member);
  }
  const std::map<std::string, std::int64_t> usually_up = usual_links(hardware);
  Findings findings;
  for (const auto& [id, gpu] : hardware.devices()) {
    const pb::GpuHealth& health = gpu.info.health();
    Signs signs;
    for (const pb::Xid& xid : health.xids()) {
      const XidRule rule = look_up_xid(xid.xid());
      if (rule.is_an_applications() && run.replicas_were_stopped) continue;
      signs.add(rule.kind, rule.severity, rule.disposition,
                fmt::format("Xid {}: {}", rule.xid, rule.meaning), rule.action);
    }
    if (!health.lost().empty())
      signs.add(F::GPU_LOST, F::ERROR, F::RESET, "NVML says: " + health.lost(),
                "Reset the GPU or reboot the host, and run again.");
    judge_heat(health, signs);
    judge_memory(health.before(), health.after(), signs);
    judge_pcie(health.before(), health.after(), signs);
    judge_nvlinks(gpu.info, usually_up.at(gpu.info.model()), signs);
    signs.move_to(findings, on_device[id], gpu.info.host());
  }
  for (const auto& [name, host] : hardware.hosts()) {
    Signs signs;
    judge_ports(host, signs);
    signs.move_to(findings, on_host[name], name);
  }
  return findings;
}

}  // namespace shakedown
