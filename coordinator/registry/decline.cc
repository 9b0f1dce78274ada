#include "coordinator/registry/decline.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr std::size_t kFewestPoints = 6;
constexpr std::size_t kFewestFalling = 3;
constexpr std::size_t kNeighbours = 5;
constexpr std::size_t kRecentOfADecline = 8;
constexpr double kLeastLoss = 0.04;
constexpr double kLeastDeviation = 0.005;
constexpr double kSecondsOfAWeek = 7 * 24 * 3600;

// One run that met other work on its GPU is no trend.
std::vector<SpeedPoint> without_outliers(std::span<const SpeedPoint> points, double deviation) {
  std::vector<SpeedPoint> tamed(points.begin(), points.end());
  for (std::size_t i = 0; i < points.size(); ++i) {
    const std::size_t first =
        std::min(i - std::min(i, kNeighbours / 2), points.size() - kNeighbours);
    const double usual =
        median(mapped(points.subspan(first, kNeighbours), &SpeedPoint::level), Middle::lower);
    tamed[i].level = std::clamp(tamed[i].level, usual - 3 * deviation, usual + 3 * deviation);
  }
  return tamed;
}

// A device's own scatter counts only as far as it is surely larger. Few runs say little of either.
double deviation_of(std::span<const SpeedPoint> points, const Scatter& fleet) {
  Scatter own;
  for (std::size_t i = 1; i < points.size(); ++i) own.add(points[i - 1], points[i]);
  const Scatter& usual = fleet.count() > own.count() ? fleet : own;
  return std::max({kLeastDeviation, usual.deviation() * (1 + 12 / usual.count()),
                   own.deviation() / (1 + 1 / std::sqrt(own.count()))});
}

struct Hinge {
  std::size_t start = 0;
  double before = 0;    // The level up to there.
  double slope = 0;     // For each second.
  double evidence = 0;  // The slope in standard errors, if the deviation were 1.
};

// Least squares for every start, from sums over the points after it.
Hinge fit_the_best_hinge(std::span<const SpeedPoint> points) {
  double weight = 0;
  double mean = 0;
  for (const SpeedPoint& point : points) {
    weight += point.weight;
    mean += (point.level - mean) * point.weight / weight;
  }
  Hinge best;
  double w = 0;  // The weighted sums of 1, t, t t, y and t y, where y is from the mean.
  double t = 0;
  double tt = 0;
  double y = 0;
  double ty = 0;
  for (std::size_t start = points.size(); start-- > 0;) {
    const SpeedPoint& point = points[start];
    const double time = point.time - points.back().time;
    const double x = t - w * time;
    const double spread = tt - 2 * time * t + w * time * time - x * x / weight;
    if (points.size() - start > kFewestFalling && spread > 0) {
      const double slope = (ty - time * y) / spread;
      if (const double evidence = -slope * std::sqrt(spread); evidence > best.evidence)
        best = {start, mean - slope * x / weight, slope, evidence};
    }
    w += point.weight;
    t += point.weight * time;
    tt += point.weight * time * time;
    y += point.weight * (point.level - mean);
    ty += point.weight * time * (point.level - mean);
  }
  return best;
}

// Of n tests of pure noise, the largest rarely exceeds the root of 2 ln n. Each run of a year tests
// many starts, but they are so alike that the runs count with a power of only 1.4.
double evidence_beyond_chance(std::span<const SpeedPoint> points, double series) {
  double runs = 0;
  for (const SpeedPoint& point : points) runs += point.weight;
  const double weeks = std::max(points.back().time - points.front().time, 1.0) / kSecondsOfAWeek;
  const double runs_a_year = std::clamp(52 * runs / weeks, 52.0, 365.0 * 24);
  return std::sqrt(2 * std::log(std::pow(runs_a_year, 1.4) * series));
}

}  // namespace

void Scatter::add(const SpeedPoint& earlier, const SpeedPoint& later) {
  constexpr double kEnoughToClip = 20;
  constexpr double kLongestMemory = 5000;
  constexpr double kLargestStep = 0.25;
  const double step =
      std::abs(later.level - earlier.level) / std::sqrt(1 / earlier.weight + 1 / later.weight);
  const double most =
      count_ < kEnoughToClip ? kLargestStep : 4 * std::max(deviation(), kLeastDeviation);
  count_ = std::min(count_ + 1, kLongestMemory);
  mean_square_ += (std::pow(std::min(step, most), 2) - mean_square_) / count_;
}

double Scatter::deviation() const { return std::sqrt(mean_square_); }

std::optional<Decline> find_decline(std::span<const SpeedPoint> raw, const DeclineTest& test) {
  constexpr double kEvidenceToStay = 3;
  if (raw.size() < kFewestPoints) return std::nullopt;
  const double deviation = deviation_of(raw, test.of_the_fleet);
  const std::vector<SpeedPoint> points = without_outliers(raw, deviation);
  const Hinge hinge = fit_the_best_hinge(points);
  const double since = points[hinge.start].time;
  const double fall = -hinge.slope * (points.back().time - since);
  const double needed =
      test.is_known ? kEvidenceToStay : evidence_beyond_chance(points, test.series);
  if (hinge.evidence < needed * deviation || fall < (test.is_known ? kLeastLoss / 2 : kLeastLoss))
    return std::nullopt;

  const std::size_t count = std::min(kRecentOfADecline, (points.size() - hinge.start) / 2);
  double recent = 0;
  for (const SpeedPoint& point : std::span(points).last(count))
    recent += point.level / static_cast<double>(count);
  if (hinge.before - recent < fall / 4) return std::nullopt;  // It has recovered.
  return Decline{since, -std::expm1(-fall), -100 * std::expm1(hinge.slope * kSecondsOfAWeek)};
}

}  // namespace shakedown
