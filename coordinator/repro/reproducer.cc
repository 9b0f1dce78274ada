#include "coordinator/repro/reproducer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/planning/cycles.h"
#include "coordinator/repro/mark.h"
#include "proto/nccl.h"
#include "proto/protocol.h"
#include "workloads/graph/packing.h"
#include "workloads/graph/plain.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

std::string describe_device(const pb::Report& report, const pb::Finding& finding) {
  const std::string& id = report.replicas(static_cast<int>(finding.replicas(0))).device();
  const auto device = std::ranges::find(report.devices(), id, &pb::DeviceInfo::device);
  if (device == report.devices().end()) return "Shakedown " + report.version();
  std::string text = is_gpu(id) ? fmt::format("GPU: {}, compute capability {}", device->model(),
                                              device->architecture())
                                : "CPU: " + device->model();
  const std::map<std::string, std::string> sorted(device->libraries().begin(),
                                                  device->libraries().end());
  for (const auto& [library, version] : sorted) text += fmt::format(", {} {}", library, version);
  return fmt::format("{}; Shakedown {}", text, report.version());
}

std::string unused_name(const pb::Report& report) {
  const auto earlier = std::ranges::count_if(report.findings(), &pb::Finding::has_reproducer);
  return earlier == 0 ? "repro" : fmt::format("repro-{}", earlier + 1);
}

}  // namespace

pb::Reproducer write_reproducer(const pb::Report& report, const pb::Finding& finding,
                                const pb::Nccl& nccl, const FailingCase& failing,
                                const std::optional<Remedy>& fix) {
  pb::Reproducer reproducer;
  reproducer.set_name(unused_name(report));
  reproducer.set_layers(failing.train.layers_size());
  reproducer.set_replicas(failing.replicas);
  if (fix) reproducer.set_fix(fix->advice);

  std::vector<std::string> notes = {
      fmt::format("The smallest case of {} in run {}.", finding.workload(), report.run_id()),
      finding.summary() + "."};
  if (!finding.error().empty()) notes.push_back("Error: " + finding.error());
  notes.push_back(describe_device(report, finding));
  const std::optional<Misalignment> hazard =
      find_misalignment(build_graph(failing.train), finding.layer());
  if (hazard && finding.kind() == F::MISALIGNED_ACCESS) notes.push_back(describe(*hazard));
  for (const std::string& fault : report.injected())
    notes.push_back("That run had a fault injected on purpose: " + fault);

  pb::Workload workload;
  workload.set_name(reproducer.name());
  workload.set_steps(rounds_for(finding.step() + 1) * kStepsPerRound);
  *workload.mutable_train() = tidy_up(failing.train);
  if (nccl.ByteSizeLong() > 0) *workload.mutable_nccl() = nccl;
  std::vector<std::string> for_yaml = notes;
  for_yaml.push_back(fmt::format("shakedown run {}.yaml --replicas {} --seed {}", reproducer.name(),
                                 failing.replicas,
                                 seed_of_cycle(report.seed(), report.schedule().cycle())));
  if (fix) for_yaml.push_back(fmt::format("To make it pass, {}.", fix->advice));
  reproducer.set_workload(kReproducerMark + ("\n" + as_comment(for_yaml)) + to_yaml(workload));

  notes.push_back(fmt::format("Shakedown saw this model fail{}. It has not run this script.",
                              fix ? ", and pass with the fix" : ""));
  for (const auto& [name, value] : nccl_variables(nccl))
    notes.push_back(fmt::format("It ran with {}={}", name, value));
  if (fix) notes.push_back(fmt::format("Give --fix to {}.", fix->advice));
  reproducer.set_script(to_pytorch({failing, fix ? std::optional(fix->train) : std::nullopt,
                                    report.devices_size() == 1, workload.steps(), notes}));
  return reproducer;
}

}  // namespace shakedown
