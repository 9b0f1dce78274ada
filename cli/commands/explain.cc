#include <fmt/format.h>

#include "cli/commands/commands.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/logs/explanation.h"

namespace shakedown {
namespace {

int explain(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const bool json = arguments.is_on("json");
  const logs::Explanation explanation = logs::explain_logs(arguments.operands);
  fmt::print("{}", json ? to_json(explanation) : to_text(explanation));
  return exit_code(explanation.verdict());
}

}  // namespace

Command explain_command() {
  return {"explain",  "Find the root error in a failed job's logs; - is standard input",
          "LOG",      1,
          kAnyNumber, {{"json", "", "Print the findings as JSON"}},
          explain};
}

}  // namespace shakedown
