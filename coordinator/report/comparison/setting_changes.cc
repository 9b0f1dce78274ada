// The versions, settings and error counters that changed. What only one run could read is no
// change.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "coordinator/report/comparison/run_pair.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using SettingsByName = std::map<std::string, std::string>;
using CountsByName = std::map<std::string, std::uint64_t>;

const pb::GpuCounters& last_counters(const pb::DeviceInfo& device) {
  return device.health().has_after() ? device.health().after() : device.health().before();
}

const char* on_or_off(bool on) { return on ? "on" : "off"; }

SettingsByName settings_of(const pb::DeviceInfo& device) {
  SettingsByName all(device.libraries().begin(), device.libraries().end());
  for (const auto& [library, file] : device.library_files()) all[library + " file"] = file;
  const auto set = [&](const char* name, bool known, const auto& value, const char* unit = "") {
    if (known) all[name] = fmt::format("{}{}", value, unit);
  };
  const pb::GpuHealth& health = device.health();
  const pb::GpuCounters& counters = last_counters(device);
  const pb::GpuLimits& limits = device.limits();
  set("model", !device.model().empty(), device.model());
  set("VBIOS", device.has_vbios(), device.vbios());
  set("memory", device.has_memory_bytes(), format_bytes(device.memory_bytes()));
  set("SMs", limits.multiprocessors() > 0, limits.multiprocessors());
  set("highest SM clock", limits.sm_mhz() > 0, limits.sm_mhz(), " MHz");
  set("highest memory clock", limits.memory_mhz() > 0, limits.memory_mhz(), " MHz");
  set("GPUDirect RDMA", device.has_limits(), on_or_off(limits.gpudirect_rdma()));
  set("display watchdog", device.has_display_watchdog(), on_or_off(device.display_watchdog()));
  set("power limit", health.has_limit_watts(), health.limit_watts(), " W");
  set("ECC", counters.has_ecc_enabled(), on_or_off(counters.ecc_enabled()));
  // An idle link slows down, so only readings under load count.
  set("PCIe generation", health.has_pcie_generation(), health.pcie_generation());
  set("PCIe lanes", health.has_pcie_width() || counters.has_pcie_width(),
      health.has_pcie_width() ? health.pcie_width() : counters.pcie_width());
  set("NVLinks up", !counters.nvlinks().empty(),
      std::ranges::count(counters.nvlinks(), true, &pb::GpuCounters::NvLink::up));
  const auto& bridges = device.topology().pci().bridges();
  set("ACS", std::ranges::any_of(bridges, &pb::PciLink::has_acs_redirects),
      on_or_off(std::ranges::any_of(bridges, &pb::PciLink::acs_redirects)));
  set("CPU cores", !device.cores().empty(), device.cores_size());
  return all;
}

SettingsByName settings_of(const pb::InfinibandPort& port) {
  SettingsByName all;
  if (port.has_state()) all["port state"] = port.state();
  if (port.has_gigabits()) all["port rate"] = fmt::format("{:g} Gb/s", port.gigabits());
  return all;
}

SettingsByName settings_of(const pb::Report& report) {
  SettingsByName all;
  if (!report.version().empty()) all["Shakedown"] = report.version();
  for (const pb::WorkloadResult& result : report.workloads()) {
    std::vector<std::string> transports(result.transports().begin(), result.transports().end());
    std::ranges::sort(transports);
    if (!transports.empty())
      all["transports of " + name_of(result)] = fmt::format("{}", fmt::join(transports, "+"));
  }
  return all;
}

// Each flag with the words after it, and each variable that stood for a flag. Those that differ in
// every launch, or only concern the output, are left out.
SettingsByName flags_of(const pb::Report& report) {
  SettingsByName all;
  for (const auto& [variable, value] : report.environment()) {
    std::string flag = "--" + lower_case(variable.substr(variable.find('_') + 1));
    std::ranges::replace(flag, '_', '-');
    all[flag] = value;
  }
  std::string* value = nullptr;
  for (const std::string& word : report.command()) {
    const bool is_flag = word.starts_with("--");
    const std::size_t equals = std::min(word.find('='), word.size() - 1);
    if (is_flag) value = &all[word.substr(0, word.find('='))];
    const std::string more = is_flag ? word.substr(equals + 1) : word;
    if (value != nullptr && !more.empty()) *value += (value->empty() ? "" : " ") + more;
  }
  for (const char* flag : {"--", "--seed", "--out", "--json", "--summary-file", "--rendezvous",
                           "--rank", "--coordinator", "--listen", "--web", "--node-name", "--wait"})
    all.erase(flag);
  for (auto& [flag, words] : all) words = words.empty() ? "given" : words;
  return all;
}

