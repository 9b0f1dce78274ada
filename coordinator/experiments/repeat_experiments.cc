#include "coordinator/experiments/repeat_experiments.h"

#include <fmt/format.h>

#include "coordinator/diagnosis/causes/experiment.h"
#include "coordinator/experiments/experiment_runner.h"
#include "proto/protocol.h"
#include "workloads/kinds/units.h"
#include "workloads/plan/operations.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostControls = 2;
// A fault that every replay had comes back as soon as the device is as hot again.
constexpr Milliseconds kTimeToHeat = 15s;
constexpr std::uint64_t kCallsWithoutHeat = 100;
constexpr Seconds kLongestUnits = 15s;
constexpr Milliseconds kSuspectsExit = 2s;

// The stage of the largest linear layer. cuDNN's kernels might wait for SMs that a part lacks.
const Stage* find_largest_product(const PlannedWorkload& model) {
  const Stage* best = nullptr;
  double most = 0;
  for (const Stage& stage : model.plan.stages) {
    if (model.is_drill() || stage.action != Action::forward) continue;
    const Node& node = model.graph.nodes[stage.node];
    if (!node.is("linear") || node.forward_flops <= most) continue;
    most = node.forward_flops;
    best = &stage;
  }
  return best;
}

// A library may fail on a part of a healthy GPU, so that is no finding.
std::string why_not_compared(const TrialResult& result) {
  if (result.findings.empty()) return "its parts could not be compared";
  const F& failure = result.findings[0];
  return fmt::format("the comparison ended with {}{}", F::Kind_Name(failure.kind()),
                     failure.error().empty() ? "" : ": " + failure.error());
}

// Whether it is a wrong bit of one device in that trial, in an operation that can run alone.
bool has_a_lone_suspect(const F& finding, const TrialSpec& spec, const Members& everyone) {
  const auto is_with_the_first = [&](std::uint32_t id) {
    return unit_of(everyone[id]) == unit_of(everyone[finding.replicas(0)]);
  };
  return finding.kind() == F::SILENT_CORRUPTION && finding.workload() == spec.workload->name() &&
         finding.setting() == spec.setting && !finding.replicas().empty() &&
         contains(spec.members, finding.replicas(0), &Member::id) &&
         std::ranges::all_of(finding.replicas(), is_with_the_first) &&
         find_lone_stage(spec.model->plan, finding.operation());
}

}  // namespace

RepeatExperiments::Inquiry::Inquiry(const TrialRunner::Ended& trial, const Member& member,
                                    pb::Finding finding)
    : spec(as_experiment(trial)), base(std::move(finding)), known(base) {
  keep_the_share(spec);
  spec.members = {member};
  spec.group = spec.members;
  spec.ports.clear();
  spec.experiment = "the failing operation alone";
}

RepeatExperiments::RepeatExperiments(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                                     Settings settings)
    : fleet_(fleet), observer_(observer), builder_(builder), settings_(settings) {
  fleet_.on_each_poll([this](const std::vector<Fleet::Event>& events) { advance(events); });
}

// With no wrong call it takes a third of the budget. Where there is a control, that keeps a
// quarter.
RepeatExperiments::Inquiry& RepeatExperiments::begin(const TrialRunner::Ended& trial,
                                                     const Member& member,
                                                     const pb::Finding& finding,
                                                     std::uint64_t clean_calls) {
  Inquiry& inquiry = inquiries_.emplace_back(trial, member, finding);
  if (trial.spec.refitted.model == nullptr)
    inquiry.spec.model = &models_.try_emplace(trial.spec.workload, *trial.spec.model).first->second;
  if (std::ranges::any_of(fleet_.members(),
                          [&](const Member& one) { return are_alike(member, one); }))
    inquiry.time_left = settings_.budget / 4;
  inquiry.spec.cancel_at = fleet_.now() + settings_.budget - inquiry.time_left;
  Milliseconds clean = settings_.budget / 3;
  if (finding.has_rate()) clean = std::min(clean, kTimeToHeat);
  if (finding.has_rate() && fleet_.on_cpu()) clean_calls = std::min(clean_calls, kCallsWithoutHeat);
  inquiry.repeats.emplace(fleet_, inquiry.spec, finding.operation(),
                          RepeatSearch::Limits{clean_calls, fleet_.now() + clean,
                                               inquiry.spec.model->kind->uses_a_library});
  return inquiry;
}

