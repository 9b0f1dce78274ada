#pragma once

#include <map>

#include "coordinator/diagnosis/hardware/paths.h"
#include "coordinator/diagnosis/results/round.h"
#include "coordinator/diagnosis/speed/stragglers.h"

namespace shakedown {

// Before the name of a metric, for a figure of --baseline. It has devices, but no replicas.
inline constexpr std::string_view kStandardPrefix = "baseline_";

inline bool is_standard(const pb::Measurement& measured) {
  return measured.metric().starts_with(kStandardPrefix);
}

inline bool is_speed(const pb::Measurement& measured) {
  return measured.metric() != kWatts && measured.metric() != kMemoryCovered &&
         !is_standard(measured);
}

// That of `busbw_gbps`: the all-reduce, or without one the first.
pb::Collective::Operation headline_operation(const pb::Collective& collective);

pb::Measurement measure(const std::string& metric, double value, const Members& of);

// Sets the fields of a workload's result that sum up its measurements.
void set_headlines(pb::WorkloadResult& result);

// The fastest swap of data between two replicas.
struct Link {
  Member one;
  Member other;
  double milliseconds = 0;
  bool relayed = false;
  Path path;
};

struct Figures {
  std::vector<pb::Measurement> measurements;
  std::vector<pb::Bandwidth> bandwidths;
  std::vector<Link> links;
};

// Turns the times in a trial's rounds into speeds, in bounded memory for each replica and link.
class SpeedMeter {
 public:
  // Both outlive it.
  SpeedMeter(const PlannedWorkload& model, const Members& members);

  void add(const RoundRecord& record);

  // Sorted times of the work that a device does by itself; equal for devices of equal speed.
  std::vector<double> own_milliseconds(std::size_t rank) const { return own_[rank].milliseconds(); }
  Figures figures() const;

 private:
  void add_transfers(const RoundRecord& record, int phase);
  void add_bandwidths(Figures& figures) const;
  double bytes_of(int stage) const;

  const PlannedWorkload& model_;
  const Members& members_;
  std::vector<Transfer> transfers_;                                      // Of a `collective`.
  std::vector<TimeSample> own_;                                          // By rank.
  std::vector<std::vector<std::pair<DeviceSpeed, TimeSample>>> speeds_;  // By rank.
  std::vector<TimeSample> calls_;                                        // One for each transfer.
  std::map<std::pair<std::uint32_t, std::uint32_t>, Link> links_;
};

}  // namespace shakedown
