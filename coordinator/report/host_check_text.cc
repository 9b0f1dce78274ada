#include <fmt/format.h>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/host_check.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

std::string checked_place(const F& finding, const std::string& host) {
  if (finding.parts().empty()) return host;
  if (finding.parts_size() == 1) return finding.parts(0);
  return fmt::format("{} and {} more", finding.parts(0), finding.parts_size() - 1);
}

std::string check_headline(const pb::Report& report) {
  const std::string& host = report.hosts(0).host();
  if (report.verdict() == pb::FAIL) {
    const F& worst = report.findings(0);
    return fmt::format("{} on {}: {}", F::Kind_Name(worst.kind()), checked_place(worst, host),
                       worst.summary());
  }
  if (!report.inconclusive().empty()) return host + ": " + report.inconclusive(0);
  return fmt::format(
      "{}: {}, {}", host, counted(report.devices_size(), "GPU"),
      report.findings().empty() ? "no fault found" : counted(report.findings_size(), "warning"));
}

std::string describe_checked(const pb::Report& report, const F& finding) {
  std::string text =
      paragraph(finding.summary(), finding.severity() == F::ERROR ? "  Error: " : "  Warning: ");
  if (finding.cause() == F::ENVIRONMENT)
    text += paragraph("the set-up, not the hardware. " + finding.explanation(), "  Cause: ");
  const auto parts = shortened({finding.parts().begin(), finding.parts().end()});
  if (!parts.empty()) text += paragraph(fmt::format("{}", fmt::join(parts, ", ")), "  Parts: ");
  if (blames_hardware(finding) && finding.replicas_size() == 1) {
    const pb::DeviceInfo& gpu = report.devices(static_cast<int>(finding.replicas(0)));
    text += paragraph(gpu.device() + (gpu.has_pci() ? ", PCI " + gpu.pci() : "") +
                          (gpu.has_serial() ? ", serial " + gpu.serial() : ""),
                      "  Device: ");
  }
  return text + paragraph(finding.action(), "  Do this: ");
}

}  // namespace

std::string describe_host_check(const pb::Report& report) {
  std::string text = fmt::format("{}  {}\n", pb::Verdict_Name(report.verdict()),
                                 printable(check_headline(report)));
  for (const F& finding : report.findings()) text += "\n" + describe_checked(report, finding);
  if (!report.not_covered().empty()) text += "\n  Not covered:\n";
  for (const std::string& gap : report.not_covered()) text += paragraph(gap, "  - ");
  return text;
}

}  // namespace shakedown
