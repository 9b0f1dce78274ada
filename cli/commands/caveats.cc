#include "base/ranges.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/verdict/coverage.h"

namespace shakedown {

std::string describe_list(const std::string& heading, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  std::string text = "\n" + wrap(heading, "", "");
  for (const std::string& item : items) text += wrap(item, "  - ", "    ");
  return text;
}

std::string describe_caveats(const pb::Workload& workload) {
  const std::vector<std::string> omissions = find_omissions(workload);
  const std::vector<std::string> changes = filtered(
      workload.approximated(), [&](const std::string& one) { return !contains(omissions, one); });
  const bool can_pass = omissions.empty() && workload.hazards().empty();
  return describe_list("Hazards. These are bugs in the model, and with them no run will pass:",
                       {workload.hazards().begin(), workload.hazards().end()}) +
         describe_list("Left out, so that a run that finds nothing will be INCONCLUSIVE:",
                       omissions) +
         describe_list(can_pass ? "Approximated, so that a pass will mean only \"not reproduced\":"
                                : "Approximated:",
                       changes);
}

}  // namespace shakedown
