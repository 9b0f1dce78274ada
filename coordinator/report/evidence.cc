#include "coordinator/report/evidence.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <array>
#include <cmath>
#include <map>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/planning/cycles.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr const char* kWorkloadFile = "workload.yaml";

// The run's faults of that replica that last, as they are to be given to a run's first replica.
std::vector<std::string> lasting_faults(const pb::Report& report, std::uint32_t replica) {
  std::vector<std::string> faults;
  for (const std::string& fault : report.injected()) {
    for (const char* kind : {"stuck", "flaky", "bad-sm"}) {
      const std::string start = fmt::format("{}:replica={},step=", kind, replica);
      if (fault.starts_with(start))
        faults.push_back(
            fmt::format("{}:replica=0,step=0{}", kind,
                        fault.substr(std::min(fault.find(',', start.size()), fault.size()))));
    }
  }
  return faults;
}

// It allows for ten times the mean distance between two wrong calls.
std::string command_for(const pb::Report& report, const F& finding) {
  constexpr double kLeastSeconds = 180;
  const pb::Repeats& repeats = finding.repeats();
  std::vector<std::string> words = {"shakedown", "run", kWorkloadFile, "--seed",
                                    std::to_string(seed_of_cycle(report.seed(), finding.cycle()))};
  if (on_cpu(report)) append(words, std::array{"--backend", "cpu"});
  if (repeats.wrong_calls() > 0) {
    const double share = 10 / static_cast<double>(repeats.wrong_calls());
    const double calls = std::max(100.0, std::ceil(share * static_cast<double>(repeats.calls())));
    const double seconds = std::max(kLeastSeconds, std::ceil(10 * share * repeats.seconds()));
    append(words, std::array<std::string, 4>{"--repeats", fmt::format("{:.0f}", calls),
                                             "--diagnose-for", fmt::format("{:.0f}s", seconds)});
  }
  for (const std::string& fault : lasting_faults(report, finding.replicas(0)))
    append(words, std::array<std::string, 2>{"--inject", fault});
  return shell_words(words);
}

std::string readings_csv(const pb::Repeats& repeats) {
  std::string text = "seconds,celsius,memory_celsius,watts,sm_mhz,memory_mhz,throttle_reasons\n";
  const auto cell = [](bool known, auto value) { return known ? fmt::format("{}", value) : ""; };
  for (const pb::Repeats::Reading& reading : repeats.readings()) {
    const pb::GpuSample& one = reading.sample();
    text += fmt::format(
        "{:.1f},{},{},{},{},{},{}\n", reading.seconds(), cell(one.has_celsius(), one.celsius()),
        cell(one.has_memory_celsius(), one.memory_celsius()), cell(one.has_watts(), one.watts()),
        cell(one.has_sm_mhz(), one.sm_mhz()), cell(one.has_memory_mhz(), one.memory_mhz()),
        cell(one.has_throttle_reasons(), one.throttle_reasons()));
  }
  return text;
}

std::string identify(const pb::DeviceInfo& device) {
  std::string text;
  const auto line = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) text += printable(fmt::format("  {:<14}{}", name, value)) + "\n";
  };
  line("model", device.model());
  line("serial", device.serial());
  line("UUID", device.device());
  line("VBIOS", device.vbios());
  line("host", device.host());
  line("PCI address", device.pci());
  for (const auto& [name, version] :
       std::map<std::string, std::string>(device.libraries().begin(), device.libraries().end()))
    line(name, version);
  return text;
}

std::string readme(const pb::Report& report, const F& finding, const pb::DeviceInfo& device) {
  std::string text = printable(
      fmt::format("Wrong results of one device: Shakedown {}, run {}, {}", report.version(),
                  report.run_id(), google::protobuf::util::TimeUtil::ToString(report.started())));
  text += "\n\n";
  if (!report.injected().empty())
    text +=
        "THIS IS A TEST. The run had an injected fault, so it is no evidence against the "
        "device.\n\n";
  text += "The device\n\n" + identify(device) + "\nThe fault\n\n" +
          describe_finding(report, finding, "");
  text += fmt::format(
      "\nTo see it again, run this in this folder{}. It then exits with 1.\n\n  {}\n",
      finding.repeats().wrong_calls() > 0 ? "" : ", beside two healthy devices of the same model",
      command_for(report, finding));
  return text +
         "\nfinding.json has the same facts, and the device's error counters. telemetry.csv has "
         "its\n"
         "sensors while it repeated the operation.\n";
}

}  // namespace

std::string evidence_folder(const pb::Finding& finding) {
  if (finding.cause() != F::DEVICE || !finding.has_repeats() || finding.replicas().empty())
    return "";
  return fmt::format("evidence-replica-{}", finding.replicas(0));
}

// It says nothing of the cluster's other devices.
std::vector<std::pair<std::string, std::string>> evidence_files(const pb::Report& report,
                                                                const pb::Finding& finding) {
  const std::string& id = report.replicas(static_cast<int>(finding.replicas(0))).device();
  const auto found = std::ranges::find(report.devices(), id, &pb::DeviceInfo::device);
  pb::Report part;
  part.set_run_id(report.run_id());
  part.set_verdict(pb::FAIL);
  part.set_version(report.version());
  part.set_seed(report.seed());
  *part.mutable_started() = report.started();
  *part.mutable_injected() = report.injected();
  *part.add_findings() = finding;
  *part.add_devices() = found == report.devices().end() ? pb::DeviceInfo() : *found;
  return {{"README.txt", readme(report, finding, part.devices(0))},
          {"finding.json", to_json(part)},
          {"telemetry.csv", readings_csv(finding.repeats())},
          {kWorkloadFile, finding.repeats().workload()}};
}

}  // namespace shakedown
