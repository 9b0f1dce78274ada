#include "coordinator/diagnosis/health/health.h"

#include <fmt/ranges.h>

#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

Symptoms find_symptoms(const HealthContext& context) {
  Symptoms symptoms;
#define SHAKEDOWN_RUN(name) health_rules::name(context, symptoms);
  SHAKEDOWN_HEALTH_RULES(SHAKEDOWN_RUN)
#undef SHAKEDOWN_RUN
  return symptoms;
}

}  // namespace

Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run) {
  const HealthContext context{hardware, view_hosts(hardware, members), run};
  return find_symptoms(context).findings();
}

std::vector<std::string> hardware_gaps(const Hardware& hardware, const RunState& run) {
  constexpr std::size_t kMostNamed = 4;
  auto all = find_symptoms({hardware, view_hosts(hardware, {}), run}).gaps();
  all.insert(hardware.unread().begin(), hardware.unread().end());
  std::vector<std::string> gaps;
  gaps.reserve(all.size());
  for (const auto& [gap, hosts] : all) {
    gaps.push_back(run.is_check ? gap
                   : hosts.size() > kMostNamed
                       ? fmt::format("{} (on {} hosts)", gap, hosts.size())
                       : fmt::format("{} (on {})", gap, fmt::join(hosts, ", ")));
  }
  return gaps;
}

}  // namespace shakedown
