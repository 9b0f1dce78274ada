// In each stage every SM computes the same with one unit, and then their results are put to a vote.
#include <fmt/format.h>

#include "base/mix.h"
#include "proto/protocol.h"
#include "worker/replica/drills/drill.h"
#include "worker/replica/units/unit_memory.h"

namespace shakedown {
namespace {

// Before each unit all SMs idle for up to this long, and then start together.
constexpr std::uint64_t kLongestIdleNs = 100'000;

// Twelve calls in a row have every density with every spread. The exponents are drawn for each.
OperandValues sweep_values(std::uint64_t call, std::uint64_t key) {
  constexpr std::array kSpreads = {2, 5, 0, 1};
  const auto share = [&](int which) {
    return static_cast<float>(derive(key, which) >> 44) / 0x1p20F;
  };
  return {static_cast<OperandValues::Density>(call % 3), kSpreads.at(call % kSpreads.size()),
          share(0), share(1)};
}

class UnitsDrill : public Drill {
 public:
  explicit UnitsDrill(const Setting& setting)
      : Drill(setting), spec_(setting.workload.units()), memory_(device()) {}

  void connect(const pb::Connect& /*request*/, Rendezvous& /*rendezvous*/,
               const Join& peers) override {
    if (spec_.has_pulse()) join(peers);
  }

  TensorView view(TensorId /*id*/) const override {
    return {memory_.results(), DType::word, memory_.result_words()};
  }

  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override {
    Drill::summarise(step, results, facts);
    facts.set_checked_bytes(8 * memory_.result_words() * plan().stages.size());
    facts.set_sms(memory_.shape().sms);
    std::optional<std::uint64_t> fewest;
    for (std::size_t unit = 0; unit < graph().nodes.size(); ++unit) {
      if (!device().multiprocessors().has(graph().nodes[unit].name)) continue;
      std::uint64_t most = 0;
      for (std::size_t call = 0; call < spec_.calls(); ++call)
        most = std::max(most, record_in(results, unit * spec_.calls() + call).sms_tested);
      fewest = std::min(fewest.value_or(most), most);
    }
    facts.set_sms_tested(fewest.value_or(0));
  }

  std::vector<std::string> gaps() const override {
    std::vector<std::string> lacking;
    for (const Node& unit : graph().nodes) {
      if (!device().multiprocessors().has(unit.name)) lacking.push_back(unit.name);
    }
    if (lacking.empty()) return {};
    return {
        fmt::format("there is no test of {} for this model of device", fmt::join(lacking, ", "))};
  }

 private:
  void begin(const StepInput& /*input*/) override { pulse(spec_.pulse()); }

  void prepare(int stage, const StepInput& input) override {
    if (plan().stages[stage].call > 0 || input.only_stage) return;
    device().read_clock(time(kForwardEnded), {derive(input.step, stage) % kLongestIdleNs});
  }

  void work(int stage, const StepInput& input) override {
    const std::string& unit = graph().nodes[plan().stages[stage].node].name;
    const std::uint64_t call =
        std::uint64_t{input.step / kStepsPerRound} * spec_.calls() + plan().stages[stage].call;
    const std::uint64_t key = derive(input.seed, hash_text(unit), call, input.shard);
    device().multiprocessors().run(memory_.call(unit, key, sweep_values(call, key)));
  }

  void check(int stage, const StepInput& /*input*/) override {
    engine().vote(UnitVote{memory_.shape(), memory_.results(), memory_.sms(), result(stage),
                           &record(stage)->sms_tested, verdict(stage)});
  }

  bool is_recorded(int stage) const override {
    return plan().stages[stage].call + 1U == spec_.calls();
  }

  pb::Units spec_;
  UnitMemory memory_;
};

}  // namespace

std::unique_ptr<Drill> units_drill(const Drill::Setting& setting) {
  return std::make_unique<UnitsDrill>(setting);
}

}  // namespace shakedown
