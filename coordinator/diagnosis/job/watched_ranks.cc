#include "coordinator/diagnosis/job/watched_ranks.h"

#include <fmt/ranges.h>

namespace shakedown {

std::string name_ranks(const ReplicaIds& ranks) {
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", number_ranges(ranks));
}

std::string name_ranks_first(const ReplicaIds& ranks) { return "R" + name_ranks(ranks).substr(1); }

F start_job_finding(F::Kind kind, std::string summary, std::string explanation,
                    std::string action) {
  F finding = start_finding(kind);
  finding.set_workload(kJob);
  finding.set_summary(std::move(summary));
  finding.set_explanation(std::move(explanation));
  finding.set_action(std::move(action));
  return finding;
}

void blame_the_program(F& finding) {
  finding.set_cause(F::WORKLOAD);
  finding.set_disposition(F::FIX_MODEL);
}

void set_stack(F& finding, const pb::Stack& stack, std::uint32_t updates) {
  finding.set_step(loop_step(updates, stack.after_update()));
  finding.set_line(stack.line());
  *finding.mutable_stack() = stack.frames();
}

void set_culprits(F& finding, const ReplicaIds& ranks) {
  finding.mutable_replicas()->Assign(ranks.begin(), ranks.end());
  sort_replicas(finding);
}

void add_bystanders(F& finding, const WatchedRanks& ranks) {
  for (const auto& [number, rank] : ranks) {
    if (!contains(finding.replicas(), number) && !contains(finding.suspects(), number))
      finding.add_bystanders(number);
  }
}

std::string describe_job_tensor(const pb::JobTensor& tensor) {
  return fmt::format("{}: {} [{}], strides [{}], {}", tensor.name(), tensor.type(),
                     fmt::join(tensor.shape(), ", "), fmt::join(tensor.strides(), ", "),
                     tensor.offset() == 0
                         ? "aligned to 256 bytes"
                         : fmt::format("{} bytes past a 256-byte boundary", tensor.offset()));
}

}  // namespace shakedown
