// The tables of nvidia-smi and dcgmi, in which a line cannot be read by itself.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shakedown::logs {

// Which uncorrectable errors a field of nvidia-smi -q counts, by the headings in the text before
// it.
enum class Heading { current, lifetime, other };
Heading heading_of(std::string_view line, std::string_view before);

// dcgmi breaks a message over rows, within words or between them. Returns the row with the
// message so far, joined in each of the two ways.
inline constexpr const char* kWrappedCellPattern = R"(\|    +\| +[^ |])";
std::vector<std::string> unwrap_cell(std::string_view row, std::string_view before);

// Of nvidia-smi --query-gpu --format=csv.
inline constexpr const char* kCsvHeaderPattern =
    R"((?:^|, )(?:ecc\.errors\.uncorrected|clocks_\w+_reasons\.[hs]w_|remapped_rows\.)"
    R"(|retired_pages\.pending))";

class CsvTable {
 public:
  CsvTable() = default;
  explicit CsvTable(std::string_view header);

  bool is_open() const { return !fields_.empty(); }

  // The row's bad values, as nvidia-smi -q would print them. Any other line closes the table.
  std::vector<std::string> read_row(std::string_view row);

 private:
  std::vector<std::string_view> fields_;  // For each column; empty where it does not matter.
};

}  // namespace shakedown::logs
