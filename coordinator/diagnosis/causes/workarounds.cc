// Which remedies to try for a cause, and what to recommend.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "coordinator/diagnosis/causes/batch_search.h"
#include "coordinator/diagnosis/causes/cause_search.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using Kind = Remedy::Kind;

// Seldom exceeded by a replica's context, kernels and workspaces together.
constexpr std::int64_t kLibrariesBytes = std::int64_t{3} << 30;

class WorkaroundSearch {
 public:
  explicit WorkaroundSearch(CauseSearch& search)
      : search_(search),
        finding_(search.result.finding),
        memory_(finding_.kind() == F::OUT_OF_MEMORY),
        size_(finding_.kind() == F::UNSUPPORTED_SHAPE) {}

  void run() {
    const F::Cause cause = finding_.cause();
    if (memory_ && cause != F::TRANSIENT && cause != F::DEVICE) return find_largest_batch();
    if (cause != F::DATA_PARALLEL && cause != F::LIBRARY && cause != F::WORKLOAD) return;
    search_.result.reproduction = search_.base;

    if (size_ && cause != F::DATA_PARALLEL) find_largest_batch();
    try_out(Kind::native);
    if (!size_) try_out(Kind::nchw);
    if (!size_ && cause != F::DATA_PARALLEL) try_out(Kind::fp32);
    if (cause == F::DATA_PARALLEL) {
      try_out(Kind::even_batch);
      try_out(Kind::order);
    }
    if (!size_ && cause == F::WORKLOAD && search_.result.wanted.empty()) find_largest_batch();
  }

 private:
  // One that aims at the cause goes first, in case time runs out.
  void try_out(Kind kind) {
    const std::optional<Remedy> change = search_.remedy(kind);
    if (!change) return;
    Diagnosis& result = search_.result;
    const Outcome* outcome = search_.look_up(search_.apply(*change));
    if (outcome != nullptr && outcome->passed()) recommend(*change);
    if (kind > Kind::even_batch ||
        (outcome != nullptr && outcome->kind != Outcome::Kind::undecided))
      return;
    if (passed_.empty()) result.remedy = kind;
    if (outcome == nullptr) std::ranges::rotate(result.wanted, result.wanted.end() - 1);
  }

  void find_largest_batch() {
    const std::int64_t batch = search_.graph.batch;
    const std::int64_t least = search_.remedy(Kind::batch, 1) ? 1 : 2;
    const bool gpu = is_gpu(search_.trial.members[0].device);
    const auto estimate = [&](std::int64_t spare) {
      return estimate_batch(search_.base.train, search_.replicas(), batch,
                            memory_ ? room() - spare : INT64_MAX, gpu && search_.graph.use_cudnn);
    };
    const std::int64_t most = memory_ || size_ ? estimate(0) : batch;
    if (memory_ && !gpu && is_too_slow(most)) {
      finding_.set_action(
          fmt::format("Lower the batch. The tensors of {} for each replica would fit, but the CPU "
                      "would take too long to try it.",
                      most));
      return;
    }

    const auto passes = [&](std::int64_t size) -> std::optional<bool> {
      const std::optional<Remedy> smaller = search_.remedy(Kind::batch, size);
      const Outcome* outcome = smaller ? search_.look_up(search_.apply(*smaller)) : nullptr;
      if (outcome == nullptr || outcome->kind == Outcome::Kind::undecided) return std::nullopt;
      return outcome->passed();
    };
    // A failure is quick, and one just past the estimate brings the bounds close.
    const std::int64_t past = std::max(most + 1, least);
    const std::optional<bool> past_passes = past < batch ? passes(past) : false;
    if (!past_passes) return;
    const std::int64_t guess = *past_passes              ? past
                               : memory_ || most < batch ? estimate(gpu ? kLibrariesBytes : 0)
                                                         : least;
    const BatchBounds bounds =
        search_batch(least, *past_passes ? batch : std::min(past, batch), guess, passes);
    // Later workloads would only say the same again.
    if (finding_.cause() == F::ENVIRONMENT && bounds.fails <= least && batch > least)
      search_.accuse_hosts();
    std::optional<Remedy> best =
        bounds.passes > 0 ? search_.remedy(Kind::batch, bounds.passes) : std::nullopt;
    if (!best) return;
    finding_.set_largest_batch(best->train.has_batch() ? best->train.batch()
                                                       : best->train.global_batch());
    best->advice += !bounds.have_met() ? ", the largest that was found in the time given"
                    : memory_          ? ", the largest that fits"
                                       : ", the largest that works";
    recommend(*best);
  }

  // A CPU replica has one core, and a search takes several trials.
  bool is_too_slow(std::int64_t batch) const {
    constexpr double kFlopsASecond = 1e10;
    const double share = static_cast<double>(batch) / static_cast<double>(search_.graph.batch);
    const double operations = search_.graph.step_flops() +
                              4 * static_cast<double>(plan_step(search_.graph, 0).probed_bytes);
    return share * operations * search_.base.rounds * kStepsPerRound / kFlopsASecond >
           search_.trial.budget.count() / 20;
  }

  // For one replica's tensors. Those that share its GPU may hold theirs.
  std::int64_t room() const {
    if (!search_.trial.memory) return plan_step(search_.graph, 0).arena_bytes;
    const Members& members = search_.trial.members;
    const std::string& device = members[search_.first_failing()].device;
    const std::uint64_t sharers =
        is_gpu(device) ? std::ranges::count(members, device, &Member::device) : 1;
    const pb::MemoryUse& memory = *search_.trial.memory;
    const std::uint64_t theirs = (sharers - 1) * plan_step(search_.graph, 0).arena_bytes;
    return static_cast<std::int64_t>(
        std::min(memory.total(), memory.free() + memory.own() + theirs) / sharers);
  }

  void recommend(const Remedy& change) {
    passed_[change.kind] = change.advice;
    finding_.clear_workarounds();
    for (const auto& [kind, advice] : passed_) finding_.add_workarounds(advice);
    search_.result.remedy = passed_.begin()->first;
    const char* first = finding_.cause() == F::ENVIRONMENT ? "make room on the device, or " : "";
    finding_.set_action(fmt::format("{}{} (tried: passes).", first, finding_.workarounds(0)));
  }

  CauseSearch& search_;
  F& finding_;
  bool memory_;
  bool size_;
  std::map<Kind, std::string> passed_;
};

}  // namespace

void find_workarounds(CauseSearch& search) { WorkaroundSearch(search).run(); }

}  // namespace shakedown
