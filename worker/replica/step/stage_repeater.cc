#include "worker/replica/step/stage_repeater.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "workloads/kinds/units.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostDigests = 8;

// A matrix product that takes this long heats the GPU by itself.
constexpr auto kHotProduct = 200us;

void add_most_frequent(const std::map<std::uint64_t, std::uint64_t>& counts,
                       pb::Repeated& outcome) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> sorted(counts.begin(), counts.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  sorted.resize(std::min(sorted.size(), kMostDigests));
  for (const auto& [digest, count] : sorted) (*outcome.mutable_digests())[digest] = count;
}

void add_splits(const std::vector<SmGroups>& splits, pb::Repeated& outcome) {
  for (const SmGroups& groups : splits) {
    pb::SmSplit& split = *outcome.add_splits();
    for (const SmIds& group : groups)
      split.add_groups()->mutable_sms()->Add(group.begin(), group.end());
  }
}

}  // namespace

StageRepeater::StageRepeater(const Runner& runner, int stage)
    : device_(runner.device()),
      stage_(runner.plan().stages[stage]),
      wrong_probe_(stage_.first_probe),
      uses_tensor_cores_(unit_used_by(runner.graph(), stage_, false).starts_with("tensor")) {
  device_.await_beside();
  if (device_.identity().limits) heater_.emplace(device_);
  if (runner.checks_a_lone_stage()) return;
  for (int probe = stage_.first_probe; probe < stage_.end_probe; ++probe) {
    Written& one = written_.emplace_back(
        Written{probe, runner.view(runner.plan().probes[probe].tensor), nullptr});
    one.before = device_.allocate(one.bytes());
    device_.enqueue_copy(one.before.get(), one.tensor.data, one.bytes());
  }
}

pb::Repeated StageRepeater::repeat(const pb::Repeat& request,
                                   const std::function<Call()>& run_once) {
  Multiprocessors& sms = device_.multiprocessors();
  pb::Repeated outcome;
  if (request.list_splits()) add_splits(sms.splits(), outcome);
  if (!request.has_subset()) {
    run_calls(request, run_once, outcome);
  } else {
    try {
      const auto& without = request.subset().without();
      sms.confine(static_cast<int>(request.subset().split()), {without.begin(), without.end()});
      run_calls(request, run_once, outcome);
    } catch (const DeviceError& error) {
      if (device_.fault()) throw;
      outcome.Clear();
      outcome.set_refusal(to_utf8(error.status));
    }
    sms.release();
  }
  if (mismatch_) *outcome.mutable_mismatch() = *mismatch_;
  outcome.set_probe(wrong_probe_);
  return outcome;
}

// Each call starts from the old contents of its results. A stage may update them in place, and a
// kernel that fails to write must not pass on those of the call before.
void StageRepeater::run_calls(const pb::Repeat& request, const std::function<Call()>& run_once,
                              pb::Repeated& outcome) {
  const auto began = Clock::now();
  std::map<std::uint64_t, std::uint64_t> digests;
  for (std::uint64_t done = 0; done < request.calls(); ++done) {
    const auto call_began = Clock::now();
    for (const Written& one : written_)
      device_.enqueue_copy(one.tensor.data, one.before.get(), one.bytes());
    const Call call = run_once();
    const Clock::duration time = Clock::now() - call_began;
    if (call.mismatches.empty()) {
      std::uint64_t digest = 0;
      for (int probe = stage_.first_probe; probe < stage_.end_probe; ++probe)
        digest = mix(digest) + call.results[probe];
      ++digests[digest];
      if (request.has_right_digest()) keep_result(digest == request.right_digest());
    } else {
      const pb::Mismatch& mismatch = call.mismatches[0];
      outcome.set_wrong_calls(outcome.wrong_calls() + 1);
      if (mismatch.has_sm()) ++(*outcome.mutable_outvoted())[mismatch.sm()];
      mismatch_ = mismatch_.value_or(mismatch);
    }
    keep_hot(time);
  }
  outcome.set_calls(request.calls());
  outcome.set_seconds(std::chrono::duration<double>(Clock::now() - began).count());
  add_most_frequent(digests, outcome);
}

void StageRepeater::keep_result(bool is_right) {
  HostCopies& copies = is_right ? right_ : wrong_;
  if (mismatch_ || !copies.empty()) return;
  for (const Written& one : written_)
    device_.copy(copies.emplace_back(one.bytes()).data(), one.tensor.data, one.bytes());
  if (!right_.empty() && !wrong_.empty()) compare_results();
}

void StageRepeater::compare_results() {
  for (std::size_t index = 0; index < written_.size() && !mismatch_; ++index) {
    const TensorView& tensor = written_[index].tensor;
    for (Index element = 0; element < tensor.elements; ++element) {
      const std::uint64_t right = element_bits(right_[index].data(), tensor.type, element);
      const std::uint64_t wrong = element_bits(wrong_[index].data(), tensor.type, element);
      if (right == wrong) continue;
      if (!mismatch_) {
        wrong_probe_ = written_[index].probe;
        mismatch_.emplace().set_element(element);
        mismatch_->set_expected_bits(right);
        mismatch_->set_actual_bits(wrong);
      }
      mismatch_->set_count(mismatch_->count() + 1);
    }
  }
  right_.clear();
  wrong_.clear();
}

// The tensor cores get as much time as the calls.
void StageRepeater::keep_hot(Clock::duration call) {
  if (!heater_ || (uses_tensor_cores_ && call >= kHotProduct)) return;
  Multiprocessors& sms = device_.multiprocessors();
  const std::string_view unit = sms.has("tensor-fp16") ? "tensor-fp16" : "fp32";
  for (heat_owed_ += call; heat_owed_ > 0ns;) {
    const auto began = Clock::now();
    sms.run(heater_->call(unit, 0, {.spread = 2, .first = 0.5, .product = 0.6F}));
    std::uint32_t sm = 0;
    device_.copy(&sm, heater_->sms(), sizeof sm);
    heat_owed_ -= Clock::now() - began;
  }
}

}  // namespace shakedown
