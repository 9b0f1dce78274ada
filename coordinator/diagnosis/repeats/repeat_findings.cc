#include "coordinator/diagnosis/repeats/repeat_findings.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "coordinator/diagnosis/results/replays.h"
#include "workloads/plan/operations.h"

namespace shakedown {
namespace {

// So many wrong calls are expected of a fault that is missed in only 5% of all cases.
constexpr double kExpectedToShow = 3;

std::string commas(std::uint64_t number) { return with_commas(static_cast<std::int64_t>(number)); }

std::string count_wrong(std::uint64_t wrong) {
  if (wrong == 0) return "all agreed";
  return fmt::format("{} {} wrong", commas(wrong), wrong == 1 ? "was" : "were");
}

// The SMs that were outvoted, unless chance explains that there are so few.
std::vector<std::uint32_t> steadily_outvoted(const F& finding, const CallTally& tally,
                                             std::uint32_t all) {
  constexpr double kLargestChance = 0.01;
  std::map<std::uint32_t, std::uint64_t> losses = tally.outvoted();
  for (const std::uint32_t sm : finding.sms()) ++losses[sm];
  std::vector<std::uint32_t> sms;
  double events = 0;
  for (const auto& [sm, count] : losses) {
    sms.push_back(sm);
    events += static_cast<double>(count);
  }
  if (all <= 1 || sms.empty()) return sms;
  double chance = std::pow(static_cast<double>(sms.size()) / all, events);
  for (std::size_t chosen = 0; chosen < sms.size(); ++chosen)
    chance *= static_cast<double>(all - chosen) / static_cast<double>(chosen + 1);
  return chance <= kLargestChance ? sms : std::vector<std::uint32_t>();
}

std::string describe(const SmSearch& search, bool has_recurred, bool on_gpu) {
  switch (search.outcome()) {
    case SmSearch::Outcome::found:
      return fmt::format("{} of {} calls were wrong with {}, and none of {} without",
                         commas(search.wrong_with()), commas(search.calls_with()),
                         name_sms(search.sms(), on_gpu), commas(search.calls_without()));
    case SmSearch::Outcome::parts_agree:
      return has_recurred ? "undecided: it was too seldom wrong" : "all agreed";
    case SmSearch::Outcome::no_single_sm: return "the wrong results follow no single one";
    case SmSearch::Outcome::hidden: return "it did not show there";
    case SmSearch::Outcome::refused:
      return search.refusal().empty() ? "not run: the device could not be split into enough parts"
                                      : "refused with " + search.refusal();
    case SmSearch::Outcome::searching:
    case SmSearch::Outcome::out_of_time: break;
  }
  return "undecided: no time was left";
}

void add_example(F& finding, const PlannedWorkload& model, const pb::Repeated& example) {
  if (finding.has_evidence() || example.probe() >= model.plan.probes.size() ||
      example.mismatch().estimated())
    return;
  const Tensor& tensor = model.plan.tensors[model.plan.probes[example.probe()].tensor];
  const pb::Mismatch& mismatch = example.mismatch();
  finding.set_tensor(tensor.name);
  *finding.mutable_evidence() = make_evidence(tensor.type, mismatch.element(),
                                              mismatch.expected_bits(), mismatch.actual_bits());
  finding.mutable_evidence()->set_wrong_elements(mismatch.count());
}

void say_how_clean(F& finding, std::uint64_t calls) {
  blame_chance(finding);
  const auto rarest = static_cast<std::uint64_t>(static_cast<double>(calls) / kExpectedToShow);
  finding.set_explanation(fmt::format(
      "It was wrong once, and then right in {} repeats of the same operation. A fault of the "
      "device would have to be rarer than about 1 call in {}.",
      commas(calls), commas(rarest)));
}

}  // namespace

F suspect_operation(const PlannedWorkload& model, const pb::Operation& operation,
                    const Member& member) {
  F finding = start_finding(F::SILENT_CORRUPTION);
  const Stage& stage = model.plan.stages[find_lone_stage(model.plan, operation).value()];
  locate_tensor(finding, model, operation.step(), stage.first_probe);
  *finding.mutable_operation() = operation;
  finding.set_summary("Silent corruption" + place_of(finding));
  finding.set_workload(model.spec.name());
  accuse(finding, {member});
  return finding;
}

F judge_repeats(F finding, const PlannedWorkload& model, const RepeatSearch& search,
                const RepeatedOn& device) {
  const CallTally& whole = search.whole();
  const bool on_gpu = is_gpu(device.member.device);
  finding.mutable_repeats()->set_calls(whole.calls());
  finding.mutable_repeats()->set_wrong_calls(search.wrong_calls());
  finding.mutable_repeats()->set_seconds(whole.seconds());
  add_experiment(finding, fmt::format("repeat the operation {} times", commas(whole.calls())),
                 count_wrong(search.wrong_calls()));
  const std::optional<SmSearch>& sms = search.sm_search();
  // Of a fault that has not come back, a search that could not begin says nothing.
  if (sms && (search.has_recurred() || sms->outcome() != SmSearch::Outcome::refused)) {
    add_experiment(finding, on_gpu ? "repeat it on subsets of the SMs" : "repeat it on some cores",
                   describe(*sms, search.has_recurred(), on_gpu));
  }
  // Several replicas on one GPU cannot tell it from the library, but an SM can.
  if (finding.cause() == F::LIBRARY && !search.has_found_sms()) return finding;
  if (!search.has_recurred()) {
    if (finding.cause() != F::DEVICE) say_how_clean(finding, whole.calls());
    return finding;
  }

  blame_device(finding);
  add_host(finding, device.member.host);
  finding.set_rate(static_cast<double>(search.wrong_calls()) / static_cast<double>(whole.calls()));
  const std::vector<std::uint32_t> bad =
      search.has_found_sms() ? sms->sms() : steadily_outvoted(finding, whole, device.sms);
  finding.mutable_sms()->Assign(bad.begin(), bad.end());
  finding.set_explanation(fmt::format("The same operation on the same inputs is wrong in {}.",
                                      describe_rate(finding.rate())));
  finding.set_action("Take the device out of service, and send the evidence to its vendor.");
  if (search.example()) add_example(finding, model, *search.example());
  return finding;
}

void name_the_unit(F& finding, const Findings& units, const Member& member) {
  const auto same = std::ranges::find_if(units, [&](const F& one) {
    return one.sms_size() == 1 && contains(finding.sms(), one.sms(0));
  });
  if (same == units.end())
    return add_experiment(finding, "run `units`",
                          units.empty() ? "it found nothing" : units[0].summary());
  *finding.mutable_sms() = same->sms();
  finding.set_unit(same->unit());
  add_experiment(finding, "run `units`",
                 fmt::format("{} was outvoted in {}",
                             name_sms({same->sms(0)}, is_gpu(member.device)), same->unit()));
}

std::uint64_t calls_of_a_control(const F& finding) {
  constexpr double kExpectedWrong = 10;
  return static_cast<std::uint64_t>(std::ceil(kExpectedWrong / finding.rate()));
}

void judge_controls(F& finding, const PlannedWorkload& model, const CallTally& suspect,
                    std::span<const Control> controls) {
  const bool may_be_the_library = finding.sms().empty() && model.kind->uses_a_library;
  if (controls.empty()) {
    if (may_be_the_library)
      finding.set_action(
          "Take the device out of service. Before you return it, run the command of its evidence "
          "on a healthy device, to rule out the library.");
    return add_experiment(finding, "repeat it on a control", "not run: there is no like device");
  }
  bool any_wrong = false;
  bool any_right = false;
  for (const auto& [replica, tally] : controls) {
    const bool suffices = static_cast<double>(tally.calls()) * finding.rate() >= kExpectedToShow;
    any_wrong = any_wrong || tally.wrong() > 0;
    any_right = any_right || (tally.wrong() == 0 && suffices);
    const bool differs = suspect.wrong() == 0 && tally.usual() != suspect.usual();
    add_experiment(finding,
                   fmt::format("repeat it {} times on replica {}", commas(tally.calls()), replica),
                   tally.wrong() > 0 ? count_wrong(tally.wrong())
                   : !suffices       ? "undecided: too few calls"
                   : differs         ? "all agreed, on another result"
                                     : "all agreed");
  }
  if (!any_wrong || any_right || !may_be_the_library) return;
  blame_library(finding, model, "Other devices cannot repeat their results either");
  finding.set_explanation("The same operation is also wrong on every device that it was tried on.");
  finding.clear_hosts();
}

}  // namespace shakedown