void RepeatExperiments::look_into(const TrialRunner::Ended& trial) {
  if (settings_.clean_calls == 0 || !trial.spec.diagnose || observer_.interruption()) return;
  for (const F& finding : Findings(builder_.findings())) {
    if (!has_a_lone_suspect(finding, trial.spec, fleet_.members())) continue;
    const Member& member = fleet_.members()[finding.replicas(0)];
    if (!is_available(member, trial.spec)) continue;
    observer_.on_note(fmt::format("Repeating the operation that writes {} on replica {}",
                                  finding.operation().tensor(), member.id));
    begin(trial, member, finding, settings_.clean_calls);
  }
}

bool RepeatExperiments::may_change_a_finding() const {
  return std::ranges::any_of(inquiries_, [&](const Inquiry& one) {
    return one.is_busy() || one.has_news || (one.wants_controls && may_go_on(one));
  });
}

bool RepeatExperiments::is_using(std::uint32_t replica) const {
  return std::ranges::any_of(inquiries_, [&](const Inquiry& one) {
    return one.spec.members[0].id == replica && (one.is_busy() || one.has_news);
  });
}

bool RepeatExperiments::has_finished_with(std::uint32_t replica) const {
  return contains(inquiries_, replica, [](const Inquiry& one) { return one.spec.members[0].id; }) &&
         !is_using(replica);
}

// Other experiments may want a replica that has a second finding. Those that share a GPU would race
// for its memory in `memory`.
bool RepeatExperiments::is_available(const Member& suspect, const TrialSpec& spec) const {
  const auto errors = std::ranges::count_if(builder_.findings(), [&](const F& one) {
    return one.severity() == F::ERROR && contains(one.replicas(), suspect.id);
  });
  const auto has_it = [&](const Inquiry& one) { return one.spec.members[0].id == suspect.id; };
  return errors == 1 && !fleet_.is_lost(suspect.id) && std::ranges::none_of(inquiries_, has_it) &&
         !(spec.workload->has_memory() && fleet_.shares_gpu(suspect.id));
}

std::optional<pb::Operation> RepeatExperiments::choose_operation(const TrialRunner::Ended& trial,
                                                                 const Member& member) {
  if (trial.spec.workload->has_repeat()) return trial.spec.workload->repeat();
  if (fleet_.on_cpu() || settings_.clean_calls == 0 || !trial.spec.diagnose ||
      !contains(trial.result.without_a_peer, member.id))
    return std::nullopt;
  const PlannedWorkload& model = *trial.spec.model;
  const Stage* stage = find_largest_product(model);
  if (stage == nullptr ||
      !compared_.emplace(member.device, unit_used_by(model.graph, *stage, false)).second)
    return std::nullopt;
  return operation_of(model.plan, stage->first_probe);
}

RepeatExperiments::FollowUp RepeatExperiments::follow_passes(
    const std::vector<TrialRunner::Ended>& trials) {
  std::vector<Inquiry*> begun;
  for (const TrialRunner::Ended& trial : trials) {
    for (const Member& member : builder_.fit(trial.spec.group)) {
      const std::optional<pb::Operation> operation = choose_operation(trial, member);
      if (!operation) continue;
      F finding = suspect_operation(*trial.spec.model, *operation, member);
      finding.set_setting(trial.spec.setting);
      begun.push_back(&begin(trial, member, finding,
                             trial.spec.workload->has_repeat() ? settings_.clean_calls : 1));
      begun.back()->is_reported = false;
    }
  }
  wait_while([&] { return std::ranges::any_of(begun, &Inquiry::is_busy); });
  FollowUp outcome;
  for (const Inquiry* inquiry : begun) {
    const TrialResult& result = inquiry->repeats->trial().result();
    const std::optional<SmSearch>& parts = inquiry->repeats->search().sm_search();
    const std::uint32_t id = inquiry->spec.members[0].id;
    if (inquiry->is_reported) {
      outcome.failed.push_back(id);
    } else if (!inquiry->spec.workload->has_repeat()) {
      if (!parts || parts->outcome() != SmSearch::Outcome::parts_agree)
        builder_.note_gap("A lone GPU's SMs against each other, in a model: " +
                          why_not_compared(result));
    } else if (result.completed) {
      const F::Experiment& first = inquiry->known.experiments(0);
      observer_.on_note(fmt::format("Replica {}, {}: {}", id, first.change(), first.outcome()));
    } else {
      builder_.add(result.findings);
      (result.findings.empty() ? outcome.unfinished : outcome.failed).push_back(id);
    }
  }
  inquiries_.remove_if([](const Inquiry& one) { return !one.is_reported; });
  catch_up();
  return outcome;
}

