#include "worker/replica/drills/drill.h"

#include <cstring>

#include "worker/replica/drills/list.h"

namespace shakedown {

Drill::Drill(const Setting& setting, PlannedWorkload model)
    : Runner(setting.device, std::move(model.graph), model.plan,
             model.plan.stages.size() * sizeof(Record) / 8, setting.attempt),
      role_(setting.role),
      token_(device().allocate(32)) {
  device().clear(token_.get(), 32);
}

void Drill::run(const StepInput& input, const StageHook& after, const StageHook& before) {
  begin_step(input.step);
  attempt(StageMarker{input.step, 0});
  begin(input);
  device().read_clock(time(kStepBegan), {});
  for (std::uint32_t index = 0; const Stage& stage : plan().stages) {
    const auto number = static_cast<int>(index);
    attempt(StageMarker{input.step, index});
    prepare(number, input);
    if (before) before(stage);
    work(number, input);
    if (after) after(stage);
    check(number, input);
    ++index;
    if (is_recorded(number)) device().probe({}, {input.step, index});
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

void Drill::summarise(std::uint32_t /*step*/, std::span<const std::uint64_t> results,
                      pb::StepFacts& facts) const {
  std::vector<Record> records(plan().stages.size());
  std::memcpy(records.data(), &results[plan().probes.size()], records.size() * sizeof(Record));
  for (std::size_t stage = 0; stage < records.size(); ++stage) {
    const Record& own = records[stage];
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
      mismatch.set_in_input(subject == kOther && plan().stages[stage].sent != kNoTensor);
    }
  }
}

std::unique_ptr<Drill> make_drill(const Drill::Setting& setting) {
  return list_drills().at(kind_of(setting.workload))(setting);
}

}  // namespace shakedown
