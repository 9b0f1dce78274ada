#include "coordinator/diagnosis/causes/causes.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/causes/batch_search.h"
#include "coordinator/diagnosis/causes/cause_search.h"
#include "proto/protocol.h"
#include "workloads/graph/packing.h"

namespace shakedown {
namespace {

using Try = ExperimentId::Kind;
using Ids = std::set<std::uint32_t>;

// Thrown where a rule needs an experiment that has not been run.
struct ExperimentNotRun : std::exception {};

Ids culprits_of(const F& finding) { return {finding.replicas().begin(), finding.replicas().end()}; }

// Any healthy device can do this, with none of cuDNN.
pb::Train trivial_workload() {
  pb::Train train;
  train.add_input(64);
  train.set_engine(pb::Train::NATIVE);
  train.add_layers()->mutable_linear()->set_out(64);
  return train;
}

// Goes through the table of docs/diagnosis.md from the top each time. The methods that return a
// bool return whether their row holds.
class CauseRules {
 public:
  explicit CauseRules(CauseSearch& search)
      : search_(search),
        graph_(search.graph),
        finding_(search.result.finding),
        base_(search.base),
        failing_(search.failing) {}

  void find_cause() {
    if (!search_.shares_a_gpu() && others_have_the_memory(search_.trial.memory)) return;
    if (!recurs()) return;
    // The cheapest comes first, unless a device is under suspicion, which the swap will settle.
    if (finding_.hosts().empty() && replicas() > 1 && !failing_.empty()) ask(alone());
    if (follows_a_device()) return;
    // A device that is under suspicion is cleared only by the same failure on another.
    if (!finding_.hosts().empty() && !seen_elsewhere_ && like_a_passing_one_) return;
    if (!needs_several_replicas() && !passes_without_cudnn() && !fails_everything())
      blame_the_workload();
  }

 private:
  bool others_have_the_memory(const std::optional<pb::MemoryUse>& memory) {
    if (finding_.kind() != F::OUT_OF_MEMORY || !memory) return false;
    const std::optional<std::int64_t> others = memory_of_others(*memory);
    if (!others || plan_step(graph_, 0).arena_bytes > static_cast<std::int64_t>(memory->total()))
      return false;
    conclude(F::ENVIRONMENT, F::FIX_CONFIG,
             fmt::format("{} of the device's {} were taken by something else.",
                         format_bytes(*others), format_bytes(memory->total())));
    finding_.set_action("Free the device: nvidia-smi lists what holds its memory.");
    return true;
  }

  // A sticky error surfaces at some later call, so the first replay waits after each layer. That
  // can hide a race, and a stray access faults only by luck without guard pages.
  bool recurs() {
    Experiment replay = search_.vary(Try::replay, "replay, waiting after each layer");
    replay.rounds = 1;
    replay.synchronise = true;
    const Outcome* again = &ask(replay);
    if (again->same()) {
      base_.synchronise = true;
      adopt_place(again->finding);
      base_.rounds = rounds_for(kTimesToPass * again->steps);
    }
    if (finding_.kind() == F::ILLEGAL_ACCESS && !base_.train.guard_pages()) {
      Experiment guarded = search_.vary(Try::guard_pages, "guard pages");
      guarded.train.set_guard_pages(true);
      guarded.rounds = 1;
      if (const Outcome& outcome = ask(guarded);
          outcome.same() && outcome.finding.layer() == finding_.layer()) {
        base_.train = guarded.train;
        if (!again->same()) again = &outcome;
      }
    }
    if (!again->same()) {
      again = &ask(search_.vary(Try::rerun, "run again"));
      base_.rounds = std::max(base_.rounds, rounds_for(kTimesToPass * again->steps));
    }
    if (again->passed()) {
      conclude(F::TRANSIENT, F::RETEST,
               fmt::format("It did not come back in {}, in fresh processes.",
                           counted(again->steps, "step")));
      finding_.set_action(
          "Read the host's kernel log (dmesg). Keep the device out of service until it passes "
          "`shakedown run burn-in`.");
    }
    if (!again->same()) return false;
    seen_elsewhere_ = !std::ranges::includes(failing_, culprits_of(again->finding));
    failing_ = culprits_of(again->finding);
    return true;
  }

  void adopt_place(const F& exact) {
    if (exact.layer().empty() ||
        (exact.layer() == finding_.layer() && exact.pass() == finding_.pass()))
      return;
    finding_.set_layer(exact.layer());
    finding_.set_pass(exact.pass());
    finding_.set_step(exact.step());
    finding_.set_summary(exact.summary());
  }

