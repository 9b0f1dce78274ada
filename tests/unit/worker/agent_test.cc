#include <gmock/gmock.h>

#include <fstream>
#include <thread>

#include "tests/support/files.h"
#include "worker/agent/replicas/child.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

TEST(Dealing, GivesEveryGpuToExactlyOneWorkerOrSharesThem) {
  for (int workers = 1; workers <= 8; ++workers) {
    std::vector<int> all;
    for (int rank = 0; rank < workers; ++rank) {
      const std::vector<int> share = deal_gpus(8, {.gpu_rank = rank, .gpu_ranks = workers});
      EXPECT_FALSE(share.empty());
      all.insert(all.end(), share.begin(), share.end());
    }
    EXPECT_THAT(all, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  }
  EXPECT_THAT(deal_gpus(2, {.gpu_rank = 3, .gpu_ranks = 4}), ElementsAre(1));
}

TEST(Dealing, SpreadsReplicasOverAWorkersGpusAndReportsTheIdleOnes) {
  pb::DeviceList gpus;
  for (const char* id : {"A", "B", "C", "D"}) gpus.add_devices()->set_device(id);
  const auto slots = [&](std::optional<int> replicas) {
    pb::Hello hello;
    fill_slots({{.gpu_rank = 1, .gpu_ranks = 2}, "node", "cuda", replicas}, gpus, hello);
    std::string text;
    for (const pb::DeviceInfo& slot : hello.slots()) text += slot.device();
    for (const pb::DeviceInfo& idle : hello.idle_devices()) text += " idle " + idle.device();
    return text;
  };
  EXPECT_EQ(slots(std::nullopt), "CD");
  EXPECT_EQ(slots(3), "CDC");
  EXPECT_EQ(slots(1), "C idle D");
}

TEST_F(Files, ShowAGpuEvenWithoutADriverButNotOtherNvidiaParts) {
  write("dev/nvidiactl", "");
  write("sys/bus/pci/devices/0/vendor", "0x10de");
  write("sys/bus/pci/devices/0/class", "0x060400");
  EXPECT_FALSE(has_nvidia_device(root));
  write("sys/bus/pci/devices/0/class", "0x030200");
  EXPECT_TRUE(has_nvidia_device(root));
  std::filesystem::remove_all(root / "sys");
  write("dev/nvidia3", "");
  EXPECT_TRUE(has_nvidia_device(root));
}

TEST(Child, ReportsItsStatusAndLastWords) {
  Child child({"/bin/sh", "-c", "echo $WORD >&2; exit 7"}, {{"WORD", "goodbye"}});
  ASSERT_TRUE(child.wait_for_exit(10s));
  EXPECT_EQ(child.read_output(), "goodbye\n");
  const pb::ReplicaError ending = child.wait_for_exit(10s).value_or(pb::ReplicaError{});
  EXPECT_EQ(ending.status(), "exit 7");
  EXPECT_EQ(ending.message(), "goodbye");
}

TEST(WorkerChannel, WaitsNeitherForAReplicaThatDoesNotReadNorForHalfAMessage) {
  WorkerChannel worker;
  FileDescriptor other_end = worker.take_replica_end();
  const int socket = other_end.get();
  const Channel replica(std::move(other_end));
  pb::Rendezvous large;
  large.set_value(std::string(4 << 20, 'x'));
  worker.send(large);
  EXPECT_FALSE(worker.flush());
  {
    const std::jthread flusher([&] {
      while (!worker.flush()) std::this_thread::yield();
    });
    pb::Rendezvous received;
    ASSERT_TRUE(replica.receive(received));
    EXPECT_EQ(received.value(), large.value());
  }
  pb::Rendezvous message;
  ASSERT_EQ(write(socket, "\3\0\0\0\n", 5), 5);
  EXPECT_FALSE(worker.receive(message));
  ASSERT_EQ(write(socket, "\1k", 2), 2);
  EXPECT_TRUE(worker.receive(message));
  EXPECT_EQ(message.key(), "k");
  EXPECT_FALSE(worker.ended());
}

TEST(Child, CanBeKilled) {
  Child child({"/bin/sleep", "60"}, {});
  EXPECT_FALSE(child.wait_for_exit(10ms));
  child.kill();
  EXPECT_EQ(child.wait_for_exit(10s).value_or(pb::ReplicaError{}).status(), "SIGKILL");
}

}  // namespace
}  // namespace shakedown
