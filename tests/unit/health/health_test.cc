// The health rules for a GPU by itself: memory, heat, events, settings and PCIe.
#include <gmock/gmock.h>

#include "coordinator/diagnosis/findings/merge.h"
#include "tests/support/rack.h"

namespace shakedown {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Of one GPU, with these fields merged into its first reading and into the later ones.
std::string lone(const std::string& before, const std::string& after = "",
                 const RunState& run = {}) {
  TestHost host(kH100, 1);
  host.gpu(0).MergeFrom(parse<pb::GpuReading>(before));
  host.in_the_run = [&](pb::Readings& answer) {
    answer.mutable_gpus(0)->MergeFrom(parse<pb::GpuReading>(after));
  };
  return verdict_on({host}, run);
}

TEST(Health, FindsNothingOnHealthyHostsAndSaysWhichGpusWereNotTested) {
  EXPECT_EQ(verdict_on({hgx(), hgx()}, {.is_over = true}), "");
  EXPECT_THAT(hardware_gaps(Rack({hgx()}).hardware), IsEmpty());
  EXPECT_EQ(verdict_on({with(TestHost(kH100, 1), &TestHost::hide_bridges)}), "");
  const TestHost job = with(hgx(), [](TestHost& host) { host.leave_out(7); });
  EXPECT_EQ(verdict_on({job, hgx(), hgx()}), "");
  EXPECT_THAT(hardware_gaps(Rack({job}).hardware),
              ElementsAre(HasSubstr("1 GPU on the host's bus: not in")));
}

TEST(Health, FailsMemoryThatIsWornOutOrWaitsForAReset) {
  for (const std::string worn :
       {"remap_failed: true", "sram_threshold_exceeded: true", "unrepairable_memory: true",
        "retired_pages: 63", "uncorrectable_rows: 512"})
    EXPECT_EQ(lone("counters {" + worn + "}"), "ECC REPLACE: a GPU 0") << worn;
  for (const std::string waits :
       {"remap_pending: true", "inforom_corrupt: true", "ecc_uncorrected: 1"})
    EXPECT_EQ(lone("counters {" + waits + "}"), "ECC RESET: a GPU 0") << waits;
  EXPECT_EQ(lone("counters {retired_pages: 62 remapped_rows: 9 uncorrectable_rows: 2}"), "");
  EXPECT_EQ(lone("", "counters {ecc_uncorrected: 1}"), "ECC RESET: a GPU 0");
}

TEST(Health, TakesNeitherAnUnreadNorAClearedCounterForZero) {
  EXPECT_EQ(lone("", "counters {ecc_corrected: 900 pcie_replays: 900}"), "");
  EXPECT_EQ(lone("counters {ecc_corrected: 900}", "counters {ecc_corrected: 0}"), "");
  EXPECT_EQ(lone("counters {ecc_corrected: 0 pcie_replays: 1}",
                 "counters {ecc_corrected: 100 pcie_replays: 101}"),
            "ECC warning: a GPU 0; PCIE warning: a GPU 0");
}

TEST(Health, TellsAProgramsXidFromTheHardwares) {
  const RunState stopped{.replicas_were_stopped = true};
  EXPECT_EQ(lone("", "xids: [13, 31, 43, 45, 162]", stopped), "");
  EXPECT_EQ(lone("", "xids: [13, 43]"), "LIBRARY_EXECUTION warning: a GPU 0");
  EXPECT_EQ(lone("", "xids: [94, 63, 45, 154] counters {recovery_action: 1}"),
            "ECC RESET: a GPU 0");
  EXPECT_EQ(lone("", "xids: [74, 79]", stopped), "GPU_LOST RESET: a GPU 0");
  EXPECT_EQ(lone("", "xids: 7777", stopped), "GPU_LOST warning: a GPU 0");
  EXPECT_EQ(lone("", "xids: 156"), "ECC RESET: a GPU 0");
  for (const char* xid : {"xids: 157", "xids: 161"})
    EXPECT_EQ(lone("", xid), "ECC REPLACE: a GPU 0");
}

TEST(Health, FollowsTheDriversRecoveryAction) {
  for (const int action : {1, 2, 4, 9})
    EXPECT_EQ(lone(fmt::format("counters {{recovery_action: {}}}", action)),
              "GPU_LOST RESET: a GPU 0");
  EXPECT_EQ(lone("counters {recovery_action: 3}"), "GPU_LOST warning: a GPU 0");
  EXPECT_EQ(lone("", "xids: 154"), "");
  EXPECT_EQ(lone("", "xids: 147"), "NVLINK warning: a GPU 0");
  EXPECT_EQ(lone("", "xids: 149 counters {recovery_action: 1}"), "NVLINK RESET: a GPU 0");
}

TEST(Health, JudgesTheKernelsLogFromBeforeTheRun) {
  const auto logged = [](const std::string& event, bool knows_action = true) {
    TestHost host = hgx();
    host.leave_out(7);
    host.log("before_the_run: true " + event);
    if (!knows_action) host.counters(2).clear_recovery_action();
    return verdict_on({host});
  };
  const std::string own = "pci: '0002:10:00.0' ";
  const std::string anothers = "pci: '0007:10:00.0' ";
  for (const std::string& nothing :
       {own + "code: 13", own + "code: 145 severity: NON_FATAL", anothers + "code: 48",
        anothers + "kind: AER severity: FATAL", own + "kind: INIT_FAILED",
        own + "kind: AER severity: CORRECTED", own + "code: 154",
        std::string("kind: SXID pci: '0040:10:00.0' severity: NON_FATAL"),
        std::string("kind: AER pci: '0008:30:00.0' severity: FATAL")})
    EXPECT_EQ(logged(nothing), "") << nothing;
  EXPECT_EQ(logged(own + "code: 79"), "GPU_LOST RESET: a GPU 2");
  EXPECT_EQ(logged(anothers + "code: 79"), "GPU_LOST RESET: a GPU 0007:10:00.0");
  EXPECT_EQ(logged(anothers + "kind: INIT_FAILED"), "GPU_LOST RESET: a GPU 0007:10:00.0");
  EXPECT_EQ(logged(own + "code: 48"), "ECC RESET: a GPU 2");
  EXPECT_EQ(logged(own + "code: 119"), "GPU_LOST warning: a GPU 2");
  EXPECT_EQ(logged(own + "code: 119", false), "GPU_LOST RESET: a GPU 2");
  EXPECT_EQ(logged(own + "code: 149 severity: FATAL", false), "NVLINK RESET: a GPU 2");
  EXPECT_EQ(logged(own + "code: 154 line: 'to 0x1 (GPU Reset Required)'", false),
            "GPU_LOST RESET: a GPU 2");
  EXPECT_EQ(logged(own + "code: 154 line: 'to 0x0 (None)'", false), "");
  EXPECT_EQ(logged("kind: SXID pci: '0040:12:00.0' severity: FATAL"),
            "NVLINK RESET: a NVSwitch 0040:12:00.0");
  EXPECT_EQ(logged(own + "kind: AER severity: FATAL"), "PCIE RESET: a GPU 2");
  EXPECT_EQ(logged("kind: AER severity: FATAL pci: '0002:01:00.0'"),
            "PCIE RESET: a PCIe bridge 0002:01:00.0");
  EXPECT_EQ(logged("kind: AER severity: FATAL pci: '0002:24:00.0'"), "PCIE RESET: a mlx5_2:1");
}

TEST(Health, MakesOneFindingOfAGpuThatLeavesTheBusAndAllThatFollows) {
  TestHost host = hgx();
  host.log("pci: '0002:10:00.0' code: 79");
  host.log("pci: '0002:01:00.0' kind: AER severity: FATAL");
  host.log("pci: '0040:10:00.0' kind: SXID severity: FATAL");
  host.log("pci: '0003:10:00.0' code: 74");
  for (int gpu = 0; gpu < 8; ++gpu) host.counters(gpu).set_recovery_action(2);
  EXPECT_EQ(verdict_on({host}), "GPU_LOST RESET: a GPU 2");
  EXPECT_THAT(in_short(Rack({host}).findings()), ElementsAre("GPU_LOST 2 on a"));
  host.counters(5).set_remap_failed(true);
  EXPECT_EQ(verdict_on({host}), "GPU_LOST RESET: a GPU 2; ECC REPLACE: a GPU 5");
}

TEST(Health, MakesOneFindingForAllSlicesOfAGpu) {
  TestHost host("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 2);
  for (int slice = 0; slice < 2; ++slice) {
    host.hello.mutable_slots(slice)->set_device(fmt::format("MIG-{}", slice));
    *host.topology(slice).mutable_pci() = TestHost::device(0, 0x10);
    host.add_link(slice, "", "");
  }
  EXPECT_EQ(verdict_on({host}), "");
  for (int slice = 0; slice < 2; ++slice) host.counters(slice).set_remap_failed(true);
  EXPECT_THAT(in_short(Rack({host}).findings()), ElementsAre("ECC 0,1 on a"));
}

// Each letter of `pattern` is a sample: x has these reasons, and any other none.
std::vector<std::string> heat(std::uint64_t reasons, const std::string& pattern, int repeats = 1,
                              const RunState& run = {}, const char* model = kH100) {
  Rack rack({TestHost(model, 1)});
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const char letter : pattern) {
      rack.hardware.add_readings(0, "a",
                                 parse<pb::Readings>(fmt::format(
                                     "gpus {{device: 'GPU-0a' sample {{throttle_reasons: {}}}}}",
                                     letter == 'x' ? reasons : 0)));
    }
  }
  return in_short(rack.findings(run));
}

