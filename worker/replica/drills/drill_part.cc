#include "worker/replica/drills/drill.h"

namespace shakedown {
namespace {

class DrillPart : public TrialPart {
 public:
  DrillPart(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt)
      : TrialPart(device, request),
        drill_(make_drill({device, request.drill(), role(), attempt})) {}

  void connect(const pb::Connect& request, Rendezvous& rendezvous) override {
    drill_->connect(request, rendezvous, [&]() -> Collective& { return join(rendezvous); });
  }

 private:
  const Runner& runner() const override { return *drill_; }

  pb::Prepared run_alone(const pb::Prepare& request) override {
    run_step({seed(), 0, role().rank}, request.faults(), {});
    Device& device = drill_->device();
    std::vector<std::uint64_t> results(drill_->result_words());
    device.copy(results.data(), drill_->results(), 8 * std::ssize(results));
    pb::StepFacts facts;
    drill_->summarise(0, results, facts);

    pb::Prepared prepared;
    *prepared.mutable_mismatches() = facts.mismatches();
    prepared.set_signature(drill_->algorithm());
    prepared.set_free_bytes(device.memory_use().value_or(MemoryUse{}).free);
    return prepared;
  }

  void run(const StepInput& input, const Runner::StageHook& after,
           const Runner::StageHook& before) override {
    drill_->run(input, after, before);
  }

  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override {
    drill_->summarise(step, results, facts);
  }

  std::vector<std::string> gaps() const override { return drill_->gaps(); }
  void leave() override { drill_->leave(); }

  std::unique_ptr<Drill> drill_;
};

}  // namespace

std::unique_ptr<TrialPart> make_drill_part(Device& device, const pb::Prepare& request,
                                           std::optional<StageMarker>& attempt) {
  return std::make_unique<DrillPart>(device, request, attempt);
}

}  // namespace shakedown
