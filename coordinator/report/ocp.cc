#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using google::protobuf::util::TimeUtil;
using Json = nlohmann::ordered_json;

std::string id_of_host(const std::string& host) { return "host:" + host; }

std::string unit_of(const std::string& metric) {
  if (metric.ends_with("gbps")) return "GB/s";
  if (metric.ends_with("tflops")) return "TFLOP/s";
  if (metric.ends_with("percent")) return "%";
  return metric == "watts" ? "W" : "";
}

const char* type_of(pb::Verdict verdict) {
  return verdict == pb::PASS ? "PASS" : verdict == pb::FAIL ? "FAIL" : "UNKNOWN";
}

Json describe_dut(const pb::Report& report) {
  Json hardware = Json::array();
  for (const pb::HostResult& host : report.hosts()) {
    hardware.push_back({{"hardwareInfoId", id_of_host(host.host())},
                        {"name", host.host()},
                        {"partType", "host"},
                        {"computerSystem", host.host()}});
  }
  std::set<std::pair<std::string, std::string>> libraries;
  for (const pb::DeviceInfo& device : report.devices()) {
    Json one = {{"hardwareInfoId", device.device()},
                {"name", device.model()},
                {"partType", is_gpu(device.device()) ? "GPU" : "CPU"},
                {"computerSystem", device.host()}};
    if (device.has_pci()) one["location"] = device.pci();
    if (device.has_serial()) one["serialNumber"] = device.serial();
    if (device.has_vbios()) one["version"] = device.vbios();
    hardware.push_back(std::move(one));
    for (const auto& [name, version] : device.libraries()) libraries.emplace(name, version);
  }
  Json software = Json::array();
  for (const auto& [name, version] : libraries) {
    software.push_back({{"softwareInfoId", std::to_string(software.size())},
                        {"name", name},
                        {"version", version},
                        {"softwareType", "SYSTEM"}});
  }
  return {{"dutInfoId", report.run_id()},
          {"name", report.hosts_size() == 1 ? report.hosts(0).host()
                                            : counted(report.hosts_size(), "host")},
          {"hardwareInfos", hardware},
          {"softwareInfos", software}};
}

Json list_criteria(const pb::Report& report) {
  Json all = Json::array();
  for (const pb::Criterion& criterion : report.criteria())
    all.push_back(Json::parse(to_json(criterion, false)));
  return all;
}

class OcpWriter {
 public:
  explicit OcpWriter(const pb::Report& report)
      : report_(report),
        started_(report.has_started() ? report.started() : TimeUtil::GetCurrentTime()) {
    for (const pb::DeviceInfo& device : report.devices()) devices_.insert(device.device());
    for (const F& finding : report.findings()) unwritten_.push_back(&finding);
  }

  std::string write() && {
    add("schemaVersion", {{"major", 2}, {"minor", 0}});
    add_to_run("testRunStart",
               {{"name", "shakedown"},
                {"version", report_.version()},
                {"commandLine", report_.command().empty() ? "shakedown run " + report_.title()
                                                          : command_line_of(report_)},
                {"parameters",
                 {{"run_id", report_.run_id()},
                  {"seed", std::to_string(report_.seed())},
                  {"criteria", list_criteria(report_)},
                  {"injected", std::vector(report_.injected().begin(), report_.injected().end())}}},
                {"dutInfo", describe_dut(report_)}});
    for (const pb::WorkloadResult& result : report_.workloads()) add_workload(result);
    seconds_ = std::max(seconds_, report_.seconds());
    add_hosts();
    for (const std::string& gap : report_.not_covered())
      add_to_run("log", {{"severity", "WARNING"}, {"message", "Not covered: " + gap}});
    for (const std::string& why : report_.inconclusive())
      add_to_run("error", {{"symptom", "shakedown-inconclusive"}, {"message", why}});
    const bool decided = report_.verdict() != pb::INCONCLUSIVE;
    add_to_run("testRunEnd", {{"status", decided ? "COMPLETE" : "ERROR"},
                              {"result", decided ? type_of(report_.verdict()) : "NOT_APPLICABLE"}});
    return std::move(text_);
  }

 private:
  void add(const char* kind, Json artifact) {
    const auto time = started_ + TimeUtil::MillisecondsToDuration(std::llround(1e3 * seconds_));
    const Json line = {{kind, std::move(artifact)},
                       {"sequenceNumber", lines_++},
                       {"timestamp", TimeUtil::ToString(time)}};
    text_ += line.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
  }
  void add_to_run(const char* kind, Json artifact) {
    add("testRunArtifact", {{kind, std::move(artifact)}});
  }
  void add_to_step(const char* kind, Json artifact) {
    add("testStepArtifact", {{"testStepId", std::to_string(step_)}, {kind, std::move(artifact)}});
  }

