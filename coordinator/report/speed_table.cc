#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

std::string figure(bool known, double value) {
  if (!known) return "-";
  return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

}  // namespace

std::vector<pb::Measurement> lowest_ratios(const pb::WorkloadResult& result) {
  std::vector<const pb::Measurement*> lowest;
  for (const pb::Measurement& one : result.measurements()) {
    if (!one.has_ratio()) continue;
    const auto like = std::ranges::find_if(lowest, [&](const pb::Measurement* other) {
      return other->metric() == one.metric() && other->path() == one.path();
    });
    if (like == lowest.end()) {
      lowest.push_back(&one);
    } else if (one.ratio() < (*like)->ratio()) {
      *like = &one;
    }
  }
  std::vector<pb::Measurement> copies;
  for (const pb::Measurement* one : lowest) {
    pb::Measurement& copy = copies.emplace_back(*one);
    copy.clear_replicas();
    copy.clear_devices();
  }
  return copies;
}

std::string format_speed_table(const std::string& heading, const SpeedRows& rows) {
  if (rows.empty()) return "";
  std::size_t width = heading.size();
  for (const auto& [name, one] : rows) width = std::max(width, printable(name).size());
  const auto line = [&](const auto&... cells) {
    const std::string text =
        fmt::format("  {1:<{0}}  {2:>8}  {3:>8}  {4:>5}  {5:>6}  {6:>6}  {7}", width, cells...);
    return text.substr(0, text.find_last_not_of(' ') + 1) + "\n";
  };
  std::string text = line(heading, "measured", "expected", "ratio", "floor", "limit", "path");
  for (const auto& [name, one] : rows) {
    text += line(
        printable(name), figure(one.has_ratio(), one.value()), figure(true, one.expected()),
        one.has_ratio() ? fmt::format("{:.2f}", one.ratio()) : "-",
        figure(one.has_floor(), one.floor()), figure(true, one.limit()), printable(one.path()));
  }
  return text;
}

}  // namespace shakedown
