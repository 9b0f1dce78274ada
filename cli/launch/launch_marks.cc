#include "cli/launch/launch_marks.h"

#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <sstream>

#include "base/mix.h"
#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr std::array kOfOneRank = {"rank",      "node-name", "backend",    "replicas",
                                   "libs-from", "host-root", "rendezvous", "join-timeout"};
constexpr std::array kWhatToRun = {"workload", "--steps", "--duration",
                                   "--set",    "--sweep", "--inject"};

}  // namespace

LaunchMarks::LaunchMarks(const Arguments& arguments) {
  const auto add = [&](const std::string& name, const std::vector<std::string>& values) {
    hashes_[name] = std::to_string(hash_text(fmt::format("{}", fmt::join(values, "\n"))));
  };
  if (!arguments.operands.empty()) add("workload", arguments.operands);
  for (const auto& [flag, given] : arguments.declared) {
    if (arguments.has(flag) && !contains(kOfOneRank, flag)) add("--" + flag, given.values);
  }
  std::error_code gone;
  add("directory", {std::filesystem::current_path(gone)});
}

std::string LaunchMarks::text() const {
  std::string text;
  for (const auto& [name, hash] : hashes_) text += fmt::format("{} {}\n", name, hash);
  return text;
}

LaunchMarks::Comparison LaunchMarks::compare(const std::string& text) const {
  Comparison comparison{.lacking = static_cast<int>(hashes_.size())};
  std::istringstream words(text);
  for (std::string name, hash; words >> name >> hash;) {
    const auto own = hashes_.find(name);
    if (own == hashes_.end()) {
      ++comparison.extra;
    } else if (own->second == hash) {
      --comparison.lacking;
    } else if (contains(kWhatToRun, name)) {
      comparison.conflict = name;
    }
  }
  return comparison;
}

}  // namespace shakedown
