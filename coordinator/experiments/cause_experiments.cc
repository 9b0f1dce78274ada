#include "coordinator/experiments/cause_experiments.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/causes/causes.h"
#include "coordinator/repro/reproducer.h"
#include "coordinator/repro/shrinker.h"
#include "proto/protocol.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

constexpr int kMostReductions = 40;
constexpr Milliseconds kCpuExitTimeout{3000};

// Of the first of those replicas that has said.
std::optional<pb::MemoryUse> memory_of(const Members& members, const TrialResult& result,
                                       const F& finding) {
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    for (const pb::ReplicaError& error : result.replicas[rank].errors()) {
      if (error.has_memory() && contains(finding.replicas(), members[rank].id))
        return error.memory();
    }
  }
  return std::nullopt;
}

// A fault in the warm-up is in step 0, wherever the trial starts.
std::uint32_t steps_until(const F& finding, const TrialSpec& spec, const TrialResult& result) {
  const std::uint32_t first = spec.first_round * kStepsPerRound;
  return finding.has_step() ? std::max(finding.step(), first) - first + 1
                            : result.good_rounds * kStepsPerRound + 1;
}

// A replica with a fault of its own would spoil every experiment. But without it a global batch
// would fall into other shares.
Members without_other_faults(const TrialRunner::Ended& failed, const F& finding) {
  Members members = failed.spec.members;
  if (failed.spec.model->graph.global_batch > 0) return members;
  std::set<std::uint32_t> others;
  for (const F& other : failed.result.findings)
    others.insert(other.replicas().begin(), other.replicas().end());
  for (const std::uint32_t own : finding.replicas()) others.erase(own);
  std::erase_if(members, [&](const Member& member) { return others.contains(member.id); });
  return members;
}

Outcome judge(F::Kind kind, const TrialSpec& spec, const TrialResult& result) {
  Outcome outcome{.steps = result.judged_rounds * kStepsPerRound};
  if (result.findings.empty()) {
    if (result.completed && spec.first_round + result.judged_rounds >= spec.end_round)
      outcome.kind = Outcome::Kind::passed;
    return outcome;
  }
  const auto same = std::ranges::find(result.findings, kind, &F::kind);
  outcome.kind = same == result.findings.end() ? Outcome::Kind::other : Outcome::Kind::same;
  outcome.finding = outcome.same() ? *same : result.findings[0];
  std::set<std::uint32_t> failed;
  for (const F& finding : result.findings) {
    if (finding.kind() == outcome.finding.kind())
      failed.insert(finding.replicas().begin(), finding.replicas().end());
  }
  outcome.finding.mutable_replicas()->Assign(failed.begin(), failed.end());
  outcome.steps = steps_until(outcome.finding, spec, result);
  outcome.memory = memory_of(spec.members, result, outcome.finding);
  return outcome;
}

class CauseExperiments {
 public:
  CauseExperiments(const ExperimentTools& with, const F& finding, const TrialRunner::Ended& failed,
                   const Members& spare, Milliseconds budget)
      : with_(with),
        known_(finding),
        template_(as_experiment(failed)),
        end_(with.fleet.now() + budget) {
    template_.cancel_at = end_;
    template_.duration = budget / 2;
    template_.diagnose = true;
    // The reference takes memory too, and a batch that is said to fit must fit in a whole run.
    template_.reference = finding.kind() == F::WRONG_RESULT || finding.kind() == F::OUT_OF_MEMORY;
    template_.on_trial.assign(finding.replicas().begin(), finding.replicas().end());
    trial_ = {.finding = finding,
              .train = failed.spec.workload->train(),
              .members = usable(without_other_faults(failed, finding)),
              .spare = spare,
              .steps = steps_until(finding, failed.spec, failed.result),
              .memory = memory_of(failed.spec.members, failed.result, finding),
              .budget = budget};
    for (const auto& [id, device] : with.fleet.hardware().devices())
      trial_.models[id] = device.info.model();
    const ReplicaIds ids = ids_of(failed.spec.members);
    const std::set<std::uint32_t> in_trial(ids.begin(), ids.end());
    trial_.idle = usable(failed.spec.group);
    std::erase_if(trial_.idle, [&](const Member& one) { return in_trial.contains(one.id); });
    trial_.members.resize(failed.spec.model->graph.replicas_used(trial_.members.size()));
  }

