#include "coordinator/planning/sweeps.h"

namespace shakedown {

pb::Sweep summarise_sweep(const SweepPlan& plan, const pb::Report& report) {
  pb::Sweep sweep;
  sweep.set_workload(plan.name);
  sweep.set_field(plan.field);
  const auto list_for = [&](const SweepPlan::Point& point) {
    if (!point.workload) return sweep.mutable_refused();
    const pb::Verdict verdict = report.workloads(*point.workload).verdict();
    return verdict == pb::PASS   ? sweep.mutable_passed()
           : verdict == pb::FAIL ? sweep.mutable_failed()
                                 : sweep.mutable_untested();
  };
  for (std::size_t first = 0, last = 0; first < plan.points.size(); first = ++last) {
    auto* list = list_for(plan.points[first]);
    while (last + 1 < plan.points.size() && list_for(plan.points[last + 1]) == list) ++last;
    list->Add(plan.points[first].value + (last > first ? ".." + plan.points[last].value : ""));
  }
  return sweep;
}

}  // namespace shakedown