  void add_measurement(const std::string& name, double value, const std::string& unit,
                       Json more = Json::object()) {
    if (!std::isfinite(value)) return;
    more["name"] = name;
    more["value"] = value;
    if (!unit.empty()) more["unit"] = unit;
    add_to_step("measurement", std::move(more));
  }

  void add_workload(const pb::WorkloadResult& result) {
    add_to_step("testStepStart", {{"name", name_of(result)}});
    seconds_ += result.seconds();
    add_measurement("steps", result.steps(), "");
    add_measurement("checked_bytes", static_cast<double>(result.checked_bytes()), "B");
    if (result.has_step_ms()) add_measurement("step_ms", result.step_ms(), "ms");
    for (const pb::Measurement& one : result.measurements()) {
      if (is_standard(one)) continue;
      Json more = {
          {"metadata", {{"replicas", std::vector(one.replicas().begin(), one.replicas().end())}}}};
      if (one.devices_size() == 1) more["hardwareInfoId"] = one.devices(0);
      if (one.has_expected()) more["metadata"]["expected"] = one.expected();
      if (one.has_floor())
        more["validators"] = {
            {{"name", "floor"}, {"type", "GREATER_THAN_OR_EQUAL"}, {"value", one.floor()}}};
      add_measurement(one.metric(), one.value(), unit_of(one.metric()), std::move(more));
    }
    std::erase_if(unwritten_, [&](const F* finding) {
      const bool own =
          finding->workload() == result.name() && finding->setting() == result.setting();
      if (own) add_finding(*finding);
      return own;
    });
    if (result.verdict() == pb::PASS)
      add_to_step("diagnosis", {{"verdict", "shakedown-workload-pass"}, {"type", "PASS"}});
    end_step(result.verdict() != pb::INCONCLUSIVE ? "COMPLETE"
             : result.trials().empty()            ? "SKIP"
                                                  : "ERROR");
  }

  void add_hosts() {
    add_to_step("testStepStart", {{"name", "hosts"}});
    for (const F* finding : unwritten_) add_finding(*finding);
    for (const pb::DeviceInfo& device : report_.devices()) {
      if (device.health().has_max_celsius())
        add_measurement("max_celsius", device.health().max_celsius(), "Cel",
                        {{"hardwareInfoId", device.device()}});
    }
    for (const pb::HostResult& host : report_.hosts()) {
      add_to_step("diagnosis",
                  {{"verdict", "shakedown-host-" + lower_case(pb::Verdict_Name(host.verdict()))},
                   {"type", type_of(host.verdict())},
                   {"hardwareInfoId", id_of_host(host.host())}});
    }
    end_step("COMPLETE");
  }

  // The hardware that is at fault, which for a cause in software is none.
  std::set<std::string> parts_of(const F& finding) const {
    std::set<std::string> parts;
    if (!blames_hardware(finding)) return parts;
    for (const std::uint32_t id : finding.replicas()) {
      const pb::ReplicaResult& replica = report_.replicas(static_cast<int>(id));
      const bool own =
          !about(finding).is(FindingKind::kWholeHost) && devices_.contains(replica.device());
      parts.insert(own ? replica.device() : id_of_host(replica.host()));
    }
    if (parts.empty()) {
      for (const std::string& host : finding.hosts()) parts.insert(id_of_host(host));
    }
    return parts;
  }

  void add_finding(const F& finding) {
    const std::string message = describe_briefly(report_, finding) + " " + finding.action();
    if (finding.severity() == F::WARNING)
      return add_to_step("log", {{"severity", "WARNING"}, {"message", message}});
    std::string verdict = "shakedown-" + lower_case(F::Kind_Name(finding.kind()));
    std::ranges::replace(verdict, '_', '-');
    Json diagnosis = {{"verdict", verdict}, {"type", "FAIL"}, {"message", message}};
    const std::set<std::string> parts = parts_of(finding);
    if (parts.empty()) add_to_step("diagnosis", diagnosis);
    for (const std::string& part : parts) {
      diagnosis["hardwareInfoId"] = part;
      add_to_step("diagnosis", diagnosis);
    }
  }

  void end_step(const char* status) {
    add_to_step("testStepEnd", {{"status", status}});
    ++step_;
  }

  const pb::Report& report_;
  google::protobuf::Timestamp started_;
  std::set<std::string> devices_;
  std::vector<const F*> unwritten_;
  std::string text_;
  double seconds_ = 0;
  int lines_ = 0;
  int step_ = 0;
};

}  // namespace

std::string to_ocp(const pb::Report& report) { return OcpWriter(report).write(); }

}  // namespace shakedown
