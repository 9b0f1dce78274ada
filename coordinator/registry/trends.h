#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "coordinator/registry/decline.h"
#include "proto/fleet.pb.h"
#include "proto/pb.h"

namespace shakedown {

using DevicesByNumber = std::map<std::uint32_t, pb::FleetDevice>;

// Every device's speeds, heat and counters over time. Its memory does not grow with the number of
// runs: when a series has too many points, old neighbours become one.
class Trends {
 public:
  // `devices` gives their models.
  void add(const pb::DeviceReadings& readings, const DevicesByNumber& devices);
  void forget_before(std::int64_t time);

  // Sets its `against_fleet` and `against_past`. If it declines, this returns the words for that.
  std::optional<std::string> judge(pb::FleetDevice& device) const;
  // Adds its `trends`.
  void describe(pb::FleetDevice& device) const;
  // One for each speed in which the median of a whole model declines.
  std::vector<std::string> warnings() const;

 private:
  struct Point {
    std::uint32_t time = 0;
    float value = 0;
    float fleet = 0;  // 0 if there were too few like devices.
    float weight = 1;
  };
  using Points = std::vector<Point>;
  // The workload, the metric, the workload's fingerprint and the devices' model.
  using Key = std::tuple<std::string, std::string, std::string, std::string>;

  // One figure of all devices of one model.
  struct Figure {
    std::map<std::uint32_t, Points> devices;
    Points medians;
    float median = 0;
    std::size_t changes = 0;  // Since the median was taken.
    Scatter scatter;
  };

  static void push(Points& points, Point point);
  static void renew_median(Figure& figure, std::uint32_t time);
  // Against the fleet if the latest is, and otherwise by themselves.
  static std::vector<SpeedPoint> levels_of(std::span<const Point> points);
  static void compare(std::span<const Point> points, pb::Trend& trend);
  std::optional<Decline> decline_of(const Figure& figure, const pb::FleetDevice& device) const;

  std::map<Key, Figure> figures_;
  std::map<std::uint32_t, std::vector<const decltype(figures_)::value_type*>> of_device_;
  double speed_series_ = 0;
};

}  // namespace shakedown
