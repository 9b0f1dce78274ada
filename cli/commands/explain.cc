#include <fmt/format.h>

#include <limits>

#include "base/exit_code.h"
#include "cli/commands/commands.h"
#include "coordinator/logs/explanation.h"

namespace shakedown {
namespace {

int explain(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const bool json = arguments.is_on("json");
  const logs::Explanation explanation = logs::explain_logs(arguments.operands);
  fmt::print("{}", json ? to_json(explanation) : to_text(explanation));
  switch (explanation.verdict()) {
    case pb::PASS: return kExitPass;
    case pb::FAIL: return kExitFail;
    default: return kExitInconclusive;
  }
}

}  // namespace

Command explain_command() {
  return {"explain",
          "Find the root error in a failed job's logs; - is standard input",
          "LOG",
          1,
          std::numeric_limits<std::size_t>::max(),
          {{"json", "", "Print the findings as JSON"}},
          explain};
}

}  // namespace shakedown