TEST(Health, FailsASlowdownThatLastsOrReturnsAndNotAMomentsOne) {
  const auto fails = ElementsAre("THERMAL 0 on a");
  const auto warns = ElementsAre("warning THERMAL 0 on a");
  for (const int hardware : {0x48, 0x88}) {
    EXPECT_THAT(heat(hardware, "x", 5), warns);
    EXPECT_THAT(heat(hardware, "x", 6), fails);
  }
  EXPECT_THAT(heat(0x08, "xx.", 3), IsEmpty());
  EXPECT_THAT(heat(0x08, "x", 6), fails);
  EXPECT_THAT(heat(0x20, "x", 19), warns);
  EXPECT_THAT(heat(0x20, "x", 20), fails);
  EXPECT_THAT(heat(0x20, "x.........", 20), fails);
  EXPECT_THAT(heat(0x20, "x" + std::string(30, '.'), 20, {.is_over = true}), warns);
  EXPECT_THAT(heat(0x20, "x", 4, {.is_over = true}), fails);
  EXPECT_THAT(heat(0x21, "x", 40), IsEmpty());
  EXPECT_THAT(heat(0x20, "x", 40, {}, "NVIDIA GeForce RTX 4090"), IsEmpty());
  EXPECT_THAT(heat(0x48, "x", 6, {}, "NVIDIA GeForce RTX 4090"), fails);
  EXPECT_EQ(lone("identity {slowdown_celsius: 89}", "sample {celsius: 89}"),
            "THERMAL RETEST: a GPU 0");
}