CountsByName counts_of(const pb::DeviceInfo& device) {
  const pb::GpuCounters& own = last_counters(device);
  CountsByName all;
  const auto add = [&](const char* name, bool known, std::uint64_t count) {
    if (known) all[name] += count;
  };
  add("ecc_corrected", own.has_ecc_corrected(), own.ecc_corrected());
  add(kUncorrectedCounter, own.has_ecc_uncorrected(), own.ecc_uncorrected());
  add("remapped_rows", own.has_remapped_rows(), own.remapped_rows());
  add("uncorrectable_rows", own.has_uncorrectable_rows(), own.uncorrectable_rows());
  add("retired_pages", own.has_retired_pages(), own.retired_pages());
  add("pcie_replays", own.has_pcie_replays(), own.pcie_replays());
  for (const pb::GpuCounters::NvLink& link : own.nvlinks()) {
    add("nvlink_corrected_errors", link.has_corrected_errors(), link.corrected_errors());
    add("nvlink_uncorrected_errors", link.has_uncorrected_errors(), link.uncorrected_errors());
    add("nvlink_recoveries", link.has_recoveries(), link.recoveries());
  }
  return all;
}

CountsByName counts_of(const pb::InfinibandPort& port) {
  return {port.counters().begin(), port.counters().end()};
}

// Calls `visit(name, before, after)`.
template <class Values, class Visit>
void for_each_difference(const Values& before, const Values& after, Visit visit) {
  for (const auto& [name, value] : after) {
    const auto earlier = before.find(name);
    if (earlier != before.end() && earlier->second != value) visit(name, earlier->second, value);
  }
}

// Calls `visit(place, before, after)` for each port that both runs have.
template <class Visit>
void for_each_port(const RunPair& runs, Visit visit) {
  const auto last = [](const pb::HostResult& host) -> const auto& {
    return host.ports_after().empty() ? host.ports_before() : host.ports_after();
  };
  for (const pb::HostResult& host : runs.after.report.hosts()) {
    const pb::HostResult* earlier = runs.before.host(host.host());
    if (earlier == nullptr) continue;
    for (const pb::InfinibandPort& port : last(host)) {
      const auto same = std::ranges::find(last(*earlier), port.port(), &pb::InfinibandPort::port);
      if (same != last(*earlier).end()) visit(host.host() + " " + port.port(), *same, port);
    }
  }
}

}  // namespace

void compare_settings(const RunPair& runs, Comparison& comparison) {
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<std::string>> places;
  const auto compare = [&](const std::string& place, const auto& before, const auto& after) {
    for_each_difference(settings_of(before), settings_of(after), [&](const auto&... change) {
      std::vector<std::string>& list = places[{change...}];
      if (!place.empty()) list.push_back(place);
    });
  };
  for (const ComparedRun::Device& device : runs.after.devices) {
    if (const auto* earlier = device.twin != nullptr ? device.twin : device.stand_in)
      compare(name_compared(*device.info), *earlier->info, *device.info);
  }
  for_each_port(runs, compare);
  compare("", runs.before.report, runs.after.report);
  if (!runs.before.report.command().empty() && !runs.after.report.command().empty()) {
    SettingsByName before = flags_of(runs.before.report);
    SettingsByName after = flags_of(runs.after.report);
    for (const auto& [flag, value] : before) after.try_emplace(flag, "not given");
    for (const auto& [flag, value] : after) before.try_emplace(flag, "not given");
    for_each_difference(before, after, [&](const auto&... change) { places[{change...}]; });
  }
  for (auto& [change, list] : places) {
    const auto& [name, before, after] = change;
    comparison.settings.push_back({name, before, after, std::move(list)});
  }
  std::ranges::stable_sort(comparison.settings, std::greater(),
                           [](const Comparison::Setting& one) { return one.places.size(); });
}

void compare_counters(const RunPair& runs, Comparison& comparison) {
  const auto compare = [&](const std::string& place, const auto& before, const auto& after) {
    for_each_difference(counts_of(before), counts_of(after),
                        [&](const std::string& name, std::uint64_t earlier, std::uint64_t later) {
                          comparison.counters.push_back({name, place, earlier, later});
                        });
  };
  for (const ComparedRun::Device& device : runs.after.devices) {
    if (device.twin != nullptr)
      compare(name_compared(*device.info), *device.twin->info, *device.info);
  }
  for_each_port(runs, compare);
  std::ranges::stable_sort(comparison.counters, {}, [](const Comparison::Counter& one) {
    const double rise = static_cast<double>(one.after) - static_cast<double>(one.before);
    return std::tuple(rise < 0, one.name != kUncorrectedCounter, std::string_view(one.name), -rise);
  });
}

}  // namespace shakedown