void RepeatExperiments::advance(const std::vector<Fleet::Event>& events) {
  std::map<std::uint32_t, Trial*> running;
  const auto enrol = [&](Trial& trial) {
    if (!trial.is_over()) running[trial.spec().members[0].id] = &trial;
  };
  for (RepeatTrial& control : controls_) enrol(control.trial());
  for (Inquiry& inquiry : inquiries_)
    enrol(inquiry.units ? *inquiry.units : inquiry.repeats->trial());
  for (const Fleet::Event& event : events) {
    if (const auto found = running.find(event.replica); found != running.end())
      found->second->take(event.replica, event.message);
  }
  for (RepeatTrial& control : controls_) control.tick();
  for (Inquiry& inquiry : inquiries_) {
    if (inquiry.is_busy() && !may_go_on(inquiry)) {
      inquiry.repeats->cancel();
      if (inquiry.units) inquiry.units->cancel();
    }
    inquiry.repeats->tick();
    if (inquiry.units) tick_in_time(*inquiry.units, fleet_.now());
    take_news(inquiry);
  }
}

// The first wrong call is published at once, since a rate and an SM can take minutes.
void RepeatExperiments::take_news(Inquiry& inquiry) {
  const RepeatTrial& repeats = *inquiry.repeats;
  if (inquiry.units && inquiry.units->is_over()) {
    F finding = inquiry.known;
    const TrialResult& result = inquiry.units->result();
    if (result.judged_rounds > 0) name_the_unit(finding, result.findings, inquiry.spec.members[0]);
    inquiry.units.reset();
    publish(inquiry, finding);
  }
  if (!repeats.trial().is_over()) {
    if (repeats.search().has_recurred() && !inquiry.known.has_repeats())
      publish(inquiry, repeats.judge(inquiry.base));
    return;
  }
  if (!std::exchange(inquiry.has_news, false)) return;
  publish(inquiry, repeats.judge(inquiry.base));
  inquiry.time_left += std::max(*inquiry.spec.cancel_at - fleet_.now(), 0ms);
  inquiry.wants_controls = inquiry.known.cause() == F::DEVICE && inquiry.known.has_rate();
  if (repeats.search().has_found_sms() && may_go_on(inquiry)) begin_units(inquiry);
}

// A library's kernel uses many units, and a group has several SMs. `units` may tell which it is.
void RepeatExperiments::begin_units(Inquiry& inquiry) {
  if (fleet_.now() >= inquiry.spec.cancel_at) return;
  pb::Workload workload;
  workload.set_name("units");
  workload.mutable_units();
  TrialSpec spec = inquiry.spec;
  spec.model = &inquiry.units_model.emplace(settle(workload, fleet_.on_cpu()));
  spec.workload = &spec.model->spec;
  spec.duration = kLongestUnits;
  spec.first_round = inquiry.base.operation().step() / kStepsPerRound;
  set_rounds(spec,
             rounds_for(calls_of_a_control(inquiry.known) / spec.workload->units().calls() + 1));
  inquiry.units.emplace(fleet_, spec);
}

void RepeatExperiments::run_controls(Inquiry& inquiry) {
  Members members = like_devices(inquiry.spec.members[0]);
  const auto is_busy = [&](const Member& member) {
    return std::ranges::any_of(inquiries_, [&](const Inquiry& other) {
      return other.spec.members[0].id == member.id && other.is_busy();
    });
  };
  if (std::erase_if(members, is_busy) > 0 && members.empty()) return;
  inquiry.wants_controls = false;
  members.resize(std::min(members.size(), kMostControls));
  TrialSpec spec = inquiry.spec;
  spec.cancel_at = fleet_.now() + inquiry.time_left;
  for (const Member& member : members) {
    spec.members = {member};
    controls_.emplace_back(
        fleet_, spec, inquiry.base.operation(),
        RepeatSearch::Limits{calls_of_a_control(inquiry.known), *spec.cancel_at});
  }
  wait_while([&] {
    return std::ranges::any_of(controls_,
                               [](const RepeatTrial& one) { return !one.trial().is_over(); });
  });
  F finding = inquiry.known;
  const std::list<RepeatTrial> ended = std::exchange(controls_, {});
  const auto controls = mapped(ended, [](const RepeatTrial& one) {
    return Control{one.trial().spec().members[0].id, one.search().whole()};
  });
  judge_controls(finding, *inquiry.spec.model, inquiry.repeats->search().whole(), controls);
  publish(inquiry, finding);
  // Unless the library is at fault, a control that was wrong is a second bad device.
  for (const RepeatTrial& control : ended) {
    builder_.add(control.trial().result().findings);
    if (finding.cause() != F::DEVICE || !control.search().has_recurred()) continue;
    F own = suspect_operation(*inquiry.spec.model, finding.operation(),
                              control.trial().spec().members[0]);
    own.set_setting(finding.setting());
    builder_.add({control.judge(own)});
  }
}

