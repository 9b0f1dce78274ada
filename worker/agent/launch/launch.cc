#include "worker/agent/launch/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "base/environment.h"
#include "base/text.h"

namespace shakedown {
namespace {

struct Variables {
  const char* rank;
  std::vector<const char*> ranks;  // The first that is set counts.
  std::vector<const char*> id;
  bool may_be_srun = false;
};

// In this order, since an mpirun within a Slurm job or a pod hands their variables down too. srun
// may set PMI's beside its own, and they then agree.
const Variables* find_launcher() {
  static const std::array<Variables, 4> kLaunchers = {{
      {"OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE"}, {"PMIX_NAMESPACE"}},
      {"PMI_RANK", {"PMI_SIZE"}, {"SLURM_JOB_ID", "SLURM_STEP_ID"}, true},
      {"SLURM_PROCID",
       {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
       true},
      {"JOB_COMPLETION_INDEX", {}, {}},
  }};
  const auto* found = std::ranges::find_if(
      kLaunchers, [](const Variables& one) { return !variable(one.rank).empty(); });
  return found == kLaunchers.end() ? nullptr : found;
}

int number_in(const char* name) {
  const std::string text = variable(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || number < 0 || number > kMostRanks)
    throw std::invalid_argument(fmt::format("{} needs a whole number up to {}", name, kMostRanks));
  return number;
}

std::string make_id(const std::vector<const char*>& names) {
  std::string id;
  for (const char* name : names) {
    if (!variable(name).empty()) id += (id.empty() ? "" : ".") + variable(name).substr(0, 64);
  }
  std::ranges::replace_if(
      id, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '_');
  return id;
}

// Returns what gave the rank.
std::string read_launcher(Launch& launch) {
  const Variables* launcher = find_launcher();
  if (launcher == nullptr)
    throw std::invalid_argument(
        "this process has no rank; start it by srun, mpirun or an Indexed Job, or give --rank");
  launch.rank = number_in(launcher->rank);
  launch.id = make_id(launcher->id);
  for (const char* name : launcher->ranks) {
    if (!launch.ranks && !variable(name).empty()) launch.ranks = number_in(name);
  }
  // Another launcher's ranks may have inherited the name of a node that is not theirs.
  const bool is_task =
      launcher->may_be_srun && variable(launcher->rank) == variable("SLURM_PROCID");
  if (is_task) launch.node = to_utf8(variable("SLURMD_NODENAME"));
  return launcher->rank;
}

}  // namespace

Launch detect_mpi_launch() {
  std::string rank = variable("OMPI_COMM_WORLD_RANK");
  if (rank.empty()) rank = variable("PMIX_RANK");
  if (rank.empty()) return {};
  const auto number = [](const std::string& text) {
    return static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
  };
  const std::string size = variable("OMPI_COMM_WORLD_SIZE");
  return {true, number(rank), size.empty() ? std::nullopt : std::optional(number(size))};
}

void reject_other_launchers() {
  // A batch script's own shell is task 0, and has no step.
  for (const auto& [name, alone] :
       {std::pair{"PMI_SIZE", "1"}, {"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_PROCID", "0"}}) {
    if (variable(name).empty() || variable(name) == alone) continue;
    throw std::runtime_error(
        fmt::format("{}={}: the ranks of this launcher cannot meet; give --rendezvous DIR, or use "
                    "Open MPI's mpirun or srun --mpi=pmix",
                    name, variable(name)));
  }
}

Launch detect_any_launch(std::optional<int> rank, std::optional<int> ranks) {
  Launch launch{.launched = true, .rank = rank.value_or(0), .ranks = std::nullopt};
  const std::string origin = rank ? "--rank" : read_launcher(launch);
  if (ranks && launch.ranks && ranks != launch.ranks)
    throw std::invalid_argument(
        fmt::format("--ranks is {}, but the launcher has started {}", *ranks, *launch.ranks));
  if (ranks) launch.ranks = ranks;
  if (!launch.ranks)
    throw std::invalid_argument(origin + " does not say how many ranks there are; give --ranks");
  if (launch.rank >= *launch.ranks)
    throw std::invalid_argument(
        fmt::format("{} is {}, but there are {} ranks", origin, launch.rank, *launch.ranks));
  return launch;
}

}  // namespace shakedown