  void run() {
    const auto is_culprit = [&](const Member& member) {
      return contains(known_.replicas(), member.id);
    };
    if (std::ranges::none_of(trial_.members, is_culprit)) return;
    if (!processes_have_ended()) {
      F finding = known_;
      add_experiment(finding, "replay", "not run: a process that was killed has not ended");
      return publish(finding);
    }
    Outcomes outcomes;
    Diagnosis diagnosis = diagnose(trial_, outcomes);
    if (!diagnosis.wanted.empty() && may_go_on()) with_.observer.on_note("Looking for the cause");
    while (!diagnosis.wanted.empty()) {
      // Workarounds leave a quarter of the time for shrinking.
      if (diagnosis.reproduction)
        template_.cancel_at = end_ - std::chrono::ceil<Milliseconds>(trial_.budget / 4);
      if (!may_go_on()) break;
      const std::vector<Outcome> results = run_some(diagnosis.wanted);
      for (std::size_t i = 0; i < results.size(); ++i)
        outcomes[diagnosis.wanted[i].id] = results[i];
      diagnosis = diagnose(trial_, outcomes);
      publish(diagnosis.finding);
    }
    F& finding = diagnosis.finding;
    for (const Experiment& left : diagnosis.wanted)
      add_experiment(finding, left.change, has_time() ? "not run" : "not run: no time was left");
    publish(finding);
    // A block's long name can make those of its layers too long to be written out.
    if (!diagnosis.reproduction || !try_graph(spell_out(diagnosis.reproduction->train))) return;

    *finding.mutable_reproducer() = shrink(diagnosis, *diagnosis.reproduction);
    if (finding.workarounds().empty() && !finding.reproducer().fix().empty())
      finding.set_action(finding.reproducer().fix() + " (tried on the smallest case: passes).");
    publish(finding);
  }

  const F& finding() const { return known_; }

 private:
  // A fresh process beside one that is stuck in the driver would prove nothing.
  bool processes_have_ended() {
    const auto gone = [&] {
      return std::ranges::none_of(trial_.members, [&](const Member& member) {
        const Fleet::Replica& replica = with_.fleet.replica(member.id);
        return replica.alive && replica.stopped;
      });
    };
    with_.fleet.await(with_.fleet.on_cpu() ? kCpuExitTimeout : Fleet::kExitTimeout, gone);
    return gone();
  }

  pb::Reproducer shrink(const Diagnosis& diagnosis, const Experiment& reproduction) {
    const F& finding = diagnosis.finding;
    const auto experiment_on = [&](const std::string& change, const pb::Train& train,
                                   std::uint32_t replicas) {
      return Experiment{{},
                        change,
                        train,
                        first_for(finding, replicas),
                        reproduction.rounds,
                        reproduction.synchronise,
                        true};
    };
    Shrinker shrinker(reproduction.train, reproduction.members.size(), finding.layer(),
                      finding.kind() == F::MISALIGNED_ACCESS);
    // The last quarter of the time that is left is for the fix.
    template_.cancel_at = end_ - (end_ - with_.fleet.now()) / 4;
    if (may_go_on()) with_.observer.on_note("Shrinking the workload");
    for (int tried = 0; tried < kMostReductions && may_go_on(); ++tried) {
      const std::vector<SmallerCase> proposals =
          shrinker.propose(trial_.members.size() / shrinker.smallest().replicas);
      if (proposals.empty()) break;
      std::vector<Experiment> wanted;
      wanted.reserve(proposals.size());
      for (const auto& [name, smaller] : proposals)
        wanted.push_back(experiment_on("a case of " + counted(smaller.train.layers_size(), "layer"),
                                       smaller.train, smaller.replicas));
      for (std::size_t i = 0; const Outcome& outcome : run_some(wanted)) {
        shrinker.record(proposals[i++], outcome.same() &&
                                            outcome.finding.layer() == finding.layer() &&
                                            outcome.finding.pass() == finding.pass());
      }
    }

    template_.cancel_at = end_;
    const FailingCase& smallest = shrinker.smallest();
    std::optional<Remedy> fix;
    if (diagnosis.remedy && may_go_on()) {
      const std::uint32_t sharers =
          trial_.train.has_global_batch() ? trial_.members.size() + trial_.idle.size() : 1;
      fix = make_remedy(*diagnosis.remedy, smallest.train, smallest.replicas, finding.layer(),
                        finding.largest_batch() / sharers);
    }
    if (fix &&
        !run_some({experiment_on("the fix on the smallest case", fix->train, smallest.replicas)})[0]
             .passed())
      fix.reset();
    return write_reproducer(with_.builder.snapshot(), finding, template_.workload->nccl(), smallest,
                            fix);
  }

