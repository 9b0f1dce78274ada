// The rules of the preflight.
#include <gmock/gmock.h>

#include "coordinator/diagnosis/health/preflight.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Each host is given as the fields of its Hello.
std::vector<std::string> preflight(const std::vector<std::string>& hosts,
                                   const Expectations& expected = {}) {
  std::vector<pb::Hello> hellos;
  Hardware hardware;
  for (const std::string& fields : hosts) {
    auto hello = parse<pb::Hello>("version: '1' backend: 'cuda'");
    hello.MergeFrom(parse<pb::Hello>(fields));
    hello.set_host({static_cast<char>('a' + hellos.size())});
    for (int slot = 0; slot < hello.slots_size(); ++slot) {
      hello.mutable_slots(slot)->set_host(hello.host());
      hello.mutable_slots(slot)->set_device(hello.host() + std::to_string(slot));
    }
    hardware.add_worker(hellos.emplace_back(hello));
  }
  return in_short(judge_preflight(hellos, hardware, {}, expected));
}

std::string with(const std::string& architecture, const std::string& nccl,
                 const std::string& more = "") {
  return fmt::format(
      "slots {{architecture: '{}' libraries [{{key: 'cuda' value: '13.0'}}, {{key: 'cuda_driver' "
      "value: '13.0'}}, "
      "{{key: 'nccl' value: '{}'}}] {}}}",
      architecture, nccl, more);
}

TEST(Preflight, NamesWorkersWithoutAUsableGpu) {
  EXPECT_THAT(preflight({"", ""}), IsEmpty());
  EXPECT_THAT(preflight({"", "backend: 'cpu'"}), ElementsAre("CONFIGURATION on b"));
  EXPECT_THAT(preflight({"", "version: '9'"}), ElementsAre("VERSION_MISMATCH on b"));
  const std::string none = "device_errors {library: 'cuda' status: 'cudaErrorNoDevice'}";
  EXPECT_THAT(preflight({none, "", none}, {.gpus = 3}), ElementsAre("CONFIGURATION on a,c"));
  EXPECT_THAT(
      preflight({"device_errors {library: 'process' message: 'x: symbol lookup error: y'}"}),
      ElementsAre("VERSION_MISMATCH on a"));
}

TEST(Preflight, ComparesVersionsWithTheGpuAndTheOtherHosts) {
  const std::string good = with("9.0", "2.28.3");
  EXPECT_THAT(preflight({good, with("10.0", "2.28.3")}), IsEmpty());
  EXPECT_THAT(preflight({good, with("10.0", "2.24.3"), good}),
              ElementsAre("VERSION_MISMATCH on b"));
  EXPECT_THAT(preflight({good, good, with("9.0", "2.27.7")}), ElementsAre("VERSION_MISMATCH on c"));
  EXPECT_THAT(preflight({good, with("9.0", "2.27.7")}), ElementsAre("VERSION_MISMATCH on a,b"));
  for (const char* odd : {"made_for {key: 'cudnn_cuda' value: '12.9'}",
                          "made_for {key: 'cudnn_architecture' value: '8.9'}", "vbios: '2'"}) {
    const std::string usual = with("9.0", "2.28.3", "vbios: '1'");
    EXPECT_THAT(preflight({usual, usual, with("9.0", "2.28.3", odd)}),
                ElementsAre("warning VERSION_MISMATCH on c"));
  }
}

TEST(Preflight, KnowsTheLastCudnnForVolta) {
  const auto volta = [](const char* cudnn) {
    return fmt::format(
        "slots {{architecture: '7.0' libraries [{{key: 'cuda_driver' value: '12.9'}}, "
        "{{key: 'cuda' value: '12.9'}}, {{key: 'nccl' value: '2.27.3'}}, "
        "{{key: 'cudnn' value: '{}'}}]}}",
        cudnn);
  };
  EXPECT_THAT(preflight({volta("9.10.2")}), IsEmpty());
  EXPECT_THAT(preflight({volta("9.11.0")}), ElementsAre("VERSION_MISMATCH on a"));
}

TEST(Preflight, NamesTheHostThatLacksAGpuOrSharedMemory) {
  const std::string two = "slots {} slots {} ";
  EXPECT_THAT(preflight({two, two}, {.gpus = 4}), IsEmpty());
  EXPECT_THAT(preflight({two, "slots {}", two}, {.gpus = 6}), ElementsAre("CONFIGURATION on b"));
  EXPECT_THAT(preflight({two + "free_shm_bytes: 268435456", "slots {} free_shm_bytes: 0",
                         two + "free_shm_bytes: 67108864"}),
              ElementsAre("warning CONFIGURATION on c"));
  EXPECT_THAT(preflight({"", ""}, {.hosts = {{"A.x.org", "z"}}}),
              ElementsAre("warning CONFIGURATION on b", "CONFIGURATION on z"));
}

}  // namespace
}  // namespace shakedown
