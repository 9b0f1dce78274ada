#include "coordinator/diagnosis/health/health.h"

#include <fmt/ranges.h>

#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

Symptoms find_symptoms(const Hardware& hardware, const Survey& survey, const RunState& run) {
  const std::vector<FabricPorts> ports = find_fabric_ports(hardware, survey);
  Symptoms symptoms;
  judge_missing_gpus(survey, symptoms);
  for (std::size_t at = 0; at < survey.size(); ++at) {
    judge_events(survey[at], ports[at], run, symptoms);
    judge_port_changes(survey[at], ports[at], run, symptoms);
    for (const SurveyedGpu& gpu : survey[at].gpus) {
      judge_heat(gpu, run, symptoms);
      judge_memory_health(gpu, symptoms);
      judge_nvlink_errors(gpu, symptoms);
    }
  }
  judge_pcie(survey, run, symptoms);
  judge_nvlink_states(survey, symptoms);
  judge_port_states(survey, ports, symptoms);
  judge_host_settings(hardware, survey, ports, run, symptoms);
  return symptoms;
}

}  // namespace

Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run) {
  const Survey survey = survey_of(hardware, members);
  return find_symptoms(hardware, survey, run).findings();
}

std::vector<std::string> hardware_gaps(const Hardware& hardware) {
  constexpr std::size_t kMostNamed = 4;
  const Survey survey = survey_of(hardware, {});
  auto all = find_symptoms(hardware, survey, {.is_over = true}).gaps();
  all.insert(hardware.unread().begin(), hardware.unread().end());
  std::vector<std::string> gaps;
  gaps.reserve(all.size());
  for (const auto& [gap, hosts] : all) {
    gaps.push_back(hosts.size() > kMostNamed
                       ? fmt::format("{} (on {} hosts)", gap, hosts.size())
                       : fmt::format("{} (on {})", gap, fmt::join(hosts, ", ")));
  }
  return gaps;
}

}  // namespace shakedown
