#include "workloads/spec/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/scalars.h"
#include "base/text.h"

namespace shakedown {
namespace {

using Values = std::map<double, std::string>;

void add_range(const std::string& text, Values& values) {
  const std::size_t dots = std::min(text.find(".."), text.size());
  const std::size_t colon = std::min(text.find(':', dots), text.size());
  const double first = parse_real(text.substr(0, dots));
  const double last =
      dots < text.size() ? parse_real(text.substr(dots + 2, colon - dots - 2)) : first;
  const double step = colon < text.size() ? parse_real(text.substr(colon + 1)) : 1;
  if (last < first) throw InputError(quote(text) + " ends before it begins");
  if (step <= 0) throw InputError(quote(text) + " needs a step above 0");
  if (colon == text.size() && last != first &&
      (first != std::floor(first) || last != std::floor(last)))
    throw InputError(quote(text) + " needs a step, as in 0..0.5:0.1");

  // Rounding must neither lose the last value nor show in any.
  const double steps = std::floor((last - first) / step + 1e-9);
  if (steps < kMaxSweepValues) {
    for (int i = 0; i <= static_cast<int>(steps); ++i) {
      const std::string value = fmt::format("{:.12g}", first + i * step);
      values.emplace(parse_real(value), value);
    }
  }
  if (steps >= kMaxSweepValues || values.size() > kMaxSweepValues)
    throw InputError(
        fmt::format("has more than {} values; give a step, as in 1..4096:16", kMaxSweepValues));
}

}  // namespace

SweepRequest parse_sweep(const std::string& text) {
  const std::size_t equals = std::min(text.rfind('='), text.size());
  SweepRequest sweep{std::string(trim(text.substr(0, equals)))};
  Values values;
  for (const std::string& range : split_on(',', text.substr(std::min(equals + 1, text.size()))))
    add_range(range, values);
  if (sweep.field.empty() || values.empty())
    throw InputError("needs FIELD=VALUES, as in train.batch=1..64, not " + quote(text));
  for (const auto& [number, value] : values) sweep.values.push_back(value);
  return sweep;
}

std::vector<SweepPoint> load_sweep(const SourceText& source, std::vector<std::string> assignments,
                                   const SweepRequest& sweep) {
  assignments.emplace_back();
  const auto load_with = [&](const std::string& value) {
    assignments.back() = sweep.field + "=" + value;
    try {
      return SweepPoint{value, load_text(source.text, source.name, assignments)};
    } catch (const InputError& error) {
      std::string refusal = error.what();
      if (refusal.starts_with("--set " + sweep.field + "=")) refusal.replace(0, 5, "--sweep");
      return SweepPoint{value, {}, refusal};
    }
  };
  if (load_with("text").refusal.empty())
    throw InputError(fmt::format("--sweep: {} is not a number", quote(sweep.field)));

  std::vector<SweepPoint> points;
  std::size_t workloads = 0;
  for (const std::string& value : sweep.values) {
    workloads += points.emplace_back(load_with(value)).loaded.workloads.size();
    check_workload_count(workloads);
  }
  if (!contains(points, "", &SweepPoint::refusal)) throw InputError(points[0].refusal);
  return points;
}

}  // namespace shakedown
