#include "coordinator/diagnosis/verdict/verdict.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

// What the errors of a report say about hosts and replicas.
struct ErrorScope {
  bool any = false;
  bool everyone = false;  // An error that says nothing of where it is clears nobody.
  std::set<std::string> bad_hosts;
  std::set<std::string> doubtful_hosts;
  std::set<std::uint32_t> bad_replicas;
  std::set<std::uint32_t> doubtful_replicas;

  void add(const pb::Finding& finding) {
    const bool hardware = blames_hardware(finding);
    any = true;
    everyone = everyone || (finding.hosts().empty() && finding.replicas().empty() &&
                            finding.suspects().empty());
    (hardware ? bad_hosts : doubtful_hosts).insert(finding.hosts().begin(), finding.hosts().end());
    (hardware ? bad_replicas : doubtful_replicas)
        .insert(finding.replicas().begin(), finding.replicas().end());
    doubtful_replicas.insert(finding.suspects().begin(), finding.suspects().end());
  }
};

}  // namespace

void decide_verdicts(pb::Report& report) {
  ErrorScope errors;
  for (const pb::Finding& finding : report.findings()) {
    if (finding.severity() == F::ERROR) errors.add(finding);
  }
  const bool conclusive = report.inconclusive().empty() && !errors.everyone;
  std::set<std::string> tested_hosts;
  for (pb::ReplicaResult& replica : *report.mutable_replicas()) {
    if (!conclusive || errors.doubtful_replicas.contains(replica.replica()))
      replica.set_verdict(pb::INCONCLUSIVE);
    if (errors.bad_replicas.contains(replica.replica())) replica.set_verdict(pb::FAIL);
    (replica.verdict() == pb::PASS ? tested_hosts : errors.doubtful_hosts).insert(replica.host());
  }
  for (pb::HostResult& host : *report.mutable_hosts()) {
    const bool good =
        tested_hosts.contains(host.host()) && !errors.doubtful_hosts.contains(host.host());
    host.set_verdict(errors.bad_hosts.contains(host.host()) ? pb::FAIL
                     : good                                 ? pb::PASS
                                                            : pb::INCONCLUSIVE);
  }
  const auto all_passed = [](const auto& results) {
    return !results.empty() &&
           std::ranges::all_of(results, [](const auto& one) { return one.verdict() == pb::PASS; });
  };
  const bool complete = all_passed(report.workloads()) && all_passed(report.hosts());
  report.set_verdict(errors.any ? pb::FAIL : complete ? pb::PASS : pb::INCONCLUSIVE);
}

void break_off(pb::Report& report, const std::string& why) {
  auto& reasons = *report.mutable_inconclusive();
  reasons.erase(std::remove(reasons.begin(), reasons.end(), kUnfinished), reasons.end());
  report.add_inconclusive(to_utf8(why));
  decide_verdicts(report);
}

int exit_code(pb::Verdict verdict) {
  return verdict == pb::PASS ? kExitPass : verdict == pb::FAIL ? kExitFail : kExitInconclusive;
}

}  // namespace shakedown