TEST(Health, FailsSettingsThatHideFaultsOrBreakRdmaButBlamesNoHardware) {
  const auto no_ecc = [](TestHost& host) { host.counters(1).set_ecc_enabled(false); };
  EXPECT_EQ(verdict_on({with(hgx(), no_ecc), with(hgx(), no_ecc)}),
            "CONFIGURATION FIX_CONFIG: a GPU 1, b GPU 1");
  EXPECT_EQ(lone("counters {ecc_enabled: false ecc_enabled_by_default: false}"), "");
  const Findings conditions = Rack({with(hgx(), no_ecc)}).findings();
  EXPECT_EQ(conditions.at(0).cause(), pb::Finding::ENVIRONMENT);
  EXPECT_EQ(
      explain_by(conditions, {parse<pb::Finding>("kind: SILENT_CORRUPTION replicas: 1")}).size(),
      2);

  const TestHost limited =
      with(hgx(), [](TestHost& host) { host.readings().set_locked_memory_bytes(8 << 20); });
  EXPECT_EQ(verdict_on({hgx(), limited}), "CONFIGURATION FIX_CONFIG: b");
  EXPECT_EQ(verdict_on({limited}), "");
  EXPECT_EQ(verdict_on({hgx(), with(limited,
                                    [](TestHost& host) {
                                      for (int port = 0; port < 10; ++port)
                                        host.port(port).set_inaccessible(true);
                                    })}),
            "");
}

TEST(Health, FailsNvmlThatFailsOrHangsButNotOneThatStartsSlowly) {
  Hardware hardware = hardware_of(members_on("a"), "nvml_failure: 'late'");
  const auto judge = [&](bool is_over) {
    return in_short(judge_health(hardware, {}, {.is_over = is_over}));
  };
  EXPECT_THAT(judge(false), IsEmpty());
  EXPECT_THAT(judge(true), ElementsAre("CONFIGURATION on a"));
  hardware.add_readings(0, "a", parse<pb::Readings>("gpus {device: '0' sample {}}"));
  EXPECT_THAT(judge(true), IsEmpty());
  hardware.add_readings(0, "a", parse<pb::Readings>("checkup: 1 nvml_failure: 'broken'"));
  EXPECT_THAT(judge(false), ElementsAre("CONFIGURATION on a"));
}

