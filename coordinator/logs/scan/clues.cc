#include "coordinator/logs/scan/clues.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <cmath>

#include "base/text.h"
#include "coordinator/diagnosis/catalogue/pattern_set.h"
#include "coordinator/logs/scan/log_match.h"

namespace shakedown {
extern const char* const kCluesText;  // The build compiles it in.
}

namespace shakedown::logs {

namespace {

constexpr int kLinesAround = 60;
constexpr std::size_t kLongestClueLine = 4096;
constexpr std::size_t kLongestEvidence = 110;

CluePatterns load(const char* section) {
  static const YAML::Node kFile = YAML::Load(kCluesText);
  CluePatterns table;
  for (const auto& entry : kFile[section]) {
    table.names.push_back(entry.first.as<std::string>());
    table.patterns.push_back(
        fmt::format("{}", fmt::join(entry.second.as<std::vector<std::string>>(), "|")));
  }
  return table;
}

// In GiB, or 0 if the message does not give it.
double size_in(std::string_view message, const Pattern& phrase) {
  const Pattern::Groups groups = phrase.match(message);
  if (groups.empty()) return 0;
  const double power = static_cast<double>(std::string_view("bKMGT").find(groups[2].front())) - 3;
  return std::strtod(std::string(groups[1]).c_str(), nullptr) * std::pow(1024, power);
}

// PyTorch's message has figures that tell where the memory went.
void weigh_memory(std::string_view message, Clues& clues) {
  const auto around = [](const char* before, const char* after) {
    return Pattern(fmt::format(R"({}([\d.]+) (bytes|[KMGT]iB){})", before, after));
  };
  static const Pattern kAsked = around("Tried to allocate ", "");
  static const Pattern kTotal = around("total capaci?ty of ", "");
  static const Pattern kOldTotal = around("", " total capacity");
  static const Pattern kFree = around("", "(?: is)? free");
  static const Pattern kUsed = around("", " (?:is allocated by PyTorch|already allocated)");
  static const Pattern kSpare = around("", " (?:is reserved by PyTorch but|cached)");
  static const Pattern kReserved = around("", " reserved in total");
  const double asked = size_in(message, kAsked);
  const double total = size_in(message, kTotal) + size_in(message, kOldTotal);
  if (asked == 0 || total == 0) return;
  const double used = size_in(message, kUsed);
  const double spare = std::max(size_in(message, kSpare), size_in(message, kReserved) - used);
  const double foreign = total - size_in(message, kFree) - used - spare;
  constexpr double kOwnContext = 2;  // CUDA's and NCCL's memory, which PyTorch does not count.
  if (asked > total / 2) {
    clues[kHugeRequest] =
        fmt::format("one tensor needs {:.1f} GiB, of {:.1f} in all", asked, total);
  } else if (!kUsed.match(message).empty() &&
             foreign > std::max(total / 4, std::min(kOwnContext, total / 2))) {
    clues[kMemoryHeld] = fmt::format(
        "{:.1f} of {:.1f} GiB are in use outside this process's PyTorch", foreign, total);
  } else if (spare > std::max(asked, total / 10)) {
    clues[kMemoryFragmented] = fmt::format(
        "PyTorch holds {:.1f} GiB that it does not use, and needs {:.1f}", spare, asked);
  }
}

}  // namespace

const CluePatterns& clues_anywhere() {
  static const CluePatterns kTable = load("anywhere");
  return kTable;
}

const CluePatterns& clues_nearby() {
  static const CluePatterns kTable = load("nearby");
  return kTable;
}

void add_clue(const CluePatterns& table, std::size_t pattern, std::string_view line, Clues& clues) {
  if (clues.contains(table.names[pattern])) return;
  const Pattern::Groups groups = in_any_case(table.patterns[pattern]).match(line);
  if (groups.empty()) return;  // A set takes the parts of a pattern in any order.
  clues[table.names[pattern]] =
      fmt::format("the log has \"{}\"", printable(quote_around(line, groups[0], kLongestEvidence)));
}

Clues read_clues_nearby(std::string_view before, std::string_view line, std::string_view after) {
  static const PatternSet kSet(clues_nearby().patterns);
  Clues clues;
  std::vector<int> found;
  const auto read = [&](std::string_view text) {
    text = text.substr(0, kLongestClueLine);
    kSet.match(text, found);
    for (const int pattern : found) add_clue(clues_nearby(), pattern, text, clues);
  };
  read(line);
  weigh_memory(line.substr(0, kLongestClueLine), clues);
  for (int i = 0; i < kLinesAround; ++i) {
    read(pop_line(before));
    const std::size_t end = std::min(after.find('\n'), after.size());
    read(after.substr(0, end));
    after.remove_prefix(std::min(end + 1, after.size()));
  }
  return clues;
}

}  // namespace shakedown::logs
