#include "coordinator/diagnosis/verdict.h"

#include <algorithm>
#include <set>

#include "proto/exit_code.h"

namespace shakedown {
namespace {

bool points_at_host(pb::Finding::Kind kind) {
  switch (kind) {
    case pb::Finding::SILENT_CORRUPTION:
    case pb::Finding::COLLECTIVE_CORRUPTION:
    case pb::Finding::CRASH:
    case pb::Finding::WORKER_LOST:
    case pb::Finding::ECC:
    case pb::Finding::NVLINK: return true;
    default: return false;
  }
}

}  // namespace

void decide_verdicts(pb::Report& report) {
  bool failed = false;
  std::set<std::string> at_fault;
  for (const pb::Finding& finding : report.findings()) {
    if (finding.severity() != pb::Finding::ERROR) continue;
    failed = true;
    at_fault.insert(finding.hosts().begin(), finding.hosts().end());
    if (!points_at_host(finding.kind())) continue;
    for (const std::uint32_t replica : finding.replicas())
      at_fault.insert(report.replicas(static_cast<int>(replica)).host());
  }
  const bool complete = report.inconclusive().empty() && !report.workloads().empty() &&
                        std::ranges::all_of(report.workloads(), [](const auto& one) {
                          return one.verdict() == pb::PASS;
                        });
  report.set_verdict(failed ? pb::FAIL : complete ? pb::PASS : pb::INCONCLUSIVE);
  for (pb::HostResult& host : *report.mutable_hosts()) {
    host.set_verdict(at_fault.contains(host.host()) ? pb::FAIL
                     : report.verdict() == pb::PASS ? pb::PASS
                                                    : pb::INCONCLUSIVE);
  }
}

int exit_code(pb::Verdict verdict) {
  return verdict == pb::PASS ? kExitPass : verdict == pb::FAIL ? kExitFail : kExitInconclusive;
}

}  // namespace shakedown
