// Whether a noisy speed is falling. docs/fleet.md has the rule.
#pragma once

#include <optional>
#include <span>

namespace shakedown {

struct SpeedPoint {
  double time = 0;    // In seconds. It never falls.
  double level = 0;   // The logarithm of a speed.
  double weight = 1;  // Of how many runs it is the mean.
};

// The scatter of single runs, from the differences between neighbours, which a decline hardly
// changes.
class Scatter {
 public:
  void add(const SpeedPoint& earlier, const SpeedPoint& later);
  double deviation() const;
  double count() const { return count_; }

 private:
  double mean_square_ = 0;
  double count_ = 0;
};

struct Decline {
  double since = 0;  // A time.
  double loss = 0;   // As a share of the speed before then.
  double percent_a_week = 0;
};

struct DeclineTest {
  Scatter of_the_fleet;   // In the same work.
  double series = 1;      // How many are tested in all, so that none raises an alarm by chance.
  bool is_known = false;  // A decline that has been warned of needs less evidence to stay.
};

// It fits a level that is constant up to some time and falls in a straight line from there.
std::optional<Decline> find_decline(std::span<const SpeedPoint> raw, const DeclineTest& test);

}  // namespace shakedown
