#include "coordinator/registry/trends.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostPoints = 192;
constexpr std::size_t kSingleRunsKept = 64;
constexpr std::size_t kFewestForAMedian = 5;
constexpr std::size_t kRecentPoints = 5;
constexpr std::size_t kFirstPoints = 20;
constexpr std::int64_t kDay = 24 * 3600;
constexpr std::int64_t kStale = 35 * kDay;

template <class Points, class Value>
double mean_of(const Points& points, Value value) {
  double sum = 0;
  double weight = 0;
  for (const auto& point : points) {
    sum += value(point) * point.weight;
    weight += point.weight;
  }
  return sum / weight;
}

// The latest over the first ones. There are at least two.
template <class Point, class Value>
double change_of(std::span<const Point> points, Value value) {
  const std::size_t recent = std::min(kRecentPoints, points.size() / 2);
  return mean_of(points.last(recent), value) /
         mean_of(points.first(std::min(kFirstPoints, points.size() / 2)), value);
}

std::string describe_loss(const Decline& decline, std::int64_t now) {
  const auto since = static_cast<std::time_t>(decline.since);
  return fmt::format(
      "has lost {:.1f}% since {:%Y-%m-%d}{}", 100 * decline.loss, fmt::gmtime(since),
      now - since < 7 * kDay ? "" : fmt::format(", {:.1f}% a week", decline.percent_a_week));
}

}  // namespace

void Trends::push(Points& points, Point point) {
  if (!points.empty()) point.time = std::max(point.time, points.back().time);
  points.push_back(point);
  // The lightest pairs merge first, so that the old points stay about equally far apart.
  for (float most = 2; points.size() >= kMostPoints; most *= 2) {
    Points thinned;
    for (std::size_t i = 0; i < points.size(); ++i) {
      Point& kept = thinned.emplace_back(points[i]);
      if (i + kSingleRunsKept + 1 >= points.size()) continue;
      const Point& next = points[i + 1];
      if (kept.weight + next.weight > most) continue;
      const float share = next.weight / (kept.weight + next.weight);
      kept.time += std::lround(share * static_cast<float>(next.time - kept.time));
      kept.value = std::lerp(kept.value, next.value, share);
      kept.fleet = kept.fleet > 0 && next.fleet > 0 ? std::lerp(kept.fleet, next.fleet, share) : 0;
      kept.weight += next.weight;
      ++i;
    }
    points = std::move(thinned);
  }
}

// Of each device's latest value, so that runs on single hosts are compared with the fleet too.
void Trends::renew_median(Figure& figure, std::uint32_t time) {
  if (8 * figure.changes < figure.devices.size()) return;
  figure.changes = 0;
  std::vector<float> latest;
  for (const auto& [number, points] : figure.devices) {
    if (!points.empty() && points.back().time + kStale >= time)
      latest.push_back(points.back().value);
  }
  figure.median = latest.size() < kFewestForAMedian ? 0 : median(latest, Middle::upper);
  if (figure.median > 0) push(figure.medians, {time, figure.median});
}

void Trends::add(const pb::DeviceReadings& readings, const DevicesByNumber& devices) {
  const auto time = static_cast<std::uint32_t>(readings.time().seconds());
  std::map<std::string, std::vector<int>> places;  // By model.
  for (int place = 0; place < readings.devices_size(); ++place) {
    if (const auto found = devices.find(readings.devices(place)); found != devices.end())
      places[found->second.model()].push_back(place);
  }
  for (const pb::DeviceReadings::Column& column : readings.columns()) {
    const bool is_speed = !column.workload().empty();
    for (const auto& [model, own] : places) {
      auto& entry =
          *figures_.try_emplace({column.workload(), column.metric(), column.fingerprint(), model})
               .first;
      Figure& figure = entry.second;
      std::vector<Points*> changed;
      for (const int place : own) {
        if (place >= column.values_size() || std::isnan(column.values(place))) continue;
        const auto [series, fresh] = figure.devices.try_emplace(readings.devices(place));
        if (fresh) of_device_[series->first].push_back(&entry);
        if (fresh && is_speed) ++speed_series_;
        push(series->second, {time, column.values(place)});
        changed.push_back(&series->second);
      }
      figure.changes += changed.size();
      if (!changed.empty()) renew_median(figure, time);
      for (Points* points : changed) {
        points->back().fleet = figure.median;
        if (!is_speed || points->size() < 2) continue;
        if (const auto pair = levels_of(std::span(*points).last(2)); pair.size() == 2)
          figure.scatter.add(pair[0], pair[1]);
      }
    }
  }
}

void Trends::forget_before(std::int64_t time) {
  const auto is_old = [&](const Point& point) { return point.time < time; };
  for (auto& [key, figure] : figures_) {
    std::erase_if(figure.medians, is_old);
    for (auto& [number, points] : figure.devices) std::erase_if(points, is_old);
  }
}

