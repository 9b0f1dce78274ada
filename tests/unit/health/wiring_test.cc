// The health rules for what joins the GPUs: the bus, NVLink and the network's ports.
#include <gmock/gmock.h>

#include "tests/support/rack.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kV100 = "Tesla V100-SXM2-32GB";

// The first `gpus` of a DGX-1V.
TestHost mesh(int gpus = 8) {
  TestHost host(kV100, gpus);
  std::istringstream pairs(
      "01 02 03 03 04 04 12 12 13 15 15 23 23 26 37 45 46 47 47 56 56 57 67 67");
  for (std::string pair; pairs >> pair;) {
    const int one = pair[0] - '0';
    const int other = pair[1] - '0';
    if (other < gpus) host.join(one, other);
    if (other >= gpus && one < gpus) host.add_link(one, "", "");
  }
  return host;
}

TEST(MissingGpus, AreFoundByTheBoardThePeersOrTheBus) {
  const TestHost seven = with(hgx(), [](TestHost& host) { host.remove(2); });
  EXPECT_EQ(verdict_on({seven}), "GPU_LOST RESET: a GPU (missing)");
  EXPECT_EQ(verdict_on({hgx(), seven}), "GPU_LOST RESET: b GPU 0002:10:00.0");
  EXPECT_EQ(
      verdict_on({with(seven, [](TestHost& host) { host.log("pci: '0002:10:00.0' code: 79"); })}),
      "GPU_LOST RESET: a GPU 0002:10:00.0");
  EXPECT_EQ(verdict_on({with(seven, [](TestHost& host) { host.bus().clear_gpus(); })}),
            "GPU_LOST RESET: a GPU (missing)");
  for (const int gpus : {1, 2, 4}) EXPECT_EQ(verdict_on({TestHost(kH100, gpus), hgx(), hgx()}), "");
  EXPECT_EQ(verdict_on({TestHost(kV100, 6), mesh(), mesh()}), "");
  EXPECT_THAT(verdict_on({TestHost(kH100, 6)}), StartsWith("GPU_LOST"));
  EXPECT_THAT(verdict_on({TestHost("NVIDIA GB200", 3)}), StartsWith("GPU_LOST"));
  EXPECT_THAT(verdict_on({with(hgx(),
                               [](TestHost& host) {
                                 for (int gpu = 7; gpu >= 4; --gpu) host.remove(gpu);
                               })}),
              StartsWith("GPU_LOST"));
  EXPECT_EQ(verdict_on({TestHost("Tesla T4", 3)}), "");
  EXPECT_EQ(verdict_on({TestHost("Tesla T4", 3), TestHost("Tesla T4", 4)}),
            "GPU_LOST RESET: a GPU 0003:10:00.0");

  const std::vector<std::function<void(TestHost&)>> faults = {
      [](TestHost& host) { host.bus().mutable_gpus(2)->set_unreachable(true); },
      [](TestHost& host) { host.bus().mutable_gpus(2)->clear_driver(); },
      [](TestHost& host) { host.bus().set_device_files(8); }};
  const TestHost job = with(hgx(), [](TestHost& host) { host.leave_out(2); });
  for (const auto& fault : faults)
    EXPECT_EQ(verdict_on({with(job, fault)}), "GPU_LOST RESET: a GPU 0002:10:00.0");
}

TEST(Nvlink, NamesALinkThatIsDownEvenOnALoneGpuOrAnUnknownModel) {
  const auto cut = [](TestHost& host) { host.cut(2, 7); };
  EXPECT_EQ(verdict_on({with(hgx(), cut)}), "NVLINK RESET: a GPU 2 NVLink 7");
  EXPECT_EQ(verdict_on({hgx("NVIDIA X900")}), "");
  EXPECT_EQ(verdict_on({with(hgx("NVIDIA X900"), cut)}), "NVLINK RESET: a GPU 2 NVLink 7");
  TestHost job = with(hgx(), cut);
  for (const int gpu : {7, 6, 5, 4, 3, 1, 0}) job.leave_out(gpu);
  EXPECT_EQ(verdict_on({job}), "NVLINK RESET: a GPU 2 NVLink 7");
  TestHost later = hgx();
  later.in_the_run = [](pb::Readings& answer) {
    answer.mutable_gpus(2)->mutable_counters()->mutable_nvlinks(7)->set_up(false);
  };
  EXPECT_EQ(verdict_on({later}), "NVLINK RESET: a GPU 2 NVLink 7");
}

