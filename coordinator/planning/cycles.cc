#include "coordinator/planning/cycles.h"

#include <map>
#include <set>

#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/shortfalls.h"

namespace shakedown {
namespace {

template <class List>
ReplicaIds ids_in(const List& list) {
  return {list.begin(), list.end()};
}

void join_trials(const pb::WorkloadResult& earlier, pb::WorkloadResult& later) {
  std::map<std::tuple<ReplicaIds, pb::Verdict, bool>, pb::TrialSummary*> alike;
  google::protobuf::RepeatedPtrField<pb::TrialSummary> all;
  for (const auto* trials : {&earlier.trials(), &later.trials()}) {
    for (const pb::TrialSummary& trial : *trials) {
      pb::TrialSummary*& known =
          alike[{ids_in(trial.replicas()), trial.verdict(), trial.experiment()}];
      if (known == nullptr) {
        known = &(*all.Add() = trial);
      } else {
        known->set_steps(known->steps() + trial.steps());
      }
    }
  }
  later.mutable_trials()->Swap(&all);
}

void join_measurements(const pb::WorkloadResult& earlier, pb::WorkloadResult& later) {
  using Key = std::pair<SpeedKey, ReplicaIds>;
  std::map<Key, pb::Measurement*> known;
  for (pb::Measurement& measured : *later.mutable_measurements())
    known[{key_of(measured), ids_in(measured.replicas())}] = &measured;
  for (const pb::Measurement& old : earlier.measurements()) {
    const auto found = known.find({key_of(old), ids_in(old.replicas())});
    if (found == known.end()) {
      *later.add_measurements() = old;
    } else if (earlier.verdict() == pb::FAIL && is_below_floor(old) &&
               old.value() < found->second->value()) {
      *found->second = old;
    }
  }
  set_headlines(later);
}

bool is_same_criterion(const pb::Criterion& one, const pb::Criterion& other) {
  if (one.name() != other.name()) return false;
  if (one.name() == "--min") return one.required() == other.required();
  return one.workload() == other.workload() && one.metric() == other.metric();
}

// The lower it is, the more a criterion has to say against the run.
auto standing_of(const pb::Criterion& criterion) {
  return std::tuple{criterion.verdict() != pb::FAIL, !criterion.has_value(),
                    criterion.has_value() ? criterion.value() / criterion.floor() : 0,
                    criterion.verdict() == pb::INCONCLUSIVE};
}

}  // namespace

pb::WorkloadResult blank_result(const pb::WorkloadResult& result) {
  pb::WorkloadResult blank;
  blank.set_name(result.name());
  blank.set_setting(result.setting());
  blank.set_kind(result.kind());
  blank.set_fitted(result.fitted());
  blank.set_fingerprint(result.fingerprint());
  return blank;
}

pb::WorkloadResult join_results(const pb::WorkloadResult& earlier, pb::WorkloadResult later) {
  join_trials(earlier, later);
  join_measurements(earlier, later);
  // The earlier result gives the figures and the lists that the later does not have yet.
  pb::WorkloadResult joined = earlier;
  joined.clear_trials();
  joined.clear_measurements();
  if (!later.bandwidths().empty()) joined.clear_bandwidths();
  if (!later.transports().empty()) joined.clear_transports();
  if (!later.not_reproduced().empty()) joined.clear_not_reproduced();
  joined.MergeFrom(later);
  if (later.seconds() > 0) joined.set_verdict(later.verdict());
  if (earlier.verdict() == pb::FAIL) joined.set_verdict(pb::FAIL);
  joined.set_steps(earlier.steps() + later.steps());
  joined.set_seconds(earlier.seconds() + later.seconds());
  joined.set_checked_bytes(earlier.checked_bytes() + later.checked_bytes());
  joined.set_clamped_gradients(earlier.clamped_gradients() + later.clamped_gradients());
  joined.set_non_finite_gradients(earlier.non_finite_gradients() + later.non_finite_gradients());
  joined.set_reference_elements(earlier.reference_elements() + later.reference_elements());
  if (earlier.reference_error() > later.reference_error())
    joined.set_reference_error(earlier.reference_error());
  if (earlier.has_sms_tested() && earlier.sms_tested() < joined.sms_tested())
    joined.set_sms_tested(earlier.sms_tested());
  if (!earlier.weights_digest().empty()) joined.set_weights_digest(earlier.weights_digest());
  return joined;
}

void join_criteria(const std::vector<pb::Criterion>& earlier, pb::Report& report) {
  std::set<const pb::Criterion*> joined;
  auto& all = *report.mutable_criteria();
  for (const pb::Criterion& old : earlier) {
    const auto later = std::ranges::find_if(all, [&](const pb::Criterion& one) {
      return is_same_criterion(one, old) && !joined.contains(&one);
    });
    pb::Criterion& kept = later == all.end() ? *all.Add() = old : *later;
    joined.insert(&kept);
    const bool passed = old.verdict() == pb::PASS || kept.verdict() == pb::PASS;
    if (standing_of(old) < standing_of(kept)) kept = old;
    if (passed && kept.verdict() != pb::FAIL) kept.set_verdict(pb::PASS);
  }
}

void join_health(const pb::GpuHealth& earlier, pb::GpuHealth& later) {
  later.set_samples(earlier.samples() + later.samples());
  later.set_loaded_samples(earlier.loaded_samples() + later.loaded_samples());
  if (earlier.max_celsius() > later.max_celsius()) later.set_max_celsius(earlier.max_celsius());
  if (earlier.max_memory_celsius() > later.max_memory_celsius())
    later.set_max_memory_celsius(earlier.max_memory_celsius());
  if (earlier.max_watts() > later.max_watts()) later.set_max_watts(earlier.max_watts());
  if (earlier.has_min_sm_mhz() &&
      (!later.has_min_sm_mhz() || earlier.min_sm_mhz() < later.min_sm_mhz()))
    later.set_min_sm_mhz(earlier.min_sm_mhz());
  if (earlier.has_before()) *later.mutable_before() = earlier.before();
  for (const auto& [reason, samples] : earlier.throttled())
    (*later.mutable_throttled())[reason] += samples;
  for (const auto& [reason, samples] : earlier.throttled_under_load())
    (*later.mutable_throttled_under_load())[reason] += samples;
  for (const pb::Xid& xid : earlier.xids()) {
    if (!contains(later.xids(), xid.xid(), &pb::Xid::xid)) *later.add_xids() = xid;
  }
}

bool is_same_fault(const pb::Finding& one, const pb::Finding& other) {
  const bool of_a_workload = one.hosts().empty() || about(one).is(FindingKind::kSpeed);
  return one.kind() == other.kind() && one.severity() == other.severity() &&
         blames_hardware(one) == blames_hardware(other) &&
         std::ranges::equal(one.replicas(), other.replicas()) &&
         std::ranges::equal(one.suspects(), other.suspects()) &&
         std::ranges::equal(one.hosts(), other.hosts()) &&
         std::ranges::equal(one.parts(), other.parts()) &&
         (one.kind() != F::CONFIGURATION || one.summary() == other.summary()) &&
         (!of_a_workload ||
          (one.workload() == other.workload() && one.setting() == other.setting()));
}

}  // namespace shakedown
