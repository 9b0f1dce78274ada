#include "worker/agent/launch/launch.h"

#include <gmock/gmock.h>

#include <map>

#include "worker/agent/launch/greeting.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {
namespace {

using testing::ElementsAre;

// "RANK/RANKS ID NODE", or the complaint.
std::string detect(const std::map<std::string, std::string>& variables,
                   std::optional<int> ranks = {}) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::string text;
  try {
    const Launch launch = detect_any_launch({}, ranks);
    text = std::to_string(launch.rank) + "/" + std::to_string(launch.ranks.value_or(0)) + " " +
           launch.id + " " + launch.node;
  } catch (const std::invalid_argument& error) {
    text = error.what();
  }
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return text;
}

TEST(Launch, TakesTheInnermostLaunchersRank) {
  std::map<std::string, std::string> all = {{"JOB_COMPLETION_INDEX", "5"}};
  EXPECT_EQ(detect(all, 6), "5/6  ");
  all.insert({{"SLURM_PROCID", "1"},
              {"SLURM_NTASKS", "8"},
              {"SLURM_STEP_NUM_TASKS", "2"},
              {"SLURM_JOB_ID", "77"},
              {"SLURM_STEP_ID", "0"},
              {"SLURMD_NODENAME", "n2"}});
  EXPECT_EQ(detect(all), "1/2 77.0 n2");
  all.insert({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}});
  EXPECT_EQ(detect(all), "1/2 77.0 n2");
  all.insert(
      {{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}, {"PMIX_NAMESPACE", "../x"}});
  EXPECT_EQ(detect(all), "3/4 .._x ");
}

TEST(Launch, RefusesNumbersThatDoNotFit) {
  EXPECT_EQ(detect({{"JOB_COMPLETION_INDEX", "2"}}, 2),
            "JOB_COMPLETION_INDEX is 2, but there are 2 ranks");
  EXPECT_EQ(detect({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}, 2),
            "--ranks is 2, but the launcher has started 4");
  for (const char* odd : {"-1", "1x", "99999999999"})
    EXPECT_THAT(detect({{"SLURM_PROCID", odd}}, 2), testing::StartsWith("SLURM_PROCID needs"));
}

TEST(Seats, LeaveNoGpuOutWhenEachTaskSeesItsOwn) {
  const auto shares = [](const std::vector<std::string>& views) {
    std::vector<pb::Greeting> greetings(views.size());
    for (std::size_t rank = 0; rank < views.size(); ++rank)
      greetings[rank].set_gpu_view(views[rank]);
    std::vector<std::vector<int>> all;
    for (const pb::Invitation& invitation : address_invitations(greetings, {}))
      all.push_back(deal_gpus(2, position_of(0, true, invitation)));
    return all;
  };
  EXPECT_THAT(shares({"0,1", "0,1"}), ElementsAre(ElementsAre(0), ElementsAre(1)));
  EXPECT_THAT(shares({"0,1", "2,3"}), ElementsAre(ElementsAre(0, 1), ElementsAre(0, 1)));
}

}  // namespace
}  // namespace shakedown