TEST(Nvlink, MakesOneFindingOfADeadSwitch) {
  TestHost host = hgx();
  host.cut_all_to("0040:12:00.0");
  host.log("kind: SXID pci: '0040:12:00.0' severity: FATAL");
  host.log("pci: '0003:10:00.0' code: 74");
  host.counters(3).set_recovery_action(1);
  host.counters(4).set_recovery_action(1);
  EXPECT_EQ(verdict_on({host}), "NVLINK RESET: a NVSwitch 0040:12:00.0");
  EXPECT_THAT(in_short(Rack({host}).findings()), ElementsAre("NVLINK 0,1,2,3,4,5,6,7 on a"));
  host.readings().clear_kernel_events();
  EXPECT_EQ(verdict_on({host}), "NVLINK RESET: a NVSwitch 0040:12:00.0");
  host.bus().mutable_nvswitches()->DeleteSubrange(1, 1);
  EXPECT_EQ(verdict_on({host}), "NVLINK RESET: a NVSwitch");
  EXPECT_EQ(verdict_on({host, hgx()}), "NVLINK RESET: a NVSwitch 0040:12:00.0");
  for (int gpu = 0; gpu < 8; ++gpu) host.topology(gpu).set_clique("rack");
  EXPECT_EQ(verdict_on({host, host}), "NVLINK RESET: a NVSwitch, b NVSwitch");
}

TEST(Nvlink, KnowsMeshesSharesOfBoardsAndBridges) {
  EXPECT_EQ(verdict_on({mesh(), mesh(4), mesh(2), mesh(1)}), "");
  EXPECT_EQ(verdict_on({with(mesh(),
                             [](TestHost& host) {
                               host.cut(0, 1);
                               host.cut(2, 0);
                             })}),
            "NVLINK RESET: a GPU 0 NVLink 1, a GPU 2 NVLink 0");
  EXPECT_EQ(verdict_on({with(mesh(),
                             [](TestHost& host) {
                               host.cut_all_to("0003:10:00.0");
                               host.remove(3);
                             })}),
            "GPU_LOST RESET: a GPU (missing)");

  TestHost cards("NVIDIA H100 PCIe", 8);
  for (int link = 0; link < 18; ++link) {
    for (int gpu = 0; gpu < 8; ++gpu) {
      if (link >= 12 || gpu >= 6)
        cards.add_link(gpu, "", "");
      else if (gpu % 2 == 0)
        cards.join(gpu, gpu + 1);
    }
  }
  EXPECT_EQ(verdict_on({cards}), "");
  cards.cut(0, 5);
  cards.cut(1, 5);
  EXPECT_EQ(verdict_on({cards}), "NVLINK RESET: a GPU 0 NVLink 5, a GPU 1 NVLink 5");
}

TEST(Nvlink, FailsAFabricThatIsNotReadyOrDegraded) {
  const auto fabric = [](int gpus, const std::string& fields) {
    TestHost host = hgx();
    for (int gpu = 0; gpu < gpus; ++gpu)
      *host.counters(gpu).mutable_fabric() = parse<pb::GpuCounters::Fabric>(fields);
    return verdict_on({host});
  };
  for (const char* healthy : {"state: 3", "state: 3 health_mask: 0x1aa", "state: 3 status: 3"})
    EXPECT_EQ(fabric(8, healthy), "") << healthy;
  for (const char* sick :
       {"state: 1", "state: 2", "state: 3 status: 999", "state: 3 health_mask: 0xa9",
        "state: 3 health_mask: 0x9a", "state: 3 health_mask: 0x5aa"}) {
    EXPECT_EQ(fabric(1, sick), "NVLINK RESET: a GPU 0") << sick;
    EXPECT_EQ(fabric(8, sick), "NVLINK RESET: a NVSwitch") << sick;
  }
}