// The first `count` GPUs have that sample under load.
TestHost with_link(const char* model, int gpus, int count, const std::string& sample) {
  TestHost host(model, gpus);
  for (int gpu = 0; gpu < count; ++gpu)
    host.gpu(gpu).mutable_sample()->MergeFrom(parse<pb::GpuSample>(sample));
  return host;
}

TEST(Pcie, FailsANarrowOrSlowLinkUnderLoadEvenWithoutPeers) {
  const std::string fails = "PCIE RETEST: a GPU 0";
  EXPECT_EQ(lone("sample {pcie_width: 8}"), fails);
  EXPECT_EQ(lone("sample {pcie_width: 8} counters {pcie_max_width: 8}"), fails);
  EXPECT_EQ(lone("sample {pcie_generation: 4}"), fails);
  EXPECT_EQ(lone("", "sample {pcie_generation: 4}"), fails);
  EXPECT_EQ(lone("sample {pcie_generation: 1}", "sample {pcie_generation: 5}"), "");
  const TestHost asleep = with_link(kH100, 1, 1, "pcie_generation: 1 performance_state: 8");
  EXPECT_EQ(verdict_on({asleep}, {.is_over = true}), "");
  EXPECT_THAT(hardware_gaps(Rack({asleep}).hardware),
              Contains(HasSubstr("no sample was taken under load")));

  Rack rack({TestHost(kH100, 1)});
  for (int sample = 0; sample < 10; ++sample) {
    EXPECT_THAT(rack.findings(), IsEmpty());
    rack.hardware.add_readings(
        0, "a",
        parse<pb::Readings>("gpus {device: 'GPU-0a' sample {performance_state: 0 pcie_width: 4}}"));
  }
  EXPECT_THAT(in_short(rack.findings()), ElementsAre("PCIE 0 on a"));
  for (const auto& [kind, left] :
       {std::pair("BELOW_EXPECTED", 1), std::pair("SILENT_CORRUPTION", 2)})
    EXPECT_EQ(
        explain_by(rack.findings(), {parse<pb::Finding>(fmt::format("kind: {} replicas: 0", kind))})
            .size(),
        left);
}

TEST(Pcie, PassesWhatIsSoByDesign) {
  EXPECT_EQ(verdict_on({with_link("Tesla T4", 4, 4, "pcie_width: 8")}), "");
  EXPECT_EQ(verdict_on({with_link("Tesla T4", 4, 1, "pcie_width: 8")}), "PCIE RETEST: a GPU 0");
  EXPECT_EQ(verdict_on({with_link("Tesla T4", 1, 1, "pcie_width: 4")}), "PCIE RETEST: a GPU 0");
  for (const char* model : {"NVIDIA GB200", "NVIDIA GB10"})
    EXPECT_EQ(verdict_on({with_link(model, 1, 1, "pcie_width: 1")}), "");
  TestHost older = with_link("NVIDIA H100 PCIe", 1, 1, "pcie_generation: 4");
  EXPECT_EQ(verdict_on({older}), "PCIE RETEST: a GPU 0");
  older.topology(0).mutable_pci()->mutable_bridges(2)->set_max_generation(4);
  EXPECT_EQ(verdict_on({older}), "");
  older.hide_bridges();
  EXPECT_EQ(verdict_on({older}), "");
  EXPECT_THAT(hardware_gaps(Rack({older}).hardware), Contains(HasSubstr("hidden")));
}

TEST(Pcie, NamesASwitchWhoseUplinkIsNarrowerThanMost) {
  TestHost host = hgx();
  host.topology(3).mutable_pci()->mutable_bridges(0)->set_width(8);
  EXPECT_EQ(verdict_on({host}), "PCIE RETEST: a PCIe bridge 0003:02:00.0");
  for (int gpu = 0; gpu < 8; ++gpu)
    host.topology(gpu).mutable_pci()->mutable_bridges(0)->set_width(8);
  EXPECT_EQ(verdict_on({host}), "");
}

}  // namespace
}  // namespace shakedown
