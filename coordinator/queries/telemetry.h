#pragma once

#include <string_view>
#include <vector>

#include "coordinator/fleet/observer.h"
#include "proto/service.pb.h"

namespace shakedown {

// Every replica's readings and the end of its output, in memory that does not grow with the run's
// length: when the points are too many, neighbours become one. Times are seconds into the run.
class Telemetry {
 public:
  static constexpr int kMostPoints = 256;

  explicit Telemetry(std::size_t replicas = 0) { resize(replicas); }
  // It goes on from stored ones.
  explicit Telemetry(const pb::Records& records);

  // What it has of the first replicas stays.
  void resize(std::size_t replicas);
  void add(double seconds, std::uint32_t replica, const pb::GpuSample& sample);
  void add(double seconds, const StepTimes& lap);
  void add_output(std::uint32_t replica, std::string_view bytes);

  // Gives each replica its latest readings.
  void fill_in(pb::RunStatus& status) const;
  // Those of these replicas that it has, or all.
  pb::Records records(const std::vector<std::uint32_t>& replicas = {}) const;
  double seconds_per_point() const { return seconds_per_point_; }

 private:
  struct Track {
    pb::Record record;
    std::string log;
    pb::GpuSample sample;  // The latest.
    std::optional<float> step_ms;
    int samples = 0;  // How many of each are in their last point.
    int laps = 0;
  };

  int point_at(double seconds);

  std::vector<Track> tracks_;
  double seconds_per_point_ = 0.5;
};

// Thins the records of a whole run so that a file can hold them. Those of `keep` stay whole, as far
// as they are few.
void abridge(pb::Records& records, const std::vector<std::uint32_t>& keep);

}  // namespace shakedown