TEST(Nvlink, FailsALinkThatResendsOrLosesData) {
  const auto counts = [](const std::string& fields) {
    TestHost host = hgx();
    host.in_the_run = [&](pb::Readings& answer) {
      answer.mutable_gpus(1)->mutable_counters()->mutable_nvlinks(4)->MergeFrom(
          parse<pb::GpuCounters::NvLink>(fields));
    };
    return verdict_on({host});
  };
  for (const char* bad :
       {"replays: 1", "recoveries: 1", "uncorrected_errors: 1", "corrected_errors: 6000"})
    EXPECT_EQ(counts(bad), "NVLINK RESET: a GPU 1 NVLink 4") << bad;
  EXPECT_EQ(counts("corrected_errors: 5999"), "NVLINK warning: a GPU 1 NVLink 4");
  EXPECT_EQ(counts("corrected_errors: 99"), "");
}

std::function<void(TestHost&)> down(int port) {
  return [port](TestHost& host) { host.port(port).set_state("DOWN"); };
}

TEST(Ports, FailWhenDownSlowOrMissingFromTheStart) {
  const auto halve = [](TestHost& host) { host.port(2).set_gigabits(200); };
  for (const TestHost& host : {with(hgx(), down(2)), with(hgx(), halve)}) {
    EXPECT_EQ(verdict_on({host}), "NETWORK RETEST: a mlx5_2:1");
    EXPECT_EQ(verdict_on({hgx(), host}), "NETWORK RETEST: b mlx5_2:1");
    EXPECT_EQ(verdict_on({host, host}), "NETWORK RETEST: a mlx5_2:1, b mlx5_2:1");
    TestHost guest = with(host, &TestHost::hide_bridges);
    EXPECT_EQ(verdict_on({guest, with(hgx(), &TestHost::hide_bridges)}),
              "NETWORK RETEST: a mlx5_2:1");
    for (const int storage : {8, 9}) guest.port(storage).set_network(pb::InfinibandPort::ROCE);
    EXPECT_EQ(verdict_on({guest}), "NETWORK RETEST: a mlx5_2:1");
  }
  TestHost dark = hgx();
  for (int port = 0; port < 8; ++port) down(port)(dark);
  EXPECT_EQ(verdict_on({dark}), "");
  EXPECT_THAT(hardware_gaps(Rack({dark}).hardware),
              ElementsAre(HasSubstr("none of those near the GPUs is up")));
  EXPECT_THAT(in_short(Rack({dark, hgx()}).findings()),
              ElementsAre("NETWORK 0,1,2,3,4,5,6,7 on a"));
  const TestHost lacking =
      with(hgx(), [](TestHost& host) { host.readings().mutable_ports()->DeleteSubrange(2, 1); });
  EXPECT_EQ(verdict_on({lacking}), "NETWORK RETEST: a adapter (missing)");
  EXPECT_EQ(verdict_on({lacking, hgx()}), "NETWORK RETEST: a adapter 0002:24:00.0");
}

TEST(Ports, MakeOneFindingOfARailThatIsDownBesideOtherFaultsOfALargeCluster) {
  std::vector<TestHost> hosts(64, with(hgx(), down(2)));
  hosts[1].cut(0, 3);
  const Rack rack(hosts);
  const Findings findings = rack.findings();
  ASSERT_EQ(findings.size(), 2);
  EXPECT_THAT(findings[0].parts(), ElementsAre("b GPU 0 NVLink 3"));
  EXPECT_EQ(findings[1].parts_size(), hosts.size());
}

