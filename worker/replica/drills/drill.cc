#include "worker/replica/drills/drill.h"

#include <google/protobuf/util/time_util.h>

#include <cstring>

#include "worker/replica/drills/list.h"

namespace shakedown {

Drill::Drill(const Setting& setting, PlannedWorkload model)
    : Runner(setting.device, std::move(model.graph), model.plan,
             model.plan.stages.size() * sizeof(Record) / 8, setting.attempt),
      role_(setting.role),
      token_(device().allocate(32)),
      woke_(device().allocate(8)) {
  device().clear(token_.get(), 32);
  device().clear(woke_.get(), 8);
  device().rest(woke(), 0);
}

void Drill::run(const StepInput& input, const StageHook& after, const StageHook& before) {
  begin_step(input.step);
  attempt(StageMarker{input.step, 0});
  if (!input.only_stage) begin(input);
  device().read_clock(time(kStepBegan), {});
  for (int number = input.first(); number < input.end(plan()); ++number) {
    const Stage& stage = plan().stages[number];
    const auto index = static_cast<std::uint32_t>(number);
    attempt(StageMarker{input.step, index});
    prepare(number, input);
    if (before) before(stage);
    work(number, input);
    if (after) after(stage);
    check(number, input);
    if (is_recorded(number)) device().probe({}, {input.step, index + 1});
  }
  device().read_clock(time(kForwardEnded), {});
  attempt(std::nullopt);
}

void Drill::meet() {
  if (collective_ == nullptr) return;
  collective_->exchange({Exchange::Kind::all_reduce,
                         {token_.get(), DType::f32, 4},
                         {token_.get() + 16, DType::f32, 4}});
}

void Drill::pulse(const google::protobuf::Duration& length) {
  if (collective_ != nullptr && role_.rank == 0)
    device().rest(woke(), google::protobuf::util::TimeUtil::DurationToNanoseconds(length));
  meet();
}

Drill::Record Drill::record_in(std::span<const std::uint64_t> results, std::size_t stage) const {
  Record copy{};
  std::memcpy(&copy, &results[plan().probes.size() + stage * sizeof copy / 8], sizeof copy);
  return copy;
}

void Drill::summarise(std::uint32_t /*step*/, std::span<const std::uint64_t> results,
                      pb::StepFacts& facts) const {
  for (std::size_t stage = 0; stage < plan().stages.size(); ++stage) {
    const Record own = record_in(results, stage);
    facts.add_transfer_ns(own.ended - own.began);
    for (const Subject subject : {kOther, kResult}) {
      const Verdict& found = own.verdicts.at(subject);
      if (found.claimed == 0 && found.count == 0) continue;
      pb::Mismatch& mismatch = *facts.add_mismatches();
      mismatch.set_stage(stage);
      mismatch.set_count(std::max<std::uint64_t>(found.count, 1));
      mismatch.set_element(found.element);
      mismatch.set_expected_bits(found.expected);
      mismatch.set_actual_bits(found.actual);
      mismatch.set_address(found.address);
      mismatch.set_estimated(found.estimated != 0);
      if (found.sm != 0) mismatch.set_sm(found.sm - 1);
      mismatch.set_in_input(subject == kOther && plan().stages[stage].sent != kNoTensor);
    }
  }
}

std::unique_ptr<Drill> make_drill(const Drill::Setting& setting) {
  return list_drills().at(kind_of(setting.workload))(setting);
}

}  // namespace shakedown
