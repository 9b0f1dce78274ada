// A comparison for programs. docs/compare.md lists the fields, so they are only ever added.
#include <array>
#include <nlohmann/json.hpp>

#include "base/ranges.h"
#include "coordinator/report/comparison/comparison.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;

template <class Enum, class... Names>
const char* word_for(Enum value, Names... names) {
  return std::array{names...}.at(static_cast<std::size_t>(value));
}

Json strings(const google::protobuf::RepeatedPtrField<std::string>& list) {
  return std::vector<std::string>(list.begin(), list.end());
}

Json run_json(const pb::Report& report) {
  return {{"run_id", report.run_id()},
          {"title", report.title()},
          {"verdict", pb::Verdict_Name(report.verdict())},
          {"version", report.version()}};
}

Json host_json(const Comparison::Host& one) {
  return {{"host", one.host}, {"before", one.before}, {"after", one.after}, {"worse", one.worse}};
}

Json board_json(const pb::DeviceInfo* device, pb::Verdict verdict) {
  if (device == nullptr) return nullptr;
  return {{"device", device->device()},
          {"serial", device->serial()},
          {"model", device->model()},
          {"host", device->host()},
          {"index", device->index()},
          {"pci", device->pci()},
          {"verdict", pb::Verdict_Name(verdict)}};
}

Json device_json(const Comparison::Device& one) {
  return {{"change", word_for(one.change, "VERDICT", "WENT", "REPLACED", "MOVED", "CAME")},
          {"before", board_json(one.before, one.verdict_before)},
          {"after", board_json(one.after, one.verdict_after)},
          {"worse", one.worse}};
}

Json finding_json(const Comparison::Finding& one) {
  const pb::Finding& finding = *one.finding;
  return {{"change", word_for(one.change, "NEW", "SAME", "GONE")},
          {"kind", pb::Finding::Kind_Name(finding.kind())},
          {"severity", pb::Finding::Severity_Name(finding.severity())},
          {"cause", pb::Finding::Cause_Name(finding.cause())},
          {"workload", finding.workload()},
          {"summary", finding.summary()},
          {"hosts", strings(finding.hosts())},
          {"places", one.places},
          {"note", one.note}};
}

Json setting_json(const Comparison::Setting& one) {
  return {{"name", one.name}, {"before", one.before}, {"after", one.after}, {"places", one.places}};
}

Json counter_json(const Comparison::Counter& one) {
  return {{"name", one.name}, {"place", one.place}, {"before", one.before}, {"after", one.after}};
}

Json workload_json(const Comparison::Workload& one) {
  return {{"workload", one.workload},
          {"metric", one.metric},
          {"compared", one.compared},
          {"before", one.before},
          {"after", one.after},
          {"ratio", one.ratio},
          {"lowest_ratio", one.lowest_ratio}};
}

Json speed_json(const Comparison::Speed& one) {
  return {{"change", word_for(one.change, "ERROR", "WARNING", "FASTER")},
          {"workload", one.workload},
          {"metric", one.metric},
          {"place", one.place},
          {"devices", strings(one.measured->devices())},
          {"before", one.before},
          {"after", one.measured->value()},
          {"ratio", one.ratio}};
}

}  // namespace

std::string comparison_json(const Comparison& comparison) {
  const Json all = {{"outcome", word_for(comparison.outcome, "NOT_WORSE", "WORSE", "NOT_COMPARED")},
                    {"reasons", comparison.reasons},
                    {"before", run_json(*comparison.before)},
                    {"after", run_json(*comparison.after)},
                    {"hosts", mapped(comparison.hosts, host_json)},
                    {"devices", mapped(comparison.devices, device_json)},
                    {"findings", mapped(comparison.findings, finding_json)},
                    {"settings", mapped(comparison.settings, setting_json)},
                    {"counters", mapped(comparison.counters, counter_json)},
                    {"workloads", mapped(comparison.workloads, workload_json)},
                    {"speeds", mapped(comparison.speeds, speed_json)},
                    {"not_compared", comparison.not_compared},
                    {"notes", comparison.notes}};
  return all.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shakedown
