#include "coordinator/experiments/speed_checks.h"

#include <fmt/format.h>

#include <cmath>

#include "workloads/text.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kFewestTimedRounds = 6;
constexpr Seconds kShortestTiming = 2s;
constexpr int kMostLinksTimedAgain = 32;
constexpr int kMostLinksTimedInVain = 8;

}  // namespace

SpeedChecks::Outcome SpeedChecks::run() && {
  if (completed_.empty()) return outcome_;
  check_devices();
  check_links();
  return outcome_;
}

void SpeedChecks::check_devices() {
  std::vector<Timing> timings;
  for (const Trials::Ended& trial : completed_)
    timings.insert(timings.end(), trial.result.timings.begin(), trial.result.timings.end());
  const Speeds first = judge(timings);
  outcome_.compared = first.compared;
  if (first.findings.empty()) return;

  observer_.on_note(completed_[0].spec.workload->name() +
                    ": a replica seems slow; timing them again");
  timings = time_devices_again();
  if (timings.empty()) {
    for (const pb::Finding& finding : first.findings)
      outcome_.doubtful.push_back(finding.replicas(0));
  }
  Findings confirmed = judge(timings).findings;
  std::erase_if(confirmed, [&](const pb::Finding& again) {
    return std::ranges::none_of(first.findings, [&](const pb::Finding& one) {
      return one.replicas(0) == again.replicas(0);
    });
  });
  for (pb::Finding& finding : confirmed)
    add_experiment(finding, "time all replicas again", "it was slow again");
  report(confirmed);
}

Speeds SpeedChecks::judge(std::vector<Timing> timings) const {
  std::erase_if(timings, [&](const Timing& timing) { return fleet_.shares_gpu(timing.member.id); });
  return judge_speeds(timings, fleet_.on_cpu(), completed_[0].spec.workload->kind_case());
}

// None if any trial did not complete.
std::vector<Timing> SpeedChecks::time_devices_again() {
  std::vector<TrialSpec> specs;
  for (const Trials::Ended& trial : completed_) {
    const Members fit = ledger_.fit(trial.spec.members);
    if (fit.empty()) continue;
    TrialSpec& spec = specs.emplace_back(trial.spec);
    if (fit.size() < spec.members.size()) keep_the_share(spec);
    spec.members = fit;
    spec.experiment = "the speeds again";
    spec.reference = false;
    spec.first_round += trial.result.judged_rounds;
    spec.duration = Seconds::max();
    const double rounds =
        std::ceil(kShortestTiming / trial.result.running * trial.result.judged_rounds);
    set_rounds(spec, std::max(kFewestTimedRounds, static_cast<std::uint32_t>(rounds)));
  }
  std::vector<Timing> timings;
  bool completed = true;
  for (const TrialResult& result : laboratory_.run(specs)) {
    ledger_.add(result.findings);
    timings.insert(timings.end(), result.timings.begin(), result.timings.end());
    completed = completed && result.completed;
  }
  return completed ? timings : std::vector<Timing>();
}

// Pairs that swap data at the same time can share a path, so the second measurement is of one at a
// time.
void SpeedChecks::check_links() {
  std::vector<Link> links;
  for (const Trials::Ended& trial : completed_) {
    for (const Link& link : trial.result.figures.links) {
      if (ledger_.fit({link.one, link.other}).size() == 2) links.push_back(link);
    }
  }
  LinkComparisons comparisons = compare_links(links, fleet_.hardware());
  std::vector<std::size_t> open = find_open_links(comparisons);
  if (open.empty()) return;
  const std::string& name = completed_[0].spec.workload->name();
  observer_.on_note(name + ": a link seems slow; timing it by itself");
  for (int timed = 0, in_vain = 0;
       !open.empty() && timed < kMostLinksTimedAgain && in_vain < kMostLinksTimedInVain; ++timed) {
    if (!confirm(comparisons[open[0]])) ++in_vain;
    open = find_open_links(comparisons);
  }
  if (!open.empty()) {
    ledger_.note_gap(
        fmt::format("{} in {} that seemed slow: only slower ones were timed by themselves",
                    counted(std::ssize(open), "more link"), name));
  }
  const Findings findings = blame_links(comparisons);
  // Links that seem slow only side by side are common; but not where others were slow alone too.
  if (!findings.empty()) {
    for (const std::size_t index : open) doubt(comparisons[index].link);
  }
  report(findings);
}

bool SpeedChecks::confirm(LinkComparison& slow) {
  using enum LinkComparison::Retiming;
  const auto [typical, fresh] = typical_.try_emplace({slow.typical.one.id, slow.typical.other.id});
  if (fresh) typical->second = time_alone(slow.typical);
  const std::optional<Link> usual = typical->second;
  const std::optional<Link> again = usual ? time_alone(slow.link) : std::nullopt;
  if (!usual || !again) {
    slow.retiming = failed;
    doubt(slow.link);
    return false;
  }
  slow = {*again, *usual, done};
  return is_slow(slow);
}

void SpeedChecks::doubt(const Link& link) {
  outcome_.doubtful.insert(outcome_.doubtful.end(), {link.one.id, link.other.id});
}

std::optional<Link> SpeedChecks::time_alone(const Link& link) {
  if (observer_.interruption() || ledger_.fit({link.one, link.other}).size() < 2)
    return std::nullopt;
  TrialSpec spec = as_experiment(completed_[0]);
  pb::Workload workload = *spec.workload;
  if (workload.has_collective()) {
    pb::Collective& collective = *workload.mutable_collective();
    collective.clear_operations();
    collective.add_operations(pb::Collective::SEND_RECEIVE);
    collective.set_smallest(collective.largest());
  }
  const Model model(workload);
  spec.workload = &workload;
  spec.model = &model;
  spec.members = {link.one, link.other};
  spec.experiment = "the link of " + name_replicas(ids_of(spec.members));
  set_rounds(spec, kFewestTimedRounds / 2);
  const TrialResult result = laboratory_.run({spec})[0];
  ledger_.add(result.findings);
  return result.completed ? std::optional(result.figures.links.at(0)) : std::nullopt;
}

void SpeedChecks::report(Findings findings) {
  for (pb::Finding& finding : findings) {
    finding.set_workload(completed_[0].spec.workload->name());
    outcome_.failed = outcome_.failed || finding.severity() == pb::Finding::ERROR;
  }
  ledger_.add(findings);
}

}  // namespace shakedown