void RepeatExperiments::publish(Inquiry& inquiry, const pb::Finding& finding) {
  inquiry.known = finding;
  if (inquiry.is_reported) {
    if (const F* known = find_in_report(finding)) builder_.revise(F(*known), finding);
  } else if (inquiry.repeats->search().has_recurred()) {
    inquiry.is_reported = true;
    builder_.add({finding});
  }
}

bool RepeatExperiments::are_alike(const Member& suspect, const Member& other) const {
  const auto& devices = fleet_.hardware().devices();
  return !fleet_.is_lost(other.id) && unit_of(other) != unit_of(suspect) &&
         devices.at(other.device).info.model() == devices.at(suspect.device).info.model();
}

// One replica of each other device of that model, the fit first. An unfit one will do if it only
// has a wrong bit of its own.
Members RepeatExperiments::like_devices(const Member& suspect) const {
  Members candidates = builder_.fit(fleet_.members());
  for (const Inquiry& other : inquiries_) {
    if (other.is_reported && may_go_on(other)) candidates.push_back(other.spec.members[0]);
  }
  std::set<std::string> taken;
  return filtered(candidates, [&](const Member& one) {
    return are_alike(suspect, one) && taken.insert(unit_of(one)).second;
  });
}

const F* RepeatExperiments::find_in_report(const F& finding) const {
  const auto found = std::ranges::find_if(builder_.findings(), [&](const F& one) {
    return one.kind() == finding.kind() && one.workload() == finding.workload() &&
           std::ranges::equal(one.replicas(), finding.replicas());
  });
  return found == builder_.findings().end() ? nullptr : &*found;
}

// The hardware can explain the finding at any time, and a GPU that overheats must not be heated.
bool RepeatExperiments::may_go_on(const Inquiry& inquiry) const {
  const std::uint32_t id = inquiry.spec.members[0].id;
  const auto stops_it = [&](const F& one) {
    return one.severity() == F::ERROR && one.kind() == F::THERMAL && contains(one.replicas(), id);
  };
  // The controls do not need the suspect, so its host may have been released.
  const bool is_gone = fleet_.is_lost(id) && !fleet_.workers()[fleet_.replica(id).rank].released;
  return !observer_.interruption() && !is_gone &&
         (!inquiry.is_reported || find_in_report(inquiry.known) != nullptr) &&
         std::ranges::none_of(builder_.findings(), stops_it);
}

// Each trial has a time at which it is cancelled.
void RepeatExperiments::wait_while(const std::function<bool()>& is_busy) {
  while (is_busy()) {
    observer_.on_progress({inquiries_.back().spec.workload->name(), "repeating an operation"});
    if (observer_.interruption()) {
      for (RepeatTrial& control : controls_) control.cancel();
    }
    fleet_.poll();
    builder_.refresh();
  }
}

void RepeatExperiments::catch_up() {
  wait_while([&] {
    return std::ranges::any_of(inquiries_, [&](const Inquiry& one) {
      return one.is_busy() &&
             (fleet_.shares_gpu(one.spec.members[0].id) || builder_.are_fit(one.spec.members));
    });
  });
  for (Inquiry& inquiry : inquiries_) {
    if (inquiry.wants_controls && !inquiry.is_busy() && may_go_on(inquiry)) run_controls(inquiry);
  }
}

void RepeatExperiments::finish() {
  wait_while([&] { return std::ranges::any_of(inquiries_, &Inquiry::is_busy); });
  catch_up();
  // The run waits only for fit replicas to leave, and would take these for stuck.
  const Members suspects =
      mapped(inquiries_, [](const Inquiry& one) { return one.spec.members[0]; });
  for (const Member& member : suspects) {
    const Fleet::Replica& replica = fleet_.replica(member.id);
    if (replica.alive && !replica.stopped && !builder_.are_fit({member}))
      fleet_.stop(member.id, 0ms);
  }
  fleet_.await(kSuspectsExit, [&] { return fleet_.is_vacant(suspects); });
}

}  // namespace shakedown
