// What `shakedown health` judges otherwise than a run does.
#include "coordinator/report/host_check.h"

#include <gmock/gmock.h>

#include <random>

#include "proto/host_check.h"
#include "tests/support/rack.h"

namespace shakedown {
namespace {

pb::Hello as_checked(TestHost host) {
  host.hello.set_host("a");
  for (int gpu = 0; gpu < host.hello.slots_size(); ++gpu) {
    host.gpu(gpu).set_device(host.hello.slots(gpu).device());
    host.hello.mutable_slots(gpu)->set_pci(host.topology(gpu).pci().link().address());
  }
  return host.hello;
}

// "ERROR PCIE LINK" for each finding.
std::string checked(const pb::Hello& hello) {
  const pb::Report report = judge_host(hello);
  const auto describe = [](const F& one) {
    return fmt::format("{} {} {}", F::Severity_Name(one.severity()), F::Kind_Name(one.kind()),
                       F::Cause_Name(one.cause()));
  };
  return fmt::format("{}", fmt::join(mapped(report.findings(), describe), "; "));
}

// After `change` has had each GPU's number.
std::string checked(TestHost host, const std::function<void(TestHost&, int)>& change) {
  for (int gpu = 0; gpu < host.hello.slots_size(); ++gpu) change(host, gpu);
  return checked(as_checked(host));
}

// The first GPU gives these samples, one after the other.
std::string sampled(const std::vector<std::string>& samples, const std::string& model = kH100) {
  pb::Hello hello = as_checked(TestHost(model, 1));
  const pb::GpuSample usual = hello.readings().gpus(0).sample();
  hello.mutable_readings()->mutable_gpus(0)->clear_sample();
  for (const std::string& sample : samples) {
    pb::GpuReading& later = *hello.mutable_readings()->add_gpus();
    later.set_device(hello.slots(0).device());
    (*later.mutable_sample() = usual).MergeFrom(parse<pb::GpuSample>(sample));
  }
  return checked(hello);
}

TEST(HostCheck, GivesEachGpuAReplicaAndItsCounters) {
  const pb::Report report = judge_host(as_checked(with(hgx(), [](TestHost& host) {
    host.counters(2).set_ecc_uncorrected(3);
    host.gpu(2).mutable_identity()->set_serial("17");
  })));
  ASSERT_EQ(report.findings_size(), 1);
  EXPECT_THAT(report.findings(0).replicas(), testing::ElementsAre(2));
  EXPECT_EQ(report.devices(2).serial(), "17");
  EXPECT_EQ(report.devices(2).health().after().ecc_uncorrected(), 3);
  EXPECT_EQ(report.replicas(2).verdict(), pb::FAIL);
  EXPECT_EQ(report.replicas(3).verdict(), pb::PASS);
  EXPECT_EQ(judge_host(as_checked(hgx())).verdict(), pb::PASS);
}

TEST(HostCheck, ASlowdownMustLast) {
  const auto lasting = [](const char* sample) {
    return std::vector<std::string>(kLastingCheckSamples, sample);
  };
  const std::string hot = "throttle_reasons: 0x20";
  EXPECT_EQ(sampled({hot, hot, hot, ""}), "WARNING THERMAL DEVICE");
  EXPECT_EQ(sampled({"throttle_reasons: 0x08", ""}), "");
  EXPECT_EQ(sampled(lasting(hot.c_str())), "ERROR THERMAL DEVICE");
  EXPECT_EQ(sampled(lasting(hot.c_str()), "NVIDIA GeForce RTX 4090"), "");
  EXPECT_EQ(sampled(lasting("throttle_reasons: 0x81")), "ERROR THERMAL DEVICE");
  EXPECT_EQ(sampled(lasting("throttle_reasons: 0x21")), "");
}

TEST(HostCheck, ALinkThatRestsOrWakesUpIsNotSlow) {
  const std::string slow = "pcie_generation: 1";
  EXPECT_EQ(sampled({slow, slow}), "ERROR PCIE LINK");
  EXPECT_EQ(sampled({slow, ""}), "");
  EXPECT_EQ(sampled({slow, slow + " performance_state: 8"}), "");
  EXPECT_EQ(sampled({slow + " throttle_reasons: 1"}), "");
  const auto idle_at = [](unsigned first, unsigned others) {
    return checked(hgx(), [&](TestHost& host, int gpu) {
      host.gpu(gpu).mutable_sample()->set_throttle_reasons(1);
      host.gpu(gpu).mutable_sample()->set_pcie_generation(gpu == 0 ? first : others);
    });
  };
  EXPECT_EQ(idle_at(1, 1), "");
  EXPECT_EQ(idle_at(1, 5), "ERROR PCIE LINK");
}

TEST(HostCheck, AFabricManagerThatHasNotStartedIsSoftware) {
  const auto waiting = [](int gpus) {
    return checked(hgx(), [&](TestHost& host, int gpu) {
      host.counters(gpu).mutable_fabric()->set_state(gpu < gpus ? 2 : 3);
    });
  };
  EXPECT_EQ(waiting(0), "");
  EXPECT_EQ(waiting(1), "ERROR NVLINK LINK");
  EXPECT_EQ(waiting(8), "ERROR CONFIGURATION ENVIRONMENT");
  const auto cut = [](TestHost& host, int gpu) { host.cut(gpu, [](const auto&) { return true; }); };
  EXPECT_EQ(checked(hgx("NVIDIA A100-SXM4-80GB"), cut), "ERROR CONFIGURATION ENVIRONMENT");
  EXPECT_EQ(checked(hgx(),
                    [&](TestHost& host, int gpu) {
                      cut(host, gpu);
                      host.counters(gpu).mutable_fabric()->set_state(3);
                    }),
            "ERROR NVLINK LINK");
}

TEST(HostCheck, AcsAndGpuDirectMatterOnlyBesideAPort) {
  const auto acs = [](TestHost& host, int gpu) {
    host.topology(gpu).mutable_pci()->mutable_bridges(2)->set_acs_redirects(true);
  };
  const auto no_module = [](TestHost& host, int gpu) {
    (*host.hello.mutable_slots(gpu)->mutable_libraries())[kRdmaRoute] = kRdmaThroughHost;
  };
  const TestHost one_port = with(TestHost(kH100, 2), [](TestHost& host) { host.add_port(0, 400); });
  for (const auto& change : {std::function(acs), std::function(no_module)}) {
    EXPECT_EQ(checked(hgx(), change), "ERROR BELOW_EXPECTED ENVIRONMENT");
    EXPECT_EQ(checked(one_port, change), "WARNING BELOW_EXPECTED ENVIRONMENT");
    EXPECT_EQ(checked(TestHost(kH100, 2), change), "");
  }
  EXPECT_THAT(judge_host(as_checked(hgx())).not_covered(),
              testing::Contains(testing::StartsWith("GPUDirect RDMA")));
}

TEST(HostCheck, TakesAnyReadings) {
  EXPECT_EQ(judge_host({}).verdict(), pb::INCONCLUSIVE);
  pb::Hello huge = as_checked(hgx());
  for (int port = 0; port < 2000; ++port) huge.mutable_readings()->add_ports();
  EXPECT_EQ(judge_host(huge).verdict(), pb::INCONCLUSIVE);

  const std::string whole = as_checked(hgx()).SerializeAsString();
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp, *-msc32-c): the same cases each time.
  for (int judged = 0; judged < 40;) {
    std::string bytes = whole;
    for (int change = 0; change < 3; ++change)
      bytes[random() % bytes.size()] = static_cast<char>(random() % 128);
    pb::Hello hello;
    if (!hello.ParseFromString(bytes)) continue;
    EXPECT_FALSE(describe_host_check(judge_host(hello)).empty());
    ++judged;
  }
}

}  // namespace
}  // namespace shakedown