  bool follows_a_device() {
    // Those that share a GPU's memory race for it.
    if (failing_.empty() || (finding_.kind() == F::OUT_OF_MEMORY && search_.shares_a_gpu()))
      return false;
    const std::size_t bad = search_.first_failing();
    const std::optional<std::size_t> good = first_passing(bad);
    if (!good) return passes_elsewhere(base_.members[bad]);

    Experiment swapped = search_.vary(Try::swap, "devices swapped");
    std::swap(swapped.members[bad], swapped.members[*good]);
    Ids by_role = failing_;
    by_role.erase(base_.members[bad].id);
    by_role.insert(base_.members[*good].id);
    const Outcome& outcome = ask(swapped);
    const Ids failed = outcome.same() ? culprits_of(outcome.finding) : Ids();
    like_a_passing_one_ = alike(base_.members[bad], base_.members[*good]);
    follows_role_ = failed == by_role;
    follows_device_ = failed == failing_ && !seen_elsewhere_;
    seen_elsewhere_ = seen_elsewhere_ || failed.contains(base_.members[*good].id);
    if (outcome.same()) {
      finding_.mutable_experiments()->rbegin()->set_outcome(
          follows_role_     ? "fails on the same replicas"
          : follows_device_ ? "fails on the same device"
                            : "fails on other replicas");
    }
    // A library can have a bug on one model of GPU only.
    if (follows_device_ && like_a_passing_one_)
      blame_devices(
          "The same device failed again after it swapped roles with a device that passed.");
    return finding_.cause() == F::DEVICE;
  }

  bool passes_elsewhere(const Member& bad) {
    follows_role_ = true;
    Experiment moved = search_.vary(Try::other_devices, "other devices");
    moved.members =
        filtered(search_.trial.spare, [&](const Member& other) { return alike(bad, other); });
    if (moved.members.size() < replicas()) return false;
    moved.members.resize(replicas());
    const Outcome& outcome = ask(moved);
    seen_elsewhere_ = outcome.same();
    if (outcome.passed())
      blame_devices("Other devices of the same model passed in the same roles.");
    return outcome.passed();
  }

  bool needs_several_replicas() {
    if (replicas() == 1 || failing_.empty()) return false;
    const Outcome& outcome = ask(alone());
    if (outcome.same() && others_have_the_memory(outcome.memory)) return true;
    if (!outcome.passed()) return false;
    if (finding_.kind() == F::OUT_OF_MEMORY && search_.shares_a_gpu()) {
      conclude(F::ENVIRONMENT, F::FIX_CONFIG, "One replica fits, but several share the GPU.");
      finding_.set_action("Give each replica a GPU of its own.");
      return true;
    }
    if (follows_role_) blame_software(F::DATA_PARALLEL, F::FIX_MODEL, explain_roles());
    return follows_role_;
  }

  std::string explain_roles() const {
    const std::optional<Misalignment> hazard = find_misalignment(graph_, finding_.layer());
    if (hazard && finding_.kind() == F::MISALIGNED_ACCESS) return describe(*hazard);
    const std::int64_t last = graph_.batch_of({replicas() - 1, replicas()});
    if (graph_.global_batch == 0)
      return "The failure depends on the replica's role, and one replica alone passes.";
    return fmt::format(
        "DataParallel splits a batch of {} into shares of {}, and leaves the last of {} with {}.",
        graph_.global_batch, graph_.batch, counted(replicas(), "replica"), counted(last, "sample"));
  }

  bool passes_without_cudnn() {
    const std::optional<Remedy> native = search_.remedy(Remedy::Kind::native);
    if (!native) return false;
    const Outcome& outcome = ask(search_.apply(*native));
    undecided_ = outcome.kind == Outcome::Kind::undecided;
    if (!outcome.passed()) return false;
    const bool size = finding_.kind() == F::UNSUPPORTED_SHAPE;
    blame_software(F::LIBRARY, size ? F::FIX_MODEL : F::FIX_CONFIG,
                   "The same work passes on the same devices without cuDNN.");
    return true;
  }

  // Where no like device has passed, a trivial workload tells a sick device from a hard workload.
  bool fails_everything() {
    if (failing_.empty()) return false;
    Experiment trivial = alone(Try::trivial, "trivial workload");
    trivial.train = trivial_workload();
    const Outcome& outcome = ask(trivial);
    if (outcome.passed()) return false;
    if (!outcome.failed()) return true;
    search_.accuse_hosts();
    if (outcome.finding.cause() == F::ENVIRONMENT || outcome.finding.kind() == F::OUT_OF_MEMORY) {
      conclude(F::ENVIRONMENT, F::FIX_CONFIG,
               "Not even a trivial workload runs: " + outcome.finding.error() + ".");
    } else if (follows_device_ || search_.devices_of(failing_) == 1) {
      blame_devices("The device fails everything, even one small linear layer without cuDNN.");
    } else {
      conclude(F::ENVIRONMENT, F::FIX_CONFIG,
               "Several devices fail everything, even one small linear layer without cuDNN.");
      finding_.set_action(
          "Check what they share: the driver, the libraries, the host's power and cooling.");
    }
    return true;
  }