TEST(Ports, PassWhenUncabledOrUnusedByDesign) {
  EXPECT_EQ(verdict_on({with(hgx(), down(8)), hgx(), hgx()}), "");
  EXPECT_EQ(verdict_on({with(hgx(),
                             [](TestHost& host) {
                               down(2)(host);
                               host.port(2).set_excluded(true);
                             }),
                        hgx()}),
            "");
  TestHost job = with(hgx(), down(2));
  job.leave_out(2);
  EXPECT_EQ(verdict_on({job}), "");
  TestHost half = hgx();
  for (const int port : {1, 3, 5, 7}) down(port)(half);
  EXPECT_EQ(verdict_on({half, half}), "");
  TestHost extra = hgx();
  extra.add_port(1, 400);
  extra.add_port(5, 0);
  EXPECT_EQ(verdict_on({extra, extra}), "");

  TestHost dual = hgx();
  for (int gpu = 0; gpu < 8; ++gpu) {
    dual.add_port(gpu, 0);
    dual.port(10 + gpu).mutable_pci()->mutable_link()->mutable_address()->back() = '1';
  }
  EXPECT_EQ(verdict_on({dual}), "");
  EXPECT_EQ(verdict_on({with(dual, down(2))}), "NETWORK RETEST: a mlx5_2:1");
}

TEST(Ports, AreJudgedByWhatChangesInTheRunUnlessTheyAreForStorage) {
  const auto counts = [](const char* counter, int before, int after, int port = 2,
                         bool stopped = false) {
    TestHost host = hgx();
    (*host.port(port).mutable_counters())[counter] = before;
    host.in_the_run = [&](pb::Readings& answer) {
      (*answer.mutable_ports(port)->mutable_counters())[counter] = after;
    };
    return verdict_on({host}, {.replicas_were_stopped = stopped});
  };
  const std::string fails = "NETWORK RETEST: a mlx5_2:1";
  EXPECT_EQ(counts("link_downed", 9, 9), "");
  EXPECT_EQ(counts("link_downed", 9, 10, 8), "");
  EXPECT_EQ(counts("symbol_error", 500, 509), "");
  EXPECT_EQ(counts("symbol_error", 500, 600), fails);
  for (const char* small : {"link_downed", "carrier_down_count", "local_link_integrity_errors"})
    EXPECT_EQ(counts(small, 9, 10), fails) << small;
  EXPECT_EQ(counts("link_downed", 255, 255), fails);
  EXPECT_EQ(counts("symbol_error", 65535, 65535), fails);
  for (const char* resends : {"packet_seq_err", "retrans_timeout_events"}) {
    EXPECT_EQ(counts(resends, 0, 5000), "NETWORK warning: a mlx5_2:1");
    EXPECT_EQ(counts(resends, 0, 5000, 2, true), "");
  }
  const std::vector<std::function<void(pb::Readings&)>> changes = {
      [](pb::Readings& answer) { answer.mutable_ports(2)->set_state("DOWN"); },
      [](pb::Readings& answer) { answer.mutable_ports(2)->set_gigabits(200); },
      [](pb::Readings& answer) { answer.mutable_ports()->DeleteSubrange(2, 1); }};
  for (const auto& change : changes)
    EXPECT_EQ(verdict_on({with(hgx(), [&](TestHost& host) { host.in_the_run = change; })}), fails);
}

TEST(Ports, FailWhenTheirAdaptersLinkIsBelowItsSlots) {
  TestHost host = hgx();
  host.port(2).mutable_pci()->mutable_link()->set_width(8);
  EXPECT_EQ(verdict_on({host}), "PCIE RETEST: a mlx5_2:1");
  EXPECT_EQ(verdict_on({with(host, &TestHost::hide_bridges)}), "PCIE RETEST: a mlx5_2:1");
  host.port(2).mutable_pci()->mutable_bridges(2)->set_max_width(8);
  EXPECT_EQ(verdict_on({host}), "");
}

}  // namespace
}  // namespace shakedown
