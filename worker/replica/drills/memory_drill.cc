// Each stage writes one pattern over all of the memory, in the pass that reads the one before back.
#include "base/mix.h"
#include "worker/replica/drills/drill.h"
#include "worker/replica/drills/held_memory.h"

namespace shakedown {
namespace {

constexpr Index kWarmUpBytes = 4096;
constexpr int kNone = -1;  // In the place of a stage.

class MemoryDrill : public Drill {
 public:
  explicit MemoryDrill(const Setting& setting) : Drill(setting) {
    take(kWarmUpBytes);
    // Before any replica that shares the GPU has taken its part.
    const std::optional<MemoryUse> use = device().memory_use();
    if (!use || !device().identity().limits) return;
    if (const std::optional<std::string> held = describe_held_memory(*use)) gaps_ = {*held};
  }

  void connect(const pb::Connect& request, Rendezvous& /*rendezvous*/,
               const Join& /*join*/) override {
    take(std::max(static_cast<Index>(request.memory_bytes()), kWarmUpBytes));
  }

  TensorView view(TensorId /*id*/) const override { return {memory_.get(), DType::word, words_}; }

  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override {
    Drill::summarise(step, results, facts);
    facts.set_checked_bytes(8 * words_ * plan().stages.size());
  }

  std::vector<std::string> gaps() const override { return gaps_; }

 private:
  void take(Index bytes) {
    words_ = bytes / 16 * 2;
    memory_ = device().allocate(8 * words_);
  }

  WordPattern pattern(int stage, const StepInput& input) const {
    using Kind = WordPattern::Kind;
    if (stage == kNone) return {};
    const std::uint64_t inversion = stage % 2 == 0 ? 0 : ~0ULL;
    switch (static_cast<Pattern>(stage - stage % 2)) {
      case Pattern::address:
        return {Kind::address, reinterpret_cast<std::uintptr_t>(memory_.get()), inversion};
      case Pattern::walking_one: return {Kind::walking, input.step, inversion};
      default: return {Kind::random, derive(input.seed, input.step), inversion};
    }
  }

  // The passes of a step go the same way, so that none begins with what the cache still holds.
  void work(int stage, const StepInput& input) override {
    pass(stage == input.first() ? kNone : stage - 1, stage, input);
  }

  void check(int stage, const StepInput& input) override {
    if (stage + 1 == input.end(plan())) pass(stage, kNone, input);
  }

  void pass(int read, int written, const StepInput& input) {
    engine().pass({view(0), pattern(read, input), pattern(written, input), input.step % 2 == 1,
                   read == kNone ? nullptr : verdict(read)});
  }

  Memory memory_;
  Index words_ = 0;
  std::vector<std::string> gaps_;
};

}  // namespace

std::unique_ptr<Drill> memory_drill(const Drill::Setting& setting) {
  return std::make_unique<MemoryDrill>(setting);
}

}  // namespace shakedown
