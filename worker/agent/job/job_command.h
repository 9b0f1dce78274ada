#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "worker/agent/replicas/child.h"

namespace shakedown {

// The signals that this process was started to ignore. Ask before anything handles them.
sigset_t ignored_signals();

// The user's command. It has our streams and our process group, gets the signals that are sent to
// us, and goes on if we die. There can be only one.
class JobCommand {
 public:
  struct Start {
    std::vector<std::string> words;
    Environment added;
    sigset_t ignored{};
    bool prints_to_standard_error = false;
  };

  // Throws InputError if it cannot be started.
  explicit JobCommand(const Start& start);

  // As a shell gives it, once the command has ended.
  std::optional<int> exit_code();
  // The latest signal that has asked us to end, as "SIGTERM".
  static std::optional<std::string> cancellation();
  void send(int signal) const;

 private:
  pid_t pid_ = 0;
  std::optional<int> code_;
};

}  // namespace shakedown
