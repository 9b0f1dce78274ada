#include "coordinator/logs/scan/bandwidth_table.h"

#include <fmt/format.h>

#include "base/text.h"
#include "coordinator/diagnosis/hardware/gpu_models.h"
#include "coordinator/diagnosis/speed/described_cluster.h"
#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/logs/scan/pattern.h"

namespace shakedown::logs {

std::optional<std::string> BandwidthTable::read(std::string_view line) {
  static const Pattern kRank(
      R"(Rank +\d+ (?:Group +(\d+) )?Pid +\d+ on +(\S+) device +\d+ \[\S+\] (.*))");
  static const Pattern kRow(R"((\d+) +\d+ +\w+ +sum +(?:-1 +)?[\d.]+ +[\d.]+ +([\d.]+) )");
  --lines_left_;
  const auto real = [](std::string_view text) {
    return std::strtod(std::string(text).c_str(), nullptr);
  };
  if (const Pattern::Groups rank = kRank.match(line); !rank.empty()) {
    if (number(rank[1]).value_or(0) > 0) lines_left_ = 0;  // Groups that run side by side.
    hosts_.emplace(rank[2]);
    models_.emplace(trim(rank[3]));
    ++gpus_;
  } else if (const Pattern::Groups row = kRow.match(line); !row.empty()) {
    bytes_ = std::max(bytes_, real(row[1]));
    gbps_ = std::max(gbps_, real(row[2]));
  } else if (line.find("Avg bus bandwidth") != std::string_view::npos) {
    lines_left_ = 0;
    return judge();
  }
  return std::nullopt;
}

std::optional<std::string> BandwidthTable::judge() const {
  // The table does not say which collective summed, nor with what settings.
  constexpr double kLeeway = 0.5;
  if (hosts_.size() != 1 || models_.size() != 1 || bytes_ < kSmallestDefaultMessage)
    return std::nullopt;
  const pb::GpuModel* model = find_gpu_model(*models_.begin());
  if (model == nullptr || model->wiring() != pb::GpuModel::SWITCH || gpus_ != model->board_gpus())
    return std::nullopt;
  const auto [topology, members] = make_cluster({.model = model, .gpus_per_node = gpus_});
  const std::optional<ExpectedSpeed> expected = expect_bus_bandwidth(topology, members, {bytes_});
  if (!expected || gbps_ >= kLeeway * expected->floor * expected->value()) return std::nullopt;
  return fmt::format("The best bus bandwidth is {:.1f} GB/s, where {} healthy {} reach {:.0f}",
                     gbps_, gpus_, model->name(), expected->value());
}

}  // namespace shakedown::logs
