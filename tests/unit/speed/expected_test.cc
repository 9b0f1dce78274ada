#include "coordinator/diagnosis/speed/expected.h"

#include <gmock/gmock.h>

#include "coordinator/diagnosis/speed/like_groups.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "tests/support/clusters.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr double kGiB = 1 << 30;

bool passes(const std::optional<ExpectedSpeed>& expected, double value) {
  return value >= expected.value().floor * expected.value().value();
}

pb::Gemm gemm_of(const std::string& fields) {
  return settle(parse<pb::Workload>("gemm {" + fields + "}"), false).gemm();
}

TEST(GpuModels, AreFoundByTheDriversNamesAndNeverByALikeOne) {
  for (const auto& [name, model] :
       std::map<std::string, std::string>{{"NVIDIA H100 80GB HBM3", "H100 SXM"},
                                          {"h100-sxm5", "H100 SXM"},
                                          {"NVIDIA H100 PCIe", "H100 PCIe"},
                                          {"NVIDIA A100-SXM4-40GB", "A100 SXM 40GB"},
                                          {"NVIDIA A100-SXM4-80GB MIG 1g.10gb", "A100 SXM 80GB"},
                                          {"NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"},
                                          {"Tesla V100-SXM2-16GB", "V100 SXM"},
                                          {"NVIDIA GH200 480GB", "GH200"},
                                          {"NVIDIA H20", "H20"},
                                          {"NVIDIA GeForce RTX 4090", "RTX 4090"},
                                          {"NVIDIA GeForce RTX 4090 Laptop GPU", ""},
                                          {"NVIDIA H200 NVL", ""},
                                          {"GRID A100-4C", ""},
                                          {"", ""}}) {
    const pb::GpuModel* found = find_gpu_model(name);
    EXPECT_EQ(found == nullptr ? "" : found->name(), model) << name;
  }
  for (const pb::GpuModel& model : gpu_models().models()) {
    EXPECT_EQ(find_gpu_model(model.name()), &model);
    EXPECT_NE(find_gpu_architecture(model.architecture()), nullptr) << model.name();
    EXPECT_THAT(model.source(), testing::Not(IsEmpty()));
  }
}

TEST(Expected, LimitsAreThoseOfTheDataSheets) {
  const auto limits = [](const char* model, const char* precision) {
    const auto [topology, members] = cluster_of(model);
    const Topology::Gpu& gpu = topology.gpu(members[0]);
    return std::array{expect_gemm(gpu, gemm_of(precision))->limit, expect_memory(gpu, {})->limit,
                      expect_host_copy(gpu, kGiB)->limit, topology.of_ring(members).at(0).gbps};
  };
  const auto near = [](double value) { return testing::DoubleNear(value, value / 100); };
  EXPECT_THAT(limits("V100", "precision: FP16"),
              ElementsAre(near(125), near(900), near(15.8), 150));
  EXPECT_THAT(limits("A100", ""), ElementsAre(near(312), near(2039), near(31.5), 300));
  EXPECT_THAT(limits("H800", "precision: FP32"), ElementsAre(near(67), near(3350), near(63), 200));
  EXPECT_THAT(limits("B200", ""), ElementsAre(near(2382), near(7672), near(63), 900));
}

TEST(Expected, PublishedBusBandwidthsPassAndThreeFifthsOfThemFail) {
  for (const auto& [model, healthy, lowest_accepted] : {std::tuple{"V100", 120, 110},
                                                        {"A100", 232, 185},
                                                        {"H100", 479, 440},
                                                        {"H200", 480, 431},
                                                        {"B200", 838, 838}}) {
    const auto [topology, members] = cluster_of(model);
    const auto expected = expect_bus_bandwidth(topology, members, {4 * kGiB});
    EXPECT_NEAR(expected->value() / healthy, 1, 0.03) << model;
    EXPECT_TRUE(passes(expected, lowest_accepted)) << model;
    EXPECT_FALSE(passes(expected, 0.6 * healthy)) << model;
  }
}

TEST(Expected, AcrossNodesThePortsDecideUnlessNvLinkIsSlower) {
  const auto limit = [](const char* model, std::uint32_t ports, double gigabits) {
    const auto [topology, members] = cluster_of(model, 4, ports, gigabits);
    return expect_bus_bandwidth(topology, members, {4 * kGiB})->limit;
  };
  EXPECT_EQ(limit("H100", 8, 400), 400);
  EXPECT_EQ(limit("H100", 32, 100), 400);
  EXPECT_EQ(limit("H100", 1, 200), 25);
  EXPECT_EQ(limit("H800", 8, 400), 200);
  EXPECT_EQ(limit("GB200", 4, 400), 900);
}

