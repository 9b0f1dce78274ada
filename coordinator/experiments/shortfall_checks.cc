#include "coordinator/experiments/shortfall_checks.h"

#include <fmt/format.h>

#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr Seconds kLongEnough{3};
constexpr int kMostWavesOfLinks = 3;
constexpr int kMostWavesOfDevices = 16;
constexpr int kMostHostSearches = 8;

const pb::Measurement* find_in(const std::optional<Figures>& figures, const std::string& metric) {
  if (!figures) return nullptr;
  const auto found = std::ranges::find(figures->measurements, metric, &pb::Measurement::metric);
  return found == figures->measurements.end() ? nullptr : &*found;
}

}  // namespace

bool ShortfallChecks::Candidate::is_slow() const {
  return (has_own_floor && is_below_floor(measured)) || (peers && peers->outrun(measured));
}

ShortfallChecks::Outcome ShortfallChecks::run(const std::vector<Floor>& floors) && {
  std::map<std::pair<Area, std::string>, std::vector<Candidate>> by_metric;
  for (Candidate& one : find_candidates(floors)) {
    const bool lasted = one.area == Area::device && completed_[0].result.running >= kLongEnough;
    if (lasted || with_.builder.falls_short(one.area, one.of)) {
      one.peers.reset();
      if (one.is_slow()) report(one);
    } else {
      by_metric[{one.area, one.measured.metric()}].push_back(std::move(one));
    }
  }
  if (!by_metric.empty())
    with_.observer.on_note(completed_[0].spec.workload->name() +
                           ": a speed seems low; timing it again");
  for (auto& [metric, candidates] : by_metric) check(std::move(candidates));
  return std::move(outcome_);
}

std::vector<ShortfallChecks::Candidate> ShortfallChecks::find_candidates(
    const std::vector<Floor>& floors) const {
  std::vector<pb::Measurement> groups;
  for (const TrialRunner::Ended& trial : completed_) {
    std::ranges::copy_if(trial.result.figures.measurements, std::back_inserter(groups),
                         [](const pb::Measurement& one) { return one.metric() == kBusGbps; });
  }
  const GroupComparison like_groups(groups, with_.fleet.members(), with_.fleet.topology());
  std::vector<Candidate> candidates;
  for (const TrialRunner::Ended& trial : completed_) {
    for (const pb::Measurement& measured : trial.result.figures.measurements) {
      if (!is_below_floor(measured) && measured.metric() != kBusGbps) continue;
      Candidate one{measured};
      one.of = picked(with_.fleet.members(), measured.replicas());
      one.area = area_of(measured, one.of, with_.fleet.topology());
      one.has_own_floor =
          find_floor(floors, trial.spec.workload->name(), measured.metric()) == nullptr;
      if (measured.metric() == kBusGbps) one.peers = like_groups.peers_of(measured);
      if (one.is_slow() && !is_accounted_for(one)) candidates.push_back(std::move(one));
    }
  }
  std::ranges::stable_sort(candidates, {},
                           [](const Candidate& one) { return one.measured.ratio(); });
  return candidates;
}

// By a culprit among them, or by a slow link between two of them.
bool ShortfallChecks::is_accounted_for(const Candidate& one) const {
  const auto is_among = [&](std::uint32_t id) {
    return std::ranges::binary_search(one.measured.replicas(), id);
  };
  return !with_.builder.are_fit(one.of) ||
         std::ranges::any_of(with_.builder.findings(), [&](const F& known) {
           return known.kind() == F::STRAGGLER && known.severity() == F::ERROR &&
                  std::ranges::count_if(known.suspects(), is_among) >= 2;
         });
}

// Worst first, in waves in which nothing shares a host or the fabric. What the waves show is taken
// to hold for the rest.
void ShortfallChecks::check(std::vector<Candidate> candidates) {
  const Area area = candidates[0].area;
  bool confirmed = false;
  const int waves = area <= Area::host_link ? kMostWavesOfDevices : kMostWavesOfLinks;
  for (int count = 0; count < waves && !candidates.empty(); ++count) {
    std::set<std::string> busy;
    std::vector<Candidate> wave;
    std::erase_if(candidates, [&](const Candidate& one) {
      if (is_accounted_for(one)) return true;
      const bool crosses_hosts = by_host(one.of).size() > 1;
      if (area != Area::device &&
          ((crosses_hosts && !wave.empty()) || busy.contains(one.of[0].host)))
        return false;
      for (const Member& member : one.of) busy.insert(member.host);
      wave.push_back(one);
      return true;
    });
    confirmed = time_again(std::move(wave)) || confirmed;
  }
  const std::string& name = completed_[0].spec.workload->name();
  if (!confirmed && outcome_.doubtful.empty() && area != Area::device) {
    with_.builder.note_gap(fmt::format(
        "Paths that are shared in {}: some speeds were low side by side, and the lowest were right "
        "when timed alone",
        name));
  }
  for (const Candidate& one : candidates) {
    if (confirmed && !is_accounted_for(one)) report(one);
  }
}

bool ShortfallChecks::time_again(std::vector<Candidate> wave) {
  if (wave.empty()) return false;
  const std::vector<Members> groups = mapped(wave, &Candidate::of);
  const std::string metric = wave[0].measured.metric();
  const std::vector<std::optional<Figures>> figures = retest_.time_groups(metric, groups);
  bool any = false;
  for (std::size_t i = 0; i < wave.size(); ++i) {
    const pb::Measurement* again = find_in(figures[i], metric);
    if (again == nullptr) {
      for (const Member& member : groups[i]) outcome_.doubtful.push_back(member.id);
      continue;
    }
    wave[i].measured = *again;
    if (wave[i].is_slow()) report(wave[i]);
    any = any || wave[i].is_slow();
  }
  return any;
}

void ShortfallChecks::report(const Candidate& slow) {
  const Shortfall shortfall =
      make_shortfall(slow.measured, slow.of, with_.fleet.topology(), reasons_);
  if (!slow.peers || !slow.peers->outrun(slow.measured) ||
      (shortfall.reason && is_below_floor(slow.measured)))
    return outcome_.shortfalls.push_back(shortfall);
  outcome_.stragglers.emplace_back(
      slow.area, describe_slow_group(slow.measured, *slow.peers, slow.of, find_slow_hosts(slow)));
}

// Each host of a pair runs beside one of a group that was fast.
Members ShortfallChecks::find_slow_hosts(const Candidate& slow) {
  const std::vector<Members> hosts = by_host(slow.of);
  if (hosts.size() == 1) return slow.of;
  const std::vector<Members> partners = by_host(with_.builder.fit(slow.peers->fast));
  if (hosts.size() != 2 || partners.empty() || ++searches_ > kMostHostSearches) return {};
  std::vector<Members> culprits;
  for (const Members& host : hosts) {
    const auto partner = std::ranges::find_if(partners, [&](const Members& other) {
      return other[0].host != host[0].host && other.size() == host.size();
    });
    if (partner == partners.end()) return {};
    Members group = host;
    group.insert(group.end(), partner->begin(), partner->end());
    std::ranges::sort(group, {}, &Member::id);
    const std::optional<Figures> figures = retest_.time_groups(kBusGbps, {group})[0];
    const pb::Measurement* again = find_in(figures, kBusGbps);
    if (again != nullptr && slow.peers->outrun(*again)) culprits.push_back(host);
  }
  return culprits.size() == 1 ? culprits[0] : Members();
}

}  // namespace shakedown
