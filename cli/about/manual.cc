#include <fmt/format.h>

#include "base/ranges.h"
#include "cli/about/about.h"
#include "proto/version.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

std::string escaped(std::string_view text) {
  std::string roff = text.starts_with('.') || text.starts_with('\'') ? "\\&" : "";
  for (const char letter : text) {
    switch (letter) {
      case '\\': roff += "\\e"; break;
      case '-': roff += "\\-"; break;
      case '`': roff += "\\(ga"; break;
      case '~': roff += "\\(ti"; break;
      default: roff += letter;
    }
  }
  return roff;
}

std::string describe(const Command& command) {
  std::string operands = command.operand;
  if (!operands.empty() && command.fewest_operands == 0) operands = "[" + operands + "]";
  if (command.runs_a_program()) operands = "\\-\\- " + operands;
  if (command.most_operands > 1) operands += "...";
  std::string text = fmt::format(".SS {}{}{}\n{}.\n", command.name, operands.empty() ? "" : " ",
                                 operands, escaped(command.help));
  for (const Flag& flag : command.flags) {
    text += fmt::format(".TP\n\\fB{}\\fR{}\n{}.{}\n", escaped("--" + flag.name),
                        flag.value.empty() ? "" : " \\fI" + escaped(flag.value) + "\\fR",
                        escaped(flag.help), flag.repeats ? " It may be repeated." : "");
  }
  return text;
}

constexpr const char* kOpening = R"(.nh
.ad l
.SH NAME
shakedown \- stress\-test GPUs and clusters with checked training steps
.SH SYNOPSIS
.B shakedown
.I COMMAND
.RI [ OPERAND ]...
.RI [ FLAG ]...
.br
.B shakedown \-\-help
|
.B \-\-version
.SH DESCRIPTION
)";

constexpr const char* kClosing = R"(.SH ENVIRONMENT
.TP
.BI SHAKEDOWN_ FLAG
Stands for a flag that is not given, as SHAKEDOWN_FAIL_FAST=1 does for \-\-fail\-fast.
Semicolons separate the values of one that may be repeated.
.TP
.B SHAKEDOWN_TOKEN
The coordinator's token, which is never given on the command line.
.TP
.B CUDA_VISIBLE_DEVICES
Only these GPUs are tested.
.SH EXIT STATUS
.TP
.B 0
PASS: every replica ran every workload, and every check agreed.
.TP
.B 1
FAIL: there is a finding of severity ERROR.
.TP
.B 2
Bad flags or a bad spec; nothing ran.
.TP
.B 3
INCONCLUSIVE: it could not finish or check what was asked.
.SH EXAMPLES
.nf
shakedown run
mpirun \-\-hostfile hosts \-\-map\-by ppr:1:node shakedown run acceptance
srun shakedown run acceptance \-\-rendezvous /shared/directory
.fi
.SH SEE ALSO
The manual in
.I share/doc/shakedown
of the installed tree,
.BR mpirun (1),
.BR srun (1)
)";

}  // namespace

std::string make_manual(const std::vector<Command>& commands) {
  std::string text = fmt::format(".TH SHAKEDOWN 1 \"\" \"shakedown {}\"\n{}{}\n.PP\n", kVersion,
                                 kOpening, escaped(kPurpose));
  const auto names = mapped(library(), [](const auto& file) { return escaped(file.first); });
  text += fmt::format("The built\\-in workloads and suites are\n{}.\n.SH COMMANDS\n",
                      fmt::join(names, ",\n"));
  for (const Command& command : commands) text += describe(command);
  return text + kClosing;
}

}  // namespace shakedown