  void blame_the_workload() {
    // A wrong number is never the model's fault.
    if (undecided_ || follows_device_ || finding_.kind() == F::WRONG_RESULT) return;
    const bool memory = finding_.kind() == F::OUT_OF_MEMORY;
    if (!memory && failing_.size() < replicas() && !seen_elsewhere_) return;
    const bool lone = !memory && search_.devices_of(failing_) == 1 && !seen_elsewhere_;
    blame_software(F::WORKLOAD, memory ? F::FIX_CONFIG : F::FIX_MODEL,
                   memory ? "The workload needs more memory than the device has."
                          : fmt::format("It fails {}on {}, but a trivial workload passes.",
                                        graph_.use_cudnn ? "with and without cuDNN " : "",
                                        lone ? "the only device available" : "every device tried"));
  }

  void conclude(F::Cause cause, F::Disposition disposition, const std::string& why) {
    finding_.set_cause(cause);
    finding_.set_disposition(disposition);
    finding_.set_explanation(why);
  }

  void blame_software(F::Cause cause, F::Disposition disposition, const std::string& why) {
    conclude(cause, disposition, why);
    finding_.clear_hosts();
    if (finding_.kind() != F::OUT_OF_MEMORY)
      finding_.set_action("Start from the smallest case: no change that was tried made it pass.");
  }

  void blame_devices(const std::string& why) {
    conclude(F::DEVICE, F::REPLACE, why);
    search_.accuse_hosts();
    finding_.set_action(
        "Take the device out of service; check its cooling and its power before you replace it.");
  }

  Experiment alone(Try kind = Try::one_replica, const char* change = "one replica") const {
    Experiment experiment = search_.vary(kind, change);
    experiment.members = {base_.members[search_.first_failing()]};
    return experiment;
  }

  const Outcome& ask(const Experiment& experiment) {
    const Outcome* outcome = search_.look_up(experiment);
    if (outcome == nullptr) throw ExperimentNotRun();
    return *outcome;
  }

  std::uint32_t replicas() const { return search_.replicas(); }

  // Best is one of the same model on another device.
  std::optional<std::size_t> first_passing(std::size_t bad) const {
    std::optional<std::size_t> best;
    const auto merit = [&](std::size_t rank) {
      return std::pair(alike(base_.members[bad], base_.members[rank]),
                       base_.members[bad].device != base_.members[rank].device);
    };
    for (std::size_t rank = 0; rank < replicas(); ++rank) {
      if (!failing_.contains(base_.members[rank].id) && (!best || merit(rank) > merit(*best)))
        best = rank;
    }
    return best;
  }

  bool alike(const Member& a, const Member& b) const {
    return search_.trial.models.at(a.device) == search_.trial.models.at(b.device);
  }

  CauseSearch& search_;
  const Graph& graph_;
  F& finding_;
  Experiment& base_;
  Ids& failing_;
  bool seen_elsewhere_ = false;  // On a replica that the finding does not name.
  bool like_a_passing_one_ = false;
  bool follows_role_ = false;
  bool follows_device_ = false;
  bool undecided_ = false;
};

}  // namespace

bool wants_diagnosis(const pb::Finding& finding) {
  if (finding.severity() != F::ERROR || finding.replicas().empty() ||
      !finding.explanation().empty())
    return false;
  // Whatever its cause, the largest batch that fits is worth finding.
  if (finding.kind() == F::OUT_OF_MEMORY) return true;
  return (finding.cause() == F::UNKNOWN && about(finding).is(FindingKind::kFindCause)) ||
         (finding.cause() == F::LIBRARY && about(finding).is(FindingKind::kFindWorkaround));
}

Diagnosis diagnose(const FailedTrial& trial, const Outcomes& outcomes) {
  CauseSearch search(trial, outcomes);
  F& finding = search.result.finding;
  try {
    if (finding.cause() == F::UNKNOWN) {
      CauseRules(search).find_cause();
    } else if (finding.kind() == F::OUT_OF_MEMORY) {
      finding.set_explanation(search.shares_a_gpu()
                                  ? "Replicas share the GPU, and its memory was taken."
                                  : "Similar replicas had enough memory.");
    }
    if (finding.cause() == F::UNKNOWN)
      finding.set_explanation("The experiments do not point to a single cause.");
    find_workarounds(search);
  } catch (const ExperimentNotRun&) {
    return std::move(search.result);
  }
  return std::move(search.result);
}

std::string describe(const Outcome& outcome) {
  switch (outcome.kind) {
    case Outcome::Kind::passed: return "passes";
    case Outcome::Kind::same: return "fails";
    case Outcome::Kind::other: return "fails with " + F::Kind_Name(outcome.finding.kind());
    case Outcome::Kind::undecided: break;
  }
  return "undecided after " + counted(outcome.steps, "step");
}

}  // namespace shakedown