std::vector<SpeedPoint> Trends::levels_of(std::span<const Point> points) {
  std::vector<SpeedPoint> levels;
  for (const Point& point : points) {
    const float standard = points.back().fleet > 0 ? point.fleet : 1;
    if (standard > 0)
      levels.push_back(
          {static_cast<double>(point.time), std::log(point.value / standard), point.weight});
  }
  return levels;
}

void Trends::compare(std::span<const Point> points, pb::Trend& trend) {
  const auto recent = points.last(std::min(points.size(), kRecentPoints));
  if (!recent.empty() && !contains(recent, 0.0F, &Point::fleet))
    trend.set_against_fleet(static_cast<float>(
        mean_of(recent, [](const Point& point) { return point.value / point.fleet; })));
  if (points.size() >= 2)
    trend.set_against_past(
        static_cast<float>(change_of(points, [](const Point& point) { return point.value; })));
}

std::optional<Decline> Trends::decline_of(const Figure& figure,
                                          const pb::FleetDevice& device) const {
  constexpr double kWorthALook = 0.98;
  const Points& all = figure.devices.at(device.number());
  const bool has_fleet = !all.empty() && all.back().fleet > 0;
  const std::span points(std::ranges::find_if(all,
                                              [&](const Point& point) {
                                                return point.time >
                                                           device.trends_since().seconds() &&
                                                       (!has_fleet || point.fleet > 0);
                                              }),
                         all.end());
  if (points.size() < 2 || points.back().time + kStale < device.last_seen().seconds())
    return std::nullopt;
  const auto relative = [&](const Point& point) {
    return !has_fleet ? point.value : point.fleet > 0 ? point.value / point.fleet : 1;
  };
  if (!device.declining() && change_of(points, relative) > kWorthALook) return std::nullopt;
  return find_decline(levels_of(points), {figure.scatter, speed_series_, device.declining()});
}

std::optional<std::string> Trends::judge(pb::FleetDevice& device) const {
  device.clear_against_fleet();
  device.clear_against_past();
  const auto own = of_device_.find(device.number());
  if (own == of_device_.end()) return std::nullopt;
  std::optional<std::string> words;
  double worst = 0;
  for (const auto* entry : own->second) {
    const auto& [workload, metric, fingerprint, model] = entry->first;
    const Points& points = entry->second.devices.at(device.number());
    if (workload.empty() || points.empty() ||
        points.back().time + kStale < device.last_seen().seconds())
      continue;
    pb::Trend trend;
    compare(points, trend);
    if (trend.has_against_fleet() &&
        (!device.has_against_fleet() || trend.against_fleet() < device.against_fleet()))
      device.set_against_fleet(trend.against_fleet());
    if (trend.has_against_past() &&
        (!device.has_against_past() || trend.against_past() < device.against_past()))
      device.set_against_past(trend.against_past());
    if (const auto decline = decline_of(entry->second, device); decline && decline->loss > worst) {
      worst = decline->loss;
      words = fmt::format("A steady decline: {}.{} {}", workload, metric,
                          describe_loss(*decline, points.back().time));
    }
  }
  return words;
}

void Trends::describe(pb::FleetDevice& device) const {
  const auto own = of_device_.find(device.number());
  if (own == of_device_.end()) return;
  for (const auto* entry : own->second) {
    const Points& points = entry->second.devices.at(device.number());
    if (points.empty()) continue;
    pb::Trend& trend = *device.add_trends();
    trend.set_workload(std::get<0>(entry->first));
    trend.set_metric(std::get<1>(entry->first));
    for (const Point& point : points) {
      trend.add_times(point.time);
      trend.add_values(point.value);
      trend.add_fleet(point.fleet);
    }
    if (trend.workload().empty()) continue;
    compare(points, trend);
    if (const auto decline = device.declining() ? decline_of(entry->second, device) : std::nullopt)
      trend.set_percent_a_week(static_cast<float>(decline->percent_a_week));
  }
  std::ranges::stable_partition(*device.mutable_trends(),
                                [](const pb::Trend& trend) { return !trend.workload().empty(); });
}

std::vector<std::string> Trends::warnings() const {
  std::uint32_t latest = 0;
  for (const auto& [key, figure] : figures_) {
    if (!figure.medians.empty()) latest = std::max(latest, figure.medians.back().time);
  }
  std::vector<std::string> all;
  for (const auto& [key, figure] : figures_) {
    const auto& [workload, metric, fingerprint, model] = key;
    if (workload.empty() || figure.medians.empty() || figure.medians.back().time + kStale < latest)
      continue;
    if (const auto decline = find_decline(levels_of(figure.medians), {.series = speed_series_}))
      all.push_back(fmt::format(
          "The median of all {} in {}.{} {}. Look for a common cause, such as the driver or the "
          "cooling.",
          model, workload, metric, describe_loss(*decline, figure.medians.back().time)));
  }
  return all;
}

}  // namespace shakedown
