#include "coordinator/logs/scan/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "coordinator/logs/scan/log_match.h"

namespace shakedown::logs {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kDevice = "GPU";

// A part of a column's name, and the field that it stands for.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kColumns = {{
    {"index", kDevice},
    {"bus_id", kDevice},
    {"uncorrected.volatile", "DRAM Uncorrectable"},
    {"reasons.hw_thermal_slowdown", "HW Thermal Slowdown"},
    {"reasons.sw_thermal_slowdown", "SW Thermal Slowdown"},
    {"reasons.hw_power_brake_slowdown", "HW Power Brake Slowdown"},
    {"reasons.hw_slowdown", "HW Slowdown"},
    {"remapped_rows.failure", "Remapping Failure Occurred"},
    {"remapped_rows.pending", "Pending"},
    {"retired_pages.pending", "Pending Page Retirement"},
}};

std::string_view pop_cell(std::string_view& row) {
  const std::string_view cell = row.substr(0, row.find(','));
  row.remove_prefix(std::min(row.size(), cell.size() + 1));
  return trim(cell);
}

}  // namespace

Heading heading_of(std::string_view line, std::string_view before) {
  constexpr int kMostFields = 24;
  bool uncorrectable = line.find("Uncorrectable") != kNone;
  for (int i = 0; i < kMostFields && !before.empty(); ++i) {
    const std::string_view above = trim(pop_line(before));
    if (above.ends_with("Volatile") || (above.ends_with("Single Bit") && !uncorrectable)) break;
    uncorrectable = uncorrectable || above.ends_with("Double Bit");
    if (uncorrectable && above.ends_with("Aggregate")) return Heading::lifetime;
  }
  return uncorrectable ? Heading::current : Heading::other;
}

std::vector<std::string> unwrap_cell(std::string_view row, std::string_view before) {
  constexpr int kMostRows = 6;
  std::string tight;
  std::string spaced;
  for (int i = 0; i < kMostRows; ++i, row = pop_line(before)) {
    const std::size_t left = row.find('|');
    const std::size_t middle = row.find('|', left + 1);
    if (middle == kNone) break;
    std::string_view cell = row.substr(middle + 1, row.rfind('|') - middle - 1);
    spaced.insert(0, fmt::format(" {}", trim(cell)));
    if (cell.starts_with(' ')) cell.remove_prefix(1);
    cell.remove_suffix(cell.ends_with("  ") ? 2 : cell.ends_with(' ') ? 1 : 0);
    tight.insert(0, cell);
    if (!trim(row.substr(left + 1, middle - left - 1)).empty()) break;
  }
  return {"| " + tight, "|" + spaced};
}

CsvTable::CsvTable(std::string_view header) {
  while (!header.empty()) {
    const std::string_view name = pop_cell(header);
    const auto* column = std::ranges::find_if(
        kColumns, [&](const auto& one) { return name.find(one.first) != kNone; });
    fields_.push_back(column == kColumns.end() ? "" : column->second);
  }
}

std::vector<std::string> CsvTable::read_row(std::string_view row) {
  if (!is_open()) return {};
  if (std::cmp_not_equal(std::ranges::count(row, ',') + 1, fields_.size())) fields_.clear();
  std::string_view device;
  std::vector<std::string> bad;
  for (const std::string_view field : fields_) {
    const std::string_view value = pop_cell(row);
    const bool counted = !value.empty() && value[0] >= '1' && value[0] <= '9';
    if (field == kDevice) {
      device = value;
    } else if (!field.empty() && (value == "Active" || value == "Yes" || counted)) {
      bad.push_back(fmt::format("{} : {}", field, counted && field[0] != 'D' ? "Yes" : value));
    }
  }
  if (device.empty()) return bad;
  for (std::string& line : bad) line.insert(0, fmt::format("GPU {}: ", device));
  return bad;
}

}  // namespace shakedown::logs
