#pragma once

#include "cli/flags/command_line.h"

namespace shakedown {

Command run_command();
Command list_command();
Command show_command();
Command check_command();
Command import_command();
Command explain_command();
Command expect_command();
Command serve_command();
Command worker_command();
Command submit_command();
Command status_command();
Command report_command();
Command cancel_command();

}  // namespace shakedown