  // So many of the members, one that failed among them.
  Members first_for(const F& finding, std::size_t count) const {
    const auto failed = [&](const Member& member) {
      return contains(finding.replicas(), member.id);
    };
    Members members(trial_.members.begin(),
                    trial_.members.begin() + static_cast<std::ptrdiff_t>(count));
    if (std::ranges::none_of(members, failed))
      members.back() = *std::ranges::find_if(trial_.members, failed);
    return members;
  }

  // Runs the first, and beside it as many of those that follow as there are devices for.
  std::vector<Outcome> run_some(const std::vector<Experiment>& wanted) {
    std::list<pb::Workload> workloads;
    std::list<PlannedWorkload> models;
    std::vector<TrialSpec> specs;
    Members idle = usable(trial_.members);
    append(idle, usable(trial_.spare));
    with_.experiments.refresh(idle);
    with_.experiments.refresh(trial_.idle);
    for (const Experiment& experiment : wanted) {
      const std::optional<Members> members = assign_members(experiment, idle, specs.empty());
      if (!members) break;
      *workloads.emplace_back(*template_.workload).mutable_train() = experiment.train;
      TrialSpec& spec = specs.emplace_back(template_);
      spec.workload = &workloads.back();
      spec.model = &models.emplace_back(experiment.train);
      spec.members = *members;
      spec.experiment = experiment.change;
      spec.synchronise = experiment.synchronise;
      set_rounds(spec, experiment.rounds);
    }

    std::vector<Outcome> outcomes;
    for (const TrialResult& result : with_.experiments.run(specs)) {
      outcomes.push_back(judge(known_.kind(), specs[outcomes.size()], result));
      // A vote holds against its device whatever the workload was.
      for (const F& found : result.findings) {
        if (about(found).is(FindingKind::kVoted) && result.replicas.size() > 1 &&
            found.kind() != known_.kind() && !found.hosts().empty())
          with_.builder.add({found});
      }
    }
    return outcomes;
  }

  // Trials that run side by side share no GPU, whose memory one could take from the other.
  std::optional<Members> assign_members(const Experiment& experiment, Members& idle,
                                        bool first) const {
    Members members = experiment.members;
    if (!first) {
      const std::string& model = trial_.models.at(members[0].device);
      members =
          filtered(idle, [&](const Member& one) { return trial_.models.at(one.device) == model; });
      if (!experiment.any_devices || members.size() < experiment.members.size())
        return std::nullopt;
      members.resize(experiment.members.size());
    }
    std::set<std::string> taken;
    for (const Member& member : members) taken.insert(unit_of(member));
    std::erase_if(idle, [&](const Member& one) { return taken.contains(unit_of(one)); });
    return members;
  }

  // The fit, and this finding's own culprits.
  Members usable(Members members) const {
    std::erase_if(members, [&](const Member& member) {
      return with_.fleet.is_lost(member.id) ||
             (!std::ranges::binary_search(template_.on_trial, member.id) &&
              !with_.builder.are_fit({member}));
    });
    return members;
  }

  bool has_time() const { return with_.fleet.now() < template_.cancel_at; }

  // The hardware can explain a finding at any time, and then takes it in.
  bool may_go_on() const {
    return !with_.observer.interruption() && has_time() &&
           usable(trial_.members).size() == trial_.members.size() &&
           contains(with_.builder.findings(), known_.SerializeAsString(), &F::SerializeAsString);
  }

  void publish(const F& finding) {
    for (const F::Experiment& experiment : finding.experiments()) {
      if (shown_.insert(experiment.change()).second)
        with_.observer.on_note(fmt::format("  {}: {}", experiment.change(), experiment.outcome()));
    }
    with_.builder.revise(known_, finding);
    known_ = finding;
  }

  const ExperimentTools& with_;
  F known_;  // As the report builder has it.
  TrialSpec template_;
  Milliseconds end_;
  FailedTrial trial_;
  std::set<std::string> shown_;
};

}  // namespace

pb::Finding investigate(const ExperimentTools& with, const pb::Finding& finding,
                        const TrialRunner::Ended& failed, const Members& spare,
                        Milliseconds& budget) {
  const Milliseconds began = with.fleet.now();
  CauseExperiments experiments(with, finding, failed, spare, budget);
  experiments.run();
  budget -= with.fleet.now() - began;
  return experiments.finding();
}

}  // namespace shakedown
