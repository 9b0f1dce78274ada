#include "worker/agent/absentees.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <map>

#include "proto/utf8.h"
#include "worker/agent/launch.h"

namespace shakedown {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMost = kMostRanks;

// At the commas outside brackets.
Names split(const std::string& list) {
  Names parts(1);
  int depth = 0;
  for (const char letter : list) {
    depth += letter == '[' ? 1 : letter == ']' ? -1 : 0;
    letter == ',' && depth == 0 ? void(parts.emplace_back()) : parts.back().push_back(letter);
  }
  return parts;
}

bool is_number(const std::string& text) {
  return !text.empty() && text.size() < 10 &&
         text.find_first_not_of("0123456789") == std::string::npos;
}

// "08-10,7".
Names expand_numbers(const std::string& ranges) {
  Names numbers;
  for (const std::string& range : split(ranges)) {
    const std::string first = range.substr(0, range.find('-'));
    const std::string last = range.substr(range.find('-') + 1);
    if (!is_number(first) || !is_number(last)) return {};
    for (int number = std::stoi(first); number <= std::stoi(last); ++number) {
      if (numbers.size() == kMost) return {};
      numbers.push_back(fmt::format("{:0{}}", number, first.size()));
    }
  }
  return numbers;
}

// "rack[1-2]n[1-4]".
Names expand_name(std::string name) {
  Names made = {""};
  for (std::size_t open = name.find('['); open != std::string::npos; open = name.find('[')) {
    const std::size_t close = name.find(']', open);
    if (close == std::string::npos) return {};
    const Names numbers = expand_numbers(name.substr(open + 1, close - open - 1));
    if (made.size() * numbers.size() > kMost) return {};
    Names longer;
    for (const std::string& start : made) {
      for (const std::string& number : numbers)
        longer.push_back(fmt::format("{}{}{}", start, name.substr(0, open), number));
    }
    made = std::move(longer);
    name.erase(0, close + 1);
  }
  for (std::string& one : made) one += name;
  return made;
}

// "8(x2),4" is 8, 8, 4.
std::vector<int> expand_counts(const std::string& list) {
  std::vector<int> counts;
  for (const std::string& part : split(list)) {
    const std::size_t open = part.find("(x");
    const std::string count = part.substr(0, open);
    const std::string times =
        open == std::string::npos ? "1" : part.substr(open + 2, part.find(')') - open - 2);
    if (!is_number(count) || !is_number(times) || std::stoul(count) > kMost ||
        counts.size() + std::stoul(times) > kMost)
      return {};
    counts.insert(counts.end(), std::stoul(times), std::stoi(count));
  }
  return counts;
}

bool is_on(const pb::Greeting& rank, const std::string& node) {
  const auto equal = [&](const std::string& name) {
    return strcasecmp(name.c_str(), node.c_str()) == 0;
  };
  return equal(rank.node()) || equal(rank.node_name()) ||
         equal(rank.host().substr(0, rank.host().find('.')));
}

// Each rank's node, if Slurm has dealt them in blocks or in turn; those that came tell which.
Names place_ranks(const Roster& roster, const std::vector<pb::Greeting>& greetings) {
  const Names nodes = expand_node_list(roster.nodes);
  std::vector<int> counts = expand_counts(roster.tasks_per_node);
  if (roster.tasks_per_node.empty() && !nodes.empty())
    counts.assign(nodes.size(), static_cast<int>(greetings.size() / nodes.size()));
  if (counts.size() != nodes.size()) return {};
  std::vector<std::pair<int, std::size_t>> seats;  // The turn, and the node.
  for (std::size_t node = 0; node < nodes.size() && seats.size() <= kMost; ++node) {
    for (int turn = 0; turn < counts[node]; ++turn) seats.emplace_back(turn, node);
  }
  if (seats.size() != greetings.size()) return {};
  for (const bool in_turn : {false, true}) {
    if (in_turn) std::ranges::sort(seats);
    Names placed;
    for (const pb::Greeting& rank : greetings) {
      const std::string& node = nodes[seats[placed.size()].second];
      if (!rank.absent() && !is_on(rank, node)) break;
      placed.push_back(node);
    }
    if (placed.size() == greetings.size()) return placed;
  }
  return {};
}

}  // namespace

std::vector<std::string> expand_node_list(const std::string& list) {
  Names nodes;
  for (const std::string& part : split(list)) {
    const Names names = part.empty() ? Names() : expand_name(part);
    if (names.empty() || nodes.size() + names.size() > kMost) return {};
    nodes.insert(nodes.end(), names.begin(), names.end());
  }
  return nodes;
}

Roster read_roster() {
  const auto first_of = [](std::initializer_list<const char*> names) {
    std::string value;
    for (const char* name : names) value = value.empty() ? variable(name) : value;
    return to_utf8(value);
  };
  return {first_of({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}),
          first_of({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"}),
          !variable("JOB_COMPLETION_INDEX").empty()};
}

void name_absentees(const Roster& roster, std::vector<pb::Greeting>& greetings) {
  const Names nodes = place_ranks(roster, greetings);
  // A node has one name in the report, whatever its ranks that came call it.
  std::map<std::string, const pb::Greeting*> witnesses;
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    if (!greetings[rank].absent()) witnesses.emplace(nodes[rank], &greetings[rank]);
  }
  // An Indexed Job's pods have the host names JOB-0, JOB-1 and so on.
  const std::string& first = greetings.front().host();
  const std::string stem =
      roster.indexed_job && first.ends_with("-0") ? first.substr(0, first.size() - 1) : "rank-";
  for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
    pb::Greeting& greeting = greetings[rank];
    if (!greeting.absent()) continue;
    const std::string name = nodes.empty() ? stem + std::to_string(rank) : nodes[rank];
    const auto witness = witnesses.find(name);
    greeting.set_host(witness == witnesses.end() ? name : witness->second->host());
    greeting.set_node_name(witness == witnesses.end() ? name : witness->second->node_name());
  }
}

}  // namespace shakedown
