#include "coordinator/run/criteria.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/planning/cycles.h"

namespace shakedown {
namespace {

constexpr const char* kNotMeasured = "not measured";
constexpr std::size_t kMostHostsNamed = 8;

pb::Criterion make(const std::string& name, const std::string& required,
                   const std::string& measured = kNotMeasured,
                   pb::Verdict verdict = pb::INCONCLUSIVE) {
  pb::Criterion criterion;
  criterion.set_name(name);
  criterion.set_required(required);
  criterion.set_measured(measured);
  criterion.set_verdict(verdict);
  return criterion;
}

pb::Verdict pass_if(bool met) { return met ? pb::PASS : pb::FAIL; }

std::string list_hosts(const std::vector<std::string>& hosts) {
  const std::string first =
      fmt::format("{}", fmt::join(hosts | std::views::take(kMostHostsNamed), ", "));
  return hosts.size() <= kMostHostsNamed
             ? first
             : fmt::format("{} and {} more", first, hosts.size() - kMostHostsNamed);
}

bool is_ever_measured(const Floor& floor, const pb::Report& report) {
  return std::ranges::any_of(report.workloads(), [&](const pb::WorkloadResult& result) {
    return is_measured(floor, result);
  });
}

// By their flags.
std::map<std::string, std::vector<std::string>> host_lists(const pb::RunSpec& spec) {
  std::map<std::string, std::vector<std::string>> lists;
  for (const std::string& host : spec.expect_hosts()) lists["--expect-hosts"].push_back(host);
  for (const std::string& host : spec.hosts()) lists["--hosts"].push_back(host);
  return lists;
}

}  // namespace

Criteria::Criteria(const RunRequest& request) : request_(request) {
  if (request.expected.gpus)
    of_workers_.push_back(make("--expect-gpus", counted(*request.expected.gpus, "GPU")));
  for (const auto& [flag, hosts] : host_lists(request.spec))
    of_workers_.push_back(make(flag, list_hosts(hosts)));
}

void Criteria::add_workers(std::span<const pb::Hello> hellos) {
  if (of_workers_.empty()) return;
  const std::vector<pb::Hello> present =
      filtered(hellos, [](const pb::Hello& hello) { return !hello.version().empty(); });
  const auto lists = host_lists(request_.spec);
  for (pb::Criterion& criterion : of_workers_) {
    const auto list = lists.find(criterion.name());
    if (list == lists.end()) {
      const std::size_t found = count_gpus(present, request_.expected);
      criterion.set_measured(counted(static_cast<std::int64_t>(found), "GPU"));
      criterion.set_verdict(pass_if(found == request_.expected.gpus));
    } else {
      const std::vector<std::string> missing = missing_hosts(list->second, present);
      criterion.set_measured(missing.empty() ? "all took part" : "missing: " + list_hosts(missing));
      criterion.set_verdict(pass_if(missing.empty()));
    }
  }
}

void Criteria::go_on_from(const pb::Report& report, std::size_t workloads) {
  earlier_.assign(report.criteria().begin(), report.criteria().end());
  under_floors_.clear();
  of_baseline_.clear();
  of_hardware_.clear();
  compared_ = not_compared_ = 0;
  workloads_ = workloads;
}

bool Criteria::has_compared_with_baseline() const {
  return compared_ > 0 || std::ranges::any_of(earlier_, [](const pb::Criterion& one) {
           return one.name() == kBaselineFlag && one.has_value();
         });
}

void Criteria::add_workload(const pb::WorkloadResult& result, const Regressions& regressions) {
  ++workloads_;
  std::map<std::string, LowestSpeed> against_hardware;  // By metric.
  for (const pb::Measurement& measured : result.measurements()) {
    if (!measured.has_floor()) continue;
    const Floor* floor = find_floor(request_.floors, result.name(), measured.metric());
    (floor != nullptr ? under_floors_[floor] : against_hardware[measured.metric()])
        .add(result, measured, measured.floor());
  }
  for (const auto& [metric, lowest] : against_hardware) {
    pb::Criterion& criterion = of_hardware_.emplace_back(lowest.criterion("expected speed"));
    // Such a speed is timed again by itself before it counts.
    if (criterion.verdict() == pb::FAIL && result.verdict() != pb::FAIL) {
      criterion.set_verdict(result.verdict());
      criterion.set_measured(criterion.measured() + "; timing again did not confirm it");
    }
  }
  for (const auto& [metric, lowest] : regressions.compared) {
    of_baseline_.push_back(lowest.criterion(kBaselineFlag));
    compared_ += lowest.count();
  }
  not_compared_ += regressions.not_compared;
}

std::vector<std::string> Criteria::unmeasured(const pb::Report& report) const {
  std::vector<std::string> reasons;
  for (const Floor& floor : request_.floors) {
    if (!is_ever_measured(floor, report))
      reasons.push_back(fmt::format("--min {}: it was not measured", floor.text()));
  }
  if (request_.spec.has_baseline() && !has_compared_with_baseline()) {
    reasons.emplace_back(
        "--baseline: no speed was compared with it; that needs the same work on the same devices");
  }
  return reasons;
}

void Criteria::write_in(pb::Report& report) const {
  report.mutable_criteria()->Assign(of_workers_.begin(), of_workers_.end());
  for (const Floor& floor : request_.floors) *report.add_criteria() = of_floor(floor, report);
  if (request_.spec.has_baseline()) *report.add_criteria() = of_baseline(request_.spec.baseline());
  for (const auto* list : {&of_baseline_, &of_hardware_})
    report.mutable_criteria()->Add(list->begin(), list->end());
  join_criteria(earlier_, report);
}

pb::Criterion Criteria::of_floor(const Floor& floor, const pb::Report& report) const {
  pb::Criterion criterion = make("--min", "");
  const bool measured = is_ever_measured(floor, report);
  if (const auto lowest = under_floors_.find(&floor); lowest != under_floors_.end()) {
    criterion = lowest->second.criterion("--min");
  } else {
    if (measured) criterion.set_measured("another --min overrides it");
    criterion.set_workload(floor.workload);
    criterion.set_metric(floor.metric);
    criterion.set_floor(floor.value);
  }
  criterion.set_required(fmt::format("{} >= {:g}", floor.name(), floor.value));
  criterion.set_verdict(verdict_of_speeds(measured, criterion.verdict() == pb::FAIL));
  return criterion;
}

pb::Criterion Criteria::of_baseline(const pb::Report& baseline) const {
  const std::string& file = request_.spec.baseline_file();
  return make(
      kBaselineFlag,
      fmt::format("the speeds of run {}{}", baseline.run_id(), file.empty() ? "" : " in " + file),
      fmt::format("{} of {} compared", with_commas(compared_),
                  counted(compared_ + not_compared_, "speed")),
      verdict_of_speeds(has_compared_with_baseline(),
                        contains(of_baseline_, pb::FAIL, &pb::Criterion::verdict)));
}

pb::Verdict Criteria::verdict_of_speeds(bool measured, bool missed) const {
  if (missed) return pb::FAIL;
  return measured && workloads_ == request_.workloads.size() ? pb::PASS : pb::INCONCLUSIVE;
}

}  // namespace shakedown
