// What a replica takes from its host: NCCL's settings, a NUMA node and free memory.
#include <gmock/gmock.h>
#include <sched.h>

#include <atomic>
#include <fstream>
#include <future>

#include "tests/support/messages.h"
#include "worker/agent/replicas/child.h"
#include "worker/replica/drills/held_memory.h"
#include "worker/replica/host/error_poller.h"
#include "worker/replica/host/numa.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Optional;
using testing::StartsWith;

class ReplicaHost : public testing::Test {
 protected:
  ~ReplicaHost() override { std::filesystem::remove_all(root_); }

  std::string write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
    return root_ / name;
  }

  static std::string setting(const std::string& name, const Environment& users = {},
                             const std::string& device = "", const std::string& start = "") {
    return environment_for(parse<pb::Start>("replica: 5 " + start), parse<pb::DeviceInfo>(device),
                           "127.0.0.1", users)[name];
  }

  std::filesystem::path root_ = testing::TempDir() + "replica-host-" + std::to_string(getpid());
};

TEST_F(ReplicaHost, ASliceOrASharedGpuIsAHostOfItsOwnToNccl) {
  EXPECT_EQ(setting("NCCL_HOSTID"), "");
  EXPECT_EQ(setting("NCCL_HOSTID", {}, "limits {is_slice: true}"), "shakedown-5");
  EXPECT_EQ(setting("NCCL_HOSTID", {}, "", "shares_gpu: true"), "shakedown-5");
}

TEST_F(ReplicaHost, ANetworkPlugInStaysForTheNextTrial) {
  EXPECT_EQ(setting("NCCL_NET_PLUGIN_REF_COUNT"), "1");
  EXPECT_EQ(setting("NCCL_NET_PLUGIN_REF_COUNT", {{"NCCL_NET_PLUGIN_REF_COUNT", "0"}}), "0");
}

TEST_F(ReplicaHost, SendsGoByTheReplicasOwnAdapterUnlessTheUserSaysOtherwise) {
  if (std::filesystem::exists("/etc/nccl.conf")) GTEST_SKIP() << "this host has its own settings";
  const std::string name = "NCCL_P2P_PXN_LEVEL";
  EXPECT_EQ(setting(name), "0");
  EXPECT_EQ(setting(name, {{"NCCL_CROSS_NIC", "1"}}), "0");
  EXPECT_EQ(setting(name, {{name, "2"}}), "2");
  EXPECT_EQ(setting(name, {{"NCCL_CROSS_NIC", "0"}}), "");
  EXPECT_EQ(setting(name, {{"NCCL_CONF_FILE", write("rails", "NCCL_CROSS_NIC=0\n")}}), "");
  EXPECT_EQ(setting(name, {{"NCCL_CONF_FILE", write("remark", "#NCCL_CROSS_NIC=0\n")}}), "0");
  write(".nccl.conf", name + "=1\n");
  EXPECT_EQ(setting(name, {{"HOME", root_}}), "");
}

TEST_F(ReplicaHost, APairHasChannelsEnoughForItsAdapter) {
  if (std::filesystem::exists("/etc/nccl.conf")) GTEST_SKIP() << "this host has its own settings";
  const std::string name = "NCCL_NCHANNELS_PER_NET_PEER";
  EXPECT_EQ(setting(name, {}, "architecture: '9.0'"), "4");
  EXPECT_EQ(setting(name, {}, "architecture: '10.0'"), "8");
  EXPECT_EQ(setting(name, {{name, "1"}}), "1");
  EXPECT_EQ(setting(name, {}, "", "shares_gpu: true"), "");
}

TEST_F(ReplicaHost, FindsTheGpusNumaNodeWhereTheHostSays) {
  write("sys/bus/pci/devices/0000:1b:00.0/numa_node", "1\n");
  write("sys/bus/pci/devices/0000:1b:00.0/local_cpulist", "2-4,9,12-13\n");
  write("sys/bus/pci/devices/0000:2c:00.0/numa_node", "-1\n");
  const NumaNode node = find_numa_node("0000:1b:00.0", root_).value_or(NumaNode{});
  EXPECT_EQ(node.number, 1);
  EXPECT_THAT(node.cpus, ElementsAre(2, 3, 4, 9, 12, 13));
  EXPECT_FALSE(find_numa_node("0000:2c:00.0", root_));
  EXPECT_FALSE(find_numa_node("0000:3d:00.0", root_));
}

TEST_F(ReplicaHost, RunsOnTheNodeUnlessTheCgroupLeavesTooLittleOfIt) {
  const NumaNode node{1, {4, 5, 6, 7}};
  EXPECT_THAT(choose_cpus(node, {0, 1, 2, 3, 4, 5, 6, 7}, 2), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(choose_cpus(node, {0, 1, 4, 5}, 1), ElementsAre(4, 5));
  EXPECT_THAT(choose_cpus(node, {0, 1, 4, 5}, 2), ElementsAre(0, 1, 4, 5));
  EXPECT_THAT(choose_cpus(node, {0, 1}, 1), ElementsAre(0, 1));
}

TEST_F(ReplicaHost, LeavesTheOneCoreThatALauncherGaveIt) {
  cpu_set_t allowed{};
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  NumaNode node;
  for (int cpu = 0; cpu < CPU_SETSIZE && node.cpus.size() < 2; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) node.cpus.insert(cpu);
  }
  if (node.cpus.size() < 2) GTEST_SKIP() << "needs two CPUs";
  std::jthread([&] {
    cpu_set_t own{};
    CPU_SET(*node.cpus.begin(), &own);
    ASSERT_EQ(sched_setaffinity(0, sizeof own, &own), 0);
    move_to(node, 1);
    ASSERT_EQ(sched_getaffinity(0, sizeof own, &own), 0);
    EXPECT_EQ(CPU_COUNT(&own), 2);
  }).join();
}

TEST_F(ReplicaHost, MemoryThatIsNotFreeIsSaidToBeUntested) {
  const auto held = [](std::int64_t total, std::int64_t free, std::int64_t own) {
    return describe_held_memory({total << 30, free << 30, own << 30});
  };
  EXPECT_THAT(held(96, 40, 0), Optional(StartsWith("over 50% of a GPU's memory")));
  EXPECT_FALSE(held(96, 94, 0));
  EXPECT_FALSE(held(96, 60, 34));
  EXPECT_FALSE(held(5, 4, 0));
}

TEST(ErrorPoller, TellsOfAnErrorThatNobodyElseAsksFor) {
  std::promise<std::string> told;
  int looks = 0;
  const ErrorPoller poller(
      [&] {
        if (++looks == 2) throw std::runtime_error("lost");
      },
      [&](const std::exception& error) { told.set_value(error.what()); }, 1ms);
  std::future<std::string> words = told.get_future();
  ASSERT_EQ(words.wait_for(30s), std::future_status::ready);
  EXPECT_EQ(words.get(), "lost");
}

TEST(ErrorPoller, SaysNothingWhenAllIsWellOrItIsEndedInTime) {
  for (const bool fails : {false, true}) {
    std::atomic<int> looks = 0;
    const ErrorPoller poller(
        [&] {
          ++looks;
          if (fails) throw std::runtime_error("lost");
        },
        [](const std::exception& error) { ADD_FAILURE() << error.what(); }, fails ? 60s : 0s);
    for (int waits = 0; looks < (fails ? 1 : 2) && waits < 3000; ++waits)
      std::this_thread::sleep_for(10ms);
    EXPECT_GT(looks, 0);
  }
}

}  // namespace
}  // namespace shakedown
