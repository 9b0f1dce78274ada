#include "coordinator/registry/readings.h"

#include <cmath>
#include <limits>
#include <tuple>

#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

class ReadingsTable {
 public:
  explicit ReadingsTable(const Boards& boards) {
    std::map<std::uint32_t, int> by_number;
    for (const auto& [id, board] : boards) {
      const auto [place, fresh] = by_number.emplace(board->number(), readings_.devices_size());
      if (fresh) readings_.add_devices(board->number());
      places_[id] = place->second;
    }
  }

  // Where a board has several values, as with MIG slices, the worst counts.
  void add(const std::string& device, const pb::WorkloadResult* of, const std::string& metric,
           double number) {
    const auto place = places_.find(device);
    const auto value = static_cast<float>(number);
    if (place == places_.end() || !std::isfinite(value) || (of != nullptr && value <= 0)) return;
    const std::string workload = of == nullptr ? "" : name_of(*of);
    const std::string fingerprint = of == nullptr ? "" : of->fingerprint();
    pb::DeviceReadings::Column*& column = columns_[{workload, fingerprint, metric}];
    if (column == nullptr) {
      column = readings_.add_columns();
      column->set_workload(workload);
      column->set_fingerprint(fingerprint);
      column->set_metric(metric);
      column->mutable_values()->Resize(readings_.devices_size(),
                                       std::numeric_limits<float>::quiet_NaN());
    }
    const float known = column->values(place->second);
    column->set_values(place->second,
                       of == nullptr ? std::fmax(known, value) : std::fmin(known, value));
  }

  pb::DeviceReadings take() && { return std::move(readings_); }

 private:
  pb::DeviceReadings readings_;
  std::map<std::string, int> places_;
  std::map<std::tuple<std::string, std::string, std::string>, pb::DeviceReadings::Column*> columns_;
};

void add_health(const pb::DeviceInfo& device, bool under_load, ReadingsTable& table) {
  const auto add = [&](const char* metric, bool known, std::uint64_t value) {
    if (known) table.add(device.device(), nullptr, metric, static_cast<double>(value));
  };
  const pb::GpuHealth& health = device.health();
  add("max_celsius", under_load && health.has_max_celsius(), health.max_celsius());
  add("max_memory_celsius", under_load && health.has_max_memory_celsius(),
      health.max_memory_celsius());
  const pb::GpuCounters& counters = health.has_after() ? health.after() : health.before();
  add("ecc_corrected", counters.has_ecc_corrected(), counters.ecc_corrected());
  add("ecc_uncorrected", counters.has_ecc_uncorrected(), counters.ecc_uncorrected());
  add("remapped_rows", counters.has_remapped_rows(), counters.remapped_rows());
  add("pcie_replays", counters.has_pcie_replays(), counters.pcie_replays());
  std::uint64_t errors = 0;
  bool counted = false;
  for (const pb::GpuCounters::NvLink& link : counters.nvlinks()) {
    errors += link.corrected_errors() + link.uncorrected_errors() + link.recoveries();
    counted = counted || link.has_corrected_errors() || link.has_uncorrected_errors();
  }
  add("nvlink_errors", counted, errors);
}

}  // namespace

pb::DeviceReadings readings_of(const pb::Report& report, const Boards& boards, bool under_load) {
  ReadingsTable table(boards);
  for (const pb::DeviceInfo& device : report.devices()) add_health(device, under_load, table);
  std::map<std::string, int> sharers;
  for (const pb::ReplicaResult& replica : report.replicas()) ++sharers[replica.device()];
  for (const pb::WorkloadResult& result : report.workloads()) {
    for (const pb::Measurement& measured : result.measurements()) {
      if (!is_speed(measured) || measured.devices_size() != 1) continue;
      // Replicas that take turns on a device are slower, so that is other work.
      const int count = sharers[measured.devices(0)];
      table.add(measured.devices(0), &result,
                measured.metric() + (count > 1 ? " of 1 in " + std::to_string(count) : ""),
                measured.value());
    }
  }
  return std::move(table).take();
}

}  // namespace shakedown