TEST(Expected, ALargeClusterIsHeldToWhatATreeReaches) {
  const auto [topology, members] = cluster_of("H100", 1024, 8);
  const auto expected = expect_bus_bandwidth(topology, members, {4 * kGiB});
  EXPECT_TRUE(passes(expected, 170));
  EXPECT_FALSE(passes(expected, 100));
}

TEST(Expected, NothingIsExpectedOfWorkThatMeasuresLatency) {
  const auto [topology, members] = cluster_of("H100");
  const Topology::Gpu& gpu = topology.gpu(members[0]);
  for (const char* fields : {"size: 512", "size: 8191", "k: 64", "size: 2048 products: 3"})
    EXPECT_FALSE(expect_gemm(gpu, gemm_of(fields))) << fields;
  EXPECT_FALSE(expect_memory(gpu, parse<pb::Memory>("size: 1000000")));
  EXPECT_FALSE(expect_host_copy(gpu, 1 << 20));
  EXPECT_FALSE(expect_bus_bandwidth(topology, members, {128 << 20}));
  // As measured on an H100.
  EXPECT_TRUE(passes(expect_gemm(gpu, gemm_of("m: 24576 n: 12288 k: 512")), 0.85 * 434));
  EXPECT_TRUE(passes(expect_gemm(gpu, gemm_of("size: 2048")), 0.85 * 537));
}

TEST(Expected, MessagesAreAsLargeAsThePathCarriesQuickly) {
  const auto size = [](const DescribedCluster& cluster) {
    return static_cast<double>(choose_message_size(cluster.topology, {cluster.members})) / kGiB;
  };
  EXPECT_EQ(size(cluster_of("H100")), 4);
  EXPECT_EQ(size(cluster_of("H100", 64, 8)), 4);
  EXPECT_EQ(size(cluster_of("H100", 2, 1, 100)), 0.5);
  EXPECT_EQ(size(cluster_of("H100", 2)), 0.125);
}

TEST(Expected, AKnownModelIsNotExcusedByALowerClockThatItReports) {
  const Topology topology({parse<pb::DeviceInfo>("device: 'G' model: 'H100' architecture: '9.0'"
                                                 "limits {multiprocessors: 132 sm_mhz: 990}")},
                          {});
  EXPECT_NEAR(expect_gemm(topology.gpu({0, "", "G"}), gemm_of(""))->value(), 664, 1);
}

TEST(Expected, AnUnknownModelIsHeldToItsClockAndItsClockToItsPower) {
  const auto info = parse<pb::DeviceInfo>(
      "device: 'G' model: 'NVIDIA H900' architecture: '9.0' health {default_limit_watts: 700}"
      "limits {multiprocessors: 100 sm_mhz: 2000}");
  const Topology topology({info}, {});
  const auto at = [&](std::optional<Load> load) {
    return expect_gemm(topology.gpu({0, "", "G"}), gemm_of(""), load);
  };
  EXPECT_NEAR(at({})->limit, 819.2, 0.1);
  EXPECT_TRUE(passes(at(Load{700, 1000}), 380));
  EXPECT_FALSE(passes(at(Load{700, 1000}), 0.6 * 380));
  EXPECT_FALSE(passes(at(Load{300, 1000}), 380));  // It is not power that holds the clock down.
  EXPECT_TRUE(passes(at({}), 380));
}

// Two hosts, each with one GPU and one port.
struct Pair {
  Pair(const std::string& port, const std::string& limits = "limit_watts: 700") {
    for (const Member& member : members) {
      hardware.add_worker(parse<pb::Hello>(fmt::format(
          "rank: {0} host: '{1}' slots {{device: '{0}' host: '{1}' limits {{gpudirect_rdma: "
          "true}}}}"
          "readings {{has_ports: true ports {{port: 'p' gigabits: 400 {2}}} gpus {{device: '{0}' "
          "identity {{"
          "default_limit_watts: 700 {3} topology {{pci {{bridges {{address: 'near'}}}}}}}}}}}}",
          member.id, member.host, port, member.id == 1 ? limits : "limit_watts: 700")));
    }
    topology = Topology(hardware, members);
  }

