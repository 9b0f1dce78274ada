#include "coordinator/experiments/speed_checks.h"

#include <fmt/format.h>

#include <cmath>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/experiments/shortfall_checks.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kFewestTimedRounds = 6;
constexpr Seconds kShortestTiming = 2s;
constexpr int kMostLinksTimedAgain = 32;
constexpr int kMostLinksTimedInVain = 8;

AreaFindings in_area(Area area, const Findings& findings) {
  return mapped(findings, [&](const F& finding) { return std::pair(area, finding); });
}

}  // namespace

SpeedChecks::Outcome SpeedChecks::run(const std::vector<Floor>& floors) && {
  if (completed_.empty()) return outcome_;
  for (const TrialRunner::Ended& trial : completed_)
    connections_.insert(trial.result.connections.begin(), trial.result.connections.end());
  retest_.emplace(with_, completed_[0]);
  check_devices();
  check_links();
  const auto [shortfalls, stragglers, doubtful] =
      ShortfallChecks(with_, *retest_, completed_, reasons_).run(floors);
  report(stragglers);
  report(shortfalls);
  append(outcome_.doubtful, doubtful);
  return outcome_;
}

void SpeedChecks::check_devices() {
  std::vector<Timing> timings;
  for (const TrialRunner::Ended& trial : completed_) append(timings, trial.result.timings);
  const Speeds first = judge(timings);
  outcome_.compared = first.compared;
  if (first.findings.empty()) return;

  with_.observer.on_note(completed_[0].spec.workload->name() +
                         ": a replica seems slow; measuring again");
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
  report(in_area(completed_[0].spec.model->kind->times_host_link ? Area::host_link : Area::device,
                 confirmed));
}

Speeds SpeedChecks::judge(std::vector<Timing> timings) const {
  std::erase_if(timings, [&](const Timing& timing) {
    return with_.fleet.shares_gpu(timing.member.id) ||
           with_.builder.falls_short(Area::device, {timing.member}, true);
  });
  return judge_speeds(timings, with_.fleet.on_cpu(), *completed_[0].spec.model->kind);
}

// None if any trial did not complete.
std::vector<Timing> SpeedChecks::time_devices_again() {
  std::vector<TrialSpec> specs;
  for (const TrialRunner::Ended& trial : completed_) {
    const Members fit = with_.builder.fit(trial.spec.members);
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
  for (const TrialResult& result : with_.experiments.run(specs)) {
    with_.builder.add(result.findings);
    append(timings, result.timings);
    completed = completed && result.completed;
  }
  return completed ? timings : std::vector<Timing>();
}

// Pairs that swap data at the same time can share a path, so the second measurement is of one at a
// time.
void SpeedChecks::check_links() {
  std::vector<Link> links;
  for (const TrialRunner::Ended& trial : completed_) {
    for (const Link& link : trial.result.figures.links) {
      const Members ends = {link.one, link.other};
      const Area area = area_between(ends, with_.fleet.topology());
      if (with_.builder.are_fit(ends) && !with_.builder.falls_short(area, ends, true))
        links.push_back(link);
    }
  }
  LinkComparisons comparisons = compare_links(links, with_.fleet.topology());
  if (std::ranges::none_of(comparisons, is_slow)) return;
  const std::string& name = completed_[0].spec.workload->name();
  with_.observer.on_note(name + ": a link seems slow; measuring it again, alone");
  check_ports(comparisons);
  std::vector<std::size_t> open = find_open_links(comparisons);
  for (int timed = 0, in_vain = 0;
       !open.empty() && timed < kMostLinksTimedAgain && in_vain < kMostLinksTimedInVain; ++timed) {
    if (!confirm(comparisons[open[0]])) ++in_vain;
    open = find_open_links(comparisons);
  }
  if (!open.empty()) {
    with_.builder.note_gap(
        fmt::format("{} in {} that seemed slow: only slower ones were timed by themselves",
                    counted(std::ssize(open), "more link"), name));
  }
  const AreaFindings findings = blame_links(comparisons);
  // Links that seem slow only side by side are common; but not where others were slow alone too.
  if (!findings.empty()) {
    for (const std::size_t index : open) doubt(comparisons[index].link);
  }
  report(findings);
}

// Takes out the links that slow ports account for.
void SpeedChecks::check_ports(LinkComparisons& links) {
  const SlowPorts slow = find_slow_ports(
      links, with_.fleet.topology(), connections_, [&](const std::vector<TestLink>& probes) {
        return mapped(retest_->time_links(probes), [](const std::optional<Link>& link) {
          return link ? std::optional(link->milliseconds) : std::nullopt;
        });
      });
  std::erase_if(links, [&](const LinkComparison& one) {
    return one.link.path.is_rdma() &&
           (slow.replicas.contains(one.link.one.id) || slow.replicas.contains(one.link.other.id));
  });
  report(in_area(Area::network, slow.findings));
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
  return retest_->time_links({{link.one, link.other}})[0];
}

// Each gets its parts, and its reason if there is one.
void SpeedChecks::report(const AreaFindings& findings) {
  Findings stragglers;
  Shortfalls of_power_limits;
  for (auto [area, finding] : findings) {
    const Members named =
        picked(with_.fleet.members(),
               finding.replicas().empty() ? finding.suspects() : finding.replicas());
    const std::optional<SlowReason> reason = reasons_.find(area, named);
    if (reason && reason->id == SlowReason::Id::power_limit) {
      of_power_limits.push_back({area, named, finding.summary(), 0, finding.severity(), reason});
      continue;
    }
    if (reason) explain_by(finding, *reason);
    for (const Member& member : finding.parts().empty() ? named : Members()) {
      for (const std::string& part : name_parts(member, area, with_.fleet.topology(), connections_))
        add_part(finding, part);
    }
    finding.set_workload(completed_[0].spec.workload->name());
    outcome_.failed = outcome_.failed || finding.severity() == F::ERROR;
    stragglers.push_back(std::move(finding));
  }
  with_.builder.add(stragglers);
  report(of_power_limits);
}

void SpeedChecks::report(Shortfalls shortfalls) {
  for (Shortfall& one : shortfalls) {
    one.workload = completed_[0].spec.workload->name();
    one.setting = completed_[0].spec.setting;
    outcome_.failed = outcome_.failed || one.severity == F::ERROR;
  }
  with_.builder.add_shortfalls(shortfalls);
}

}  // namespace shakedown
