// The lines have the forms that NCCL's source gives them, in the versions that the tests name.
#include "worker/replica/host/nccl_log.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

std::string info(const std::string& text) { return "n1:70:71 [0] NCCL INFO " + text + "\n"; }
std::string via(const std::string& way) { return "Channel 00/0 : 0[0] -> 8[0] [send] via " + way; }

NcclLines read(std::initializer_list<std::string> texts) {
  NcclLines lines;
  for (const std::string& text : texts) lines.read(info(text));
  return lines;
}

std::vector<std::string> transports(const std::string& text) {
  return read({text}).routes().transports;
}

TEST(NcclLines, GiveEachTransportAndWhatStandsBesideIt) {
  EXPECT_THAT(transports(via("NET/IB/3")), ElementsAre("NET/IB"));
  EXPECT_THAT(transports(via("NET/IB/3(5)/GDRDMA(PCI)/Shared")), ElementsAre("GDRDMA", "NET/IB"));
  EXPECT_THAT(transports(via("NET/Socket/0/Shared")), ElementsAre("NET/Socket"));
  EXPECT_THAT(transports(via("NET/AWS Libfabric/2/GDRDMA")),
              ElementsAre("GDRDMA", "NET/AWS Libfabric"));
  EXPECT_THAT(transports(via("P2P/direct pointer/read")), ElementsAre("P2P"));
  EXPECT_THAT(transports(via("P2P/MNNVL")), ElementsAre("MNNVL", "P2P"));
  EXPECT_THAT(transports("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"), ElementsAre("SHM"));
  EXPECT_THAT(transports("CollNet 00/0 : 0 [send] via COLLNET/SHARP/0/GDRDMA"),
              ElementsAre("COLLNET", "GDRDMA"));
  EXPECT_THAT(transports("NVLS comm 0x55 headRank 0 nHeads 8"), ElementsAre("NVLS"));
}

TEST(NcclLines, DoNotTakeWhatIsAvailableForWhatIsUsed) {
  for (const char* text :
       {"NVLS multicast support is available on dev 0", "Channel 00/08 : 0 1 2 3",
        "NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'", "Using network IB",
        "comm 0x55 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 0",
        "SHM legacy: sharing buffer with GPU via cudaHostRegister"})
    EXPECT_THAT(transports(text), IsEmpty()) << text;
}

constexpr const char* kAdapters =
    "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_3:1/RoCE [2]mlx5_3:2/RoCE [3]mlx5_4_dma:1:0:1/IB [RO]; "
    "OOB eth0:10.0.0.1<0>";

TEST(NcclLines, GiveOnlyThePortsThatWereUsed) {
  const auto ports = [](const std::string& way) {
    return read({"NET/IB : Made virtual device [1] name=mlx5_3 speed=200000 ndevs=1", kAdapters,
                 "NET/IB : Made virtual device [4] name=mlx5_3+mlx5_3 speed=400000 ndevs=2",
                 "NET/IB : Made virtual device [5] name=mlx5_0+mlx5_4_dma speed=400000 ndevs=2",
                 via(way)})
        .routes()
        .ports;
  };
  EXPECT_THAT(ports("NET/IB/0/GDRDMA"), ElementsAre("mlx5_0:1"));
  EXPECT_THAT(ports("NET/IB/1(4)/GDRDMA"), ElementsAre("mlx5_3:1"));
  EXPECT_THAT(ports("NET/IBext_v8/3"), ElementsAre("mlx5_4:1"));
  EXPECT_THAT(ports("NET/IB/4"), ElementsAre("mlx5_3:1", "mlx5_3:2"));
  EXPECT_THAT(ports("NET/IB/5"), ElementsAre("mlx5_0:1", "mlx5_4:1"));
  for (const char* way : {"NET/IB/6", "NET/IB/", "NET/IB", "NET/", "NET/Socket/0", "P2P/CUMEM"})
    EXPECT_THAT(ports(way), IsEmpty()) << way;
}

TEST(NcclLines, ReadTheMergedAdaptersOfVersion221) {
  const std::string list =
      "NET/IB : Using [0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [2]mlx5_2:1/IB ; OOB ib0:1.2.3.4";
  EXPECT_THAT(read({list, via("NET/IB/0")}).routes().ports, ElementsAre("mlx5_0:1", "mlx5_1:1"));
  EXPECT_THAT(read({list, via("NET/IB/1")}).routes().ports, ElementsAre("mlx5_2:1"));
}

TEST(NcclLines, KeepOnlyTheAdaptersForTheNextCommunicator) {
  NcclLines lines = read({kAdapters, "Using network IB", via("NET/IB/0/GDRDMA")});
  EXPECT_EQ(lines.routes().network, "NET/IB");
  lines.begin_communicator();
  lines.read(info(via("NET/IB/2")));
  EXPECT_EQ(lines.routes().network, "");
  EXPECT_THAT(lines.routes().transports, ElementsAre("NET/IB"));
  EXPECT_THAT(lines.routes().ports, ElementsAre("mlx5_3:2"));
}

TEST(NcclLines, KeepTheCauseOfABurstOfWarnings) {
  NcclLines lines;
  const auto warn = [&](const std::string& words, std::chrono::seconds at) {
    lines.read("n1:70:71 [0] proxy.cc:9 NCCL WARN " + words + "\n", NcclLines::Time(at));
  };
  warn("long before", 10s);
  for (const char* words : {"cause", "a", "a", "b", "c", "last"}) warn(words, 20s);
  EXPECT_THAT(lines.warnings(), ElementsAre("cause", "a", "b", "last"));
}

TEST(NcclLog, AddsTheSubsystemsThatItNeedsToTheUsers) {
  EXPECT_EQ(with_needed_subsystems(""), "BOOTSTRAP,ENV,INIT,NET");
  EXPECT_EQ(with_needed_subsystems("COLL"), "COLL,INIT,NET");
  EXPECT_EQ(with_needed_subsystems("^init,COLL,NET,ALLOC"), "^COLL,ALLOC");
  EXPECT_EQ(with_needed_subsystems("^INIT"), "ALL");
}

// There is one log in a process, so this is its only test.
TEST(NcclLog, MissesNoLineAndFillsTheUsersFile) {
  const std::string stem = testing::TempDir() + "nccl-log-";
  setenv("NCCL_DEBUG", "WARN", 1);
  setenv("NCCL_DEBUG_FILE", (stem + "%p").c_str(), 1);
  NcclLog& log = NcclLog::instance();
  const std::string path = stem + std::to_string(getpid());
  std::ifstream users(path);
  std::filesystem::remove(path);

  std::ofstream nccl(std::getenv("NCCL_DEBUG_FILE"));
  for (int communicator = 0; communicator < 200; ++communicator) {
    nccl << info(via("SHM")) << std::flush;
    log.begin_communicator();
    for (int line = 0; line < communicator * 10; ++line) nccl << info("Channel 00/08 : 0 1");
    nccl << info(via("P2P")) << std::flush;
    ASSERT_THAT(log.routes().transports, ElementsAre("P2P"));
  }
  nccl << "x NCCL WARN trouble" << std::endl;  // NOLINT(performance-avoid-endl)
  EXPECT_THAT(log.warnings(), ElementsAre("trouble"));
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(users), {}), "x NCCL WARN trouble\n");
}

}  // namespace
}  // namespace shakedown