  std::vector<std::string> over(const std::string& transports,
                                const std::string& workload = "") const {
    const auto own = parse<pb::Finished>(transports);
    const Connections connections = {{0, own}, {1, own}};
    return in_short(gather_shortfalls(judge_transports(parse<pb::Workload>(workload), members,
                                                       topology, {hardware, topology, connections}),
                                      topology, 2));
  }

  std::vector<std::string> limits(bool speed_is_given = false) const {
    return in_short(gather_shortfalls(
        judge_power_limits(members, topology, {hardware, topology, {}}, speed_is_given), topology,
        2));
  }

  Members members = members_on("ab");
  Hardware hardware;
  Topology topology;
};

TEST(Transports, SocketsFailBesideAFabricUnlessTheyAreAskedFor) {
  const std::string sockets = "transports: 'NET/Socket'";
  const std::string near = " pci {bridges {address: 'near'}}";
  const auto error = ElementsAre("CONFIGURATION 0,1 on a,b");
  EXPECT_THAT(Pair("state: 'ACTIVE' network: INFINIBAND").over(sockets), error);
  EXPECT_THAT(Pair("state: 'ACTIVE' network: EFA inaccessible: true").over(sockets), error);
  EXPECT_THAT(Pair("state: 'ACTIVE' network: ROCE" + near).over(sockets), error);
  EXPECT_THAT(Pair("state: 'DOWN' network: INFINIBAND" + near).over(sockets), error);
  EXPECT_THAT(Pair("state: 'ACTIVE' network: ROCE").over(sockets),
              ElementsAre("warning CONFIGURATION 0,1 on a,b"));
  EXPECT_THAT(Pair("state: 'DOWN' network: INFINIBAND").over(sockets), IsEmpty());
  EXPECT_THAT(Pair("state: 'ACTIVE' network: INFINIBAND excluded: true").over(sockets), IsEmpty());
  EXPECT_THAT(
      Pair("state: 'ACTIVE' network: INFINIBAND").over(sockets, "nccl {NCCL_IB_DISABLE: '1'}"),
      IsEmpty());
}

TEST(Transports, GpuDirectMustBeOnWhereAPortSharesTheGpusSwitch) {
  Pair near("state: 'ACTIVE' network: INFINIBAND pci {bridges {address: 'near'}}");
  EXPECT_THAT(near.over("transports: 'NET/IB'"), ElementsAre("BELOW_EXPECTED 0,1 on a,b"));
  EXPECT_THAT(near.over("transports: ['NET/IB', 'GDRDMA']"), IsEmpty());
  EXPECT_THAT(near.over(""), IsEmpty());
  EXPECT_THAT(Pair("state: 'ACTIVE' network: INFINIBAND").over("transports: 'NET/IB'"), IsEmpty());
}

TEST(PowerLimits, FailWhenFarBelowTheDefaultOrThePeers) {
  EXPECT_THAT(Pair("").limits(), IsEmpty());
  EXPECT_THAT(Pair("", "limit_watts: 650").limits(), ElementsAre("warning BELOW_EXPECTED 1 on b"));
  EXPECT_THAT(Pair("", "limit_watts: 600").limits(), ElementsAre("BELOW_EXPECTED 1 on b"));
  EXPECT_THAT(Pair("", "limit_watts: 350").limits(true),
              ElementsAre("warning BELOW_EXPECTED 1 on b"));
}

TEST(LikeGroups, AreThoseOfOneShape) {
  const DescribedCluster cluster = cluster_of("H100", 3);
  const std::vector<Members> hosts = by_host(cluster.members);
  std::vector<pb::Measurement> all = {measure(kBusGbps, 479, hosts[0]),
                                      measure(kBusGbps, 345, hosts[1]),
                                      measure(kBusGbps, 300, {hosts[2][0], hosts[2][1]})};
  for (pb::Measurement& one : all) one.set_expected(1);
  const GroupComparison comparison(all, cluster.members, cluster.topology);
  EXPECT_FALSE(comparison.peers_of(all[0])->outrun(all[0]));
  EXPECT_TRUE(comparison.peers_of(all[1])->outrun(all[1]));
  EXPECT_FALSE(comparison.peers_of(all[2]));
}

}  // namespace
}  // namespace shakedown
