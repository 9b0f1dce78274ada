// The table of nccl-tests, held against the speed of healthy hardware.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace shakedown::logs {

inline constexpr const char* kFirstRankPattern = R"(Rank +0 (?:Group +0 )?Pid +\d+ on )";

// It judges only sums among the GPUs of one board, since a log does not tell what a network can do.
class BandwidthTable {
 public:
  BandwidthTable() = default;
  explicit BandwidthTable(std::string_view first_rank) : lines_left_(kMostLines) {
    read(first_rank);
  }

  bool is_open() const { return lines_left_ > 0; }

  // At the table's end, returns a sentence if its best bus bandwidth is far too low.
  std::optional<std::string> read(std::string_view line);

 private:
  static constexpr int kMostLines = 20'000;  // NCCL's own log may lie between the rows.

  std::optional<std::string> judge() const;

  int lines_left_ = 0;
  std::set<std::string> hosts_;
  std::set<std::string> models_;
  std::uint32_t gpus_ = 0;
  double bytes_ = 0;
  double gbps_ = 0;
};

}  // namespace shakedown::logs
