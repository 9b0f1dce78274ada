#include "coordinator/report/out/result_files.h"

#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/metrics.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

constexpr std::string_view kPrevious = ".previous";

}  // namespace

ResultFiles files_of(const pb::Report& report) {
  ResultFiles files = {{kReportName, to_json(report)}};
  std::set<std::string> named;
  for (const pb::Finding& finding : report.findings()) {
    const pb::Reproducer& reproducer = finding.reproducer();
    if (!is_reproducer_name(reproducer.name() + ".yaml") || !named.insert(reproducer.name()).second)
      continue;
    files.push_back({reproducer.name() + ".yaml", reproducer.workload()});
    if (!reproducer.script().empty())
      files.push_back({reproducer.name() + ".py", reproducer.script()});
  }
  for (const auto& [name, verdict] : {std::pair{"bad-hosts.txt", pb::FAIL},
                                      {"untested-hosts.txt", pb::INCONCLUSIVE},
                                      {"good-hosts.txt", pb::PASS}}) {
    std::string lines;
    for (const pb::HostResult& host : report.hosts()) {
      if (host.verdict() == verdict) lines += printable(host.host()) + "\n";
    }
    files.push_back({name, lines});
  }
  return files;
}

ResultFiles views_of(const pb::Report& report, pb::RunSummary::State state, pb::Records records) {
  pb::PageData page_data;
  *page_data.mutable_status() = make_status(summarise_run(report, state), report);
  page_data.mutable_records()->Swap(records.mutable_records());
  Metrics metrics;
  metrics.add_run(page_data.status());
  return {{"junit.xml", to_junit(report)},
          {"metrics.prom", metrics.text()},
          {"ocp.jsonl", to_ocp(report)},
          {"report.html", make_report_page(page_data, report)}};
}

std::string log_name(std::uint32_t replica) { return fmt::format("replica-{}.log", replica); }

bool is_log_name(const std::string& name) {
  const std::size_t digits = name.find_first_of("0123456789");
  return digits != std::string::npos && name == log_name(std::strtoul(&name[digits], nullptr, 10));
}

// A report may come from another machine, so no other name of its becomes part of a path.
bool is_reproducer_name(const std::string& name) {
  const std::size_t end = name.find_first_not_of("-0123456789", 5);
  return name.starts_with("repro") && end != std::string::npos &&
         (name.substr(end) == ".yaml" || name.substr(end) == ".py");
}

std::string previous_name(const std::string& name) {
  return std::string(name).insert(name.rfind('.'), kPrevious);
}

std::string original_name(std::string name) {
  const std::size_t at = name.find(kPrevious);
  return at == std::string::npos ? name : name.erase(at, kPrevious.size());
}

}  // namespace shakedown
