// Simulated years of daily runs.
#include "coordinator/registry/trends.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

namespace shakedown {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::int64_t kFirstDay = 1'767'225'600;

class SimulatedFleet {
 public:
  // What is left of a device's speed on a day.
  using Share = std::function<double(std::uint32_t device, int day)>;

  SimulatedFleet(std::uint32_t devices, double noise, unsigned seed = 1)
      : random_(seed), noise_(1, noise) {
    for (std::uint32_t number = 0; number < devices; ++number) {
      devices_[number].set_number(number);
      devices_[number].set_model("H200");
      levels_.push_back(660 * std::normal_distribution(1.0, 0.015)(random_));
    }
  }

  // Returns the day on which each device was first warned of. A run has so many `together`.
  std::map<std::uint32_t, int> live(int days, const Share& share, std::uint32_t together = 512) {
    std::map<std::uint32_t, int> warned;
    for (const int end = day_ + days; day_ < end; ++day_) {
      for (std::uint32_t first = 0; first < devices_.size(); first += together)
        run(first, std::min<std::uint32_t>(first + together, devices_.size()), share, warned);
    }
    return warned;
  }

  const Trends& trends() const { return trends_; }
  pb::FleetDevice& device(std::uint32_t number) { return devices_.at(number); }

 private:
  void run(std::uint32_t first, std::uint32_t end, const Share& share,
           std::map<std::uint32_t, int>& warned) {
    pb::DeviceReadings readings;
    readings.mutable_time()->set_seconds(kFirstDay + std::int64_t{day_} * 86'400 + first);
    pb::DeviceReadings::Column& column = *readings.add_columns();
    column.set_workload("gemm");
    column.set_metric("tflops");
    for (std::uint32_t number = first; number < end; ++number) {
      readings.add_devices(number);
      column.add_values(
          static_cast<float>(levels_[number] * share(number, day_) * noise_(random_)));
    }
    trends_.add(readings, devices_);
    for (std::uint32_t number = first; number < end; ++number) {
      pb::FleetDevice& device = devices_.at(number);
      *device.mutable_last_seen() = readings.time();
      device.set_declining(trends_.judge(device).has_value());
      if (device.declining()) warned.emplace(number, day_);
    }
  }

  std::mt19937 random_;
  std::normal_distribution<> noise_;
  DevicesByNumber devices_;
  std::vector<double> levels_;
  Trends trends_;
  int day_ = 0;
};

double after_weeks(double days) { return std::pow(0.99, std::max(days, 0.0) / 7); }

TEST(Trends, WarnOfEachOf20DecliningDevicesAmong512BeforeItHasLostATenth) {
  // Eight are on one host, and the first declines from the first day.
  const auto onset = [](std::uint32_t device) { return device < 20 ? 15.0 * device : 1e9; };
  for (const std::uint32_t together : {512, 8}) {
    const auto warned =
        SimulatedFleet(512, 0.03, together)
            .live(
                365,
                [&](std::uint32_t device, int day) { return after_weeks(day - onset(device)); },
                together);
    for (std::uint32_t device = 0; device < 20; ++device) {
      ASSERT_TRUE(warned.contains(device)) << device;
      EXPECT_GT(warned.at(device), onset(device));
      EXPECT_GT(after_weeks(warned.at(device) - onset(device)), 0.9);
    }
    EXPECT_LE(warned.size(), 21);
  }
}

TEST(Trends, BlameNoDeviceForWhatAllLose) {
  SimulatedFleet fleet(16, 0.01);
  EXPECT_THAT(fleet.live(60, [](auto /*device*/, int /*day*/) { return 1; }), IsEmpty());
  EXPECT_THAT(fleet.trends().warnings(), IsEmpty());
  EXPECT_THAT(fleet.live(30, [](auto /*device*/, int /*day*/) { return 0.88; }), IsEmpty());
  EXPECT_THAT(fleet.trends().warnings(),
              testing::ElementsAre(HasSubstr("all H200 in gemm.tflops")));
}

TEST(Trends, IgnoreADeviceThatIsAlwaysSlowAndRunsThatWereDisturbed) {
  const auto share = [](std::uint32_t device, int day) {
    return device == 0 ? 0.9 : device == 1 && day % 20 >= 18 ? 0.4 : 1;
  };
  SimulatedFleet fleet(16, 0.01);
  EXPECT_THAT(fleet.live(200, share), IsEmpty());
  EXPECT_NEAR(fleet.device(0).against_fleet(), 0.9, 0.04);
  EXPECT_NEAR(fleet.device(0).against_past(), 1, 0.02);
}

TEST(Trends, JudgeALoneDeviceByItsOwnPastAndSeeItRecover) {
  SimulatedFleet fleet(1, 0.01);
  EXPECT_THAT(fleet.live(100, [](auto /*device*/, int /*day*/) { return 1; }), IsEmpty());
  EXPECT_EQ(fleet.live(70, [](auto /*device*/, int day) { return after_weeks(day - 100); }).size(),
            1);
  EXPECT_FALSE(fleet.device(0).has_against_fleet());
  fleet.live(10, [](auto /*device*/, int /*day*/) { return 1; });
  EXPECT_THAT(fleet.live(100, [](auto /*device*/, int /*day*/) { return 1; }), IsEmpty());
}

TEST(Trends, KeepFewPointsOfManyRunsButTheLatestWhole) {
  SimulatedFleet fleet(1, 0.001);
  fleet.live(3000, [](auto /*device*/, int day) { return day == 2990 ? 0.5 : 1; });
  fleet.trends().describe(fleet.device(0));
  const pb::Trend& trend = fleet.device(0).trends(0);
  EXPECT_LT(trend.values_size(), 192);
  EXPECT_LT(trend.times(0), kFirstDay + 40 * 86'400);
  EXPECT_TRUE(std::ranges::is_sorted(trend.times()));
  EXPECT_NEAR(trend.values(trend.values_size() - 10) / trend.values(0), 0.5, 0.01);
}

}  // namespace
}  // namespace shakedown
