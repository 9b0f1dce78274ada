// Reports of a healthy cluster, for tests to spoil.
#pragma once

#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "tests/support/messages.h"

namespace shakedown {

// Hosts n0, n1 and so on, with two GPUs each. GPU i is "GPU-i" with the serial "Si", and does gemm
// at 100 TFLOP/s.
inline pb::Report passing_report(int hosts, const std::string& id = "first") {
  auto report = parse<pb::Report>(
      "verdict: PASS workloads {name: 'gemm' fingerprint: 'f' verdict: PASS steps: 3}");
  report.set_run_id(id);
  for (std::uint32_t i = 0; std::cmp_less(i, 2 * hosts); ++i) {
    const Member member{i, fmt::format("n{}", i / 2), fmt::format("GPU-{}", i)};
    if (i % 2 == 0) report.add_hosts()->set_host(member.host);
    pb::DeviceInfo& device = *report.add_devices();
    device.set_device(member.device);
    device.set_host(member.host);
    device.set_model("H100");
    device.set_serial(fmt::format("S{}", i));
    device.set_index(i % 2);
    device.set_pci(fmt::format("0000:0{}:00.0", i % 2));
    pb::ReplicaResult& replica = *report.add_replicas();
    replica.set_replica(i);
    replica.set_host(member.host);
    replica.set_device(member.device);
    replica.set_backend("cuda");
    replica.set_verdict(pb::PASS);
    *report.mutable_workloads(0)->add_measurements() = measure(kTflops, 100, {member});
  }
  decide_verdicts(report);
  return report;
}

// With more fields, in protobuf's text format, and the verdicts that follow.
inline pb::Report amended(pb::Report report, const std::string& fields) {
  report.MergeFrom(parse<pb::Report>(fields));
  decide_verdicts(report);
  return report;
}

}  // namespace shakedown
