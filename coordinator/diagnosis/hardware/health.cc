#include "coordinator/diagnosis/hardware/health.h"

#include "coordinator/diagnosis/hardware/health_rules.h"

namespace shakedown {
namespace {

Signs look_for_signs(const Hardware& hardware, const Survey& survey, const RunState& run) {
  const std::vector<FabricPorts> ports = find_fabric_ports(hardware, survey);
  Signs signs;
  judge_missing_gpus(survey, signs);
  for (std::size_t at = 0; at < survey.size(); ++at) {
    judge_events(survey[at], ports[at], run, signs);
    judge_port_changes(survey[at], ports[at], run, signs);
    for (const SurveyedGpu& gpu : survey[at].gpus) {
      judge_heat(gpu, run, signs);
      judge_memory_health(gpu, signs);
      judge_nvlink_errors(gpu, signs);
    }
  }
  judge_pcie(survey, run, signs);
  judge_nvlink_states(survey, signs);
  judge_port_states(survey, ports, signs);
  judge_host_settings(hardware, survey, ports, run, signs);
  return signs;
}

}  // namespace

Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run) {
  const Survey survey = survey_of(hardware, members);
  return look_for_signs(hardware, survey, run).findings();
}

std::map<std::string, std::set<std::string>> find_health_gaps(const Hardware& hardware) {
  const Survey survey = survey_of(hardware, {});
  return look_for_signs(hardware, survey, {.is_over = true}).gaps();
}

}  // namespace shakedown
