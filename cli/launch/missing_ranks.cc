#include "cli/launch/missing_ranks.h"

#include <algorithm>
#include <map>

#include "base/environment.h"
#include "base/errors.h"
#include "base/hosts/host_names.h"
#include "base/hosts/known_hosts.h"
#include "base/text.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/launch.h"

namespace shakedown {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMost = kMostRanks;

bool is_number(const std::string& text) {
  return !text.empty() && text.size() < 10 &&
         text.find_first_not_of("0123456789") == std::string::npos;
}

// "8(x2),4" is 8, 8, 4.
std::vector<int> expand_counts(const std::string& list) {
  std::vector<int> counts;
  for (const std::string_view word : split_hosts(list, ",")) {
    const std::string part(word);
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

KnownHosts know_those_present(const std::vector<pb::Greeting>& greetings) {
  KnownHosts known;
  for (const pb::Greeting& rank : greetings) {
    if (rank.absent()) continue;
    Names aliases = {rank.host(), rank.node()};
    for (const pb::Greeting::Interface& one : rank.interfaces()) aliases.push_back(one.address());
    known.add(rank.node_name(), aliases);
  }
  return known;
}

// Each rank's node, if they were dealt in blocks or in turn; those that came tell which. A node has
// the name that its ranks give it. Without `counts`, all nodes have equally many ranks.
Names place_ranks(const Names& nodes, std::vector<int> counts,
                  const std::vector<pb::Greeting>& greetings) {
  if (counts.empty() && !nodes.empty())
    counts.assign(nodes.size(), static_cast<int>(greetings.size() / nodes.size()));
  if (counts.size() != nodes.size()) return {};
  std::vector<std::pair<int, std::size_t>> slots;  // The turn, and the node.
  for (std::size_t node = 0; node < nodes.size() && slots.size() <= kMost; ++node) {
    for (int turn = 0; turn < counts[node]; ++turn) slots.emplace_back(turn, node);
  }
  if (slots.size() != greetings.size()) return {};
  const Names present = know_those_present(greetings).match(nodes);
  for (const bool in_turn : {false, true}) {
    if (in_turn) std::ranges::sort(slots);
    Names placed;
    for (const pb::Greeting& rank : greetings) {
      const std::size_t node = slots[placed.size()].second;
      if (!rank.absent() && present[node] != rank.node_name()) break;
      placed.push_back(present[node].empty() ? nodes[node] : present[node]);
    }
    if (placed.size() == greetings.size()) return placed;
  }
  return {};
}

// A list that is unreadable or ambiguous places nobody. The run itself refuses such --expect-hosts.
template <class Place>
Names try_placing(const Place& place) {
  try {
    return place();
  } catch (const InputError&) {
    return {};
  }
}

// An Indexed Job's pods have the host names JOB-0, JOB-1 and so on. They are not the hosts of a
// report that names the nodes.
Names name_pods(const std::vector<pb::Greeting>& greetings) {
  const std::string& first = greetings.front().host();
  Names pods;
  if (!first.ends_with("-0") || first != greetings.front().node_name()) return pods;
  while (pods.size() < greetings.size())
    pods.push_back(first.substr(0, first.size() - 1) + std::to_string(pods.size()));
  return pods;
}

}  // namespace

RankPlacement read_rank_placement() {
  const auto first_of = [](std::initializer_list<const char*> names) {
    std::string value;
    for (const char* name : names) value = value.empty() ? variable(name) : value;
    return to_utf8(value);
  };
  return {first_of({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}),
          first_of({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"}),
          !variable("JOB_COMPLETION_INDEX").empty()};
}

void name_missing_ranks(const RankPlacement& placement, const Names& expected,
                        std::vector<pb::Greeting>& greetings) {
  if (std::ranges::none_of(greetings, &pb::Greeting::absent)) return;
  Names nodes = try_placing([&] {
    HostList listed(greetings.front().node_name());
    listed.add_list(placement.nodes);
    return place_ranks(listed.names(), expand_counts(placement.tasks_per_node), greetings);
  });
  if (nodes.empty()) nodes = try_placing([&] { return place_ranks(expected, {}, greetings); });
  if (nodes.empty() && placement.indexed_job) nodes = name_pods(greetings);

  std::map<std::string, std::string> machines;  // By node name.
  for (const pb::Greeting& rank : greetings) {
    if (!rank.absent()) machines.emplace(rank.node_name(), rank.host());
  }
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    if (!greetings[rank].absent()) continue;
    greetings[rank].set_node_name(nodes[rank]);
    greetings[rank].set_host(machines.try_emplace(nodes[rank], nodes[rank]).first->second);
  }
}

}  // namespace shakedown
