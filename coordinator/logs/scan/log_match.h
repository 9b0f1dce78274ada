// An error in a log, and what the lines around it say of where and when it struck.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/logs/scan/clues.h"
#include "coordinator/logs/scan/pattern.h"

namespace shakedown::logs {

// Who printed a line. Each part may be unknown.
struct Origin {
  Number rank;
  Number task;   // Of srun or mpirun. It is the rank, unless each task starts several.
  Number local;  // The rank within its host.
  std::string host;
  std::string pod;     // Its name need not be its host's.
  std::string device;  // "0000:3b:00" or "GPU 2".

  auto operator<=>(const Origin&) const = default;
};

bool is_address(std::string_view host);
std::string_view short_name(std::string_view host);

// Unless the two are known to differ.
bool may_share_host(const Origin& a, const Origin& b);
bool may_share_process(const Origin& a, const Origin& b);

// Both are known, and not the same.
template <class Part>
bool differ(const Part& a, const Part& b) {
  return a != Part() && b != Part() && a != b;
}

struct Moment {
  bool since_boot = false;
  double seconds = 0;  // Or else since the year began, in an unknown time zone.
};

struct Traceback {
  bool data_parallel = false;
  Number replica;  // That DataParallel names.
  Number device;
  std::string frame;  // The innermost outside the installed packages, as "fit.py:88".

  bool is_known() const { return data_parallel || !frame.empty(); }
};

// What a rank's watchdog knows.
struct Progress {
  Number stuck_in;
  std::string operation;  // With its size, as "ALLREDUCE of 1024".
  Number last_enqueued;   // In the default process group.
};

// All lines of one file in which one rule matches, from one origin. It quotes the first.
struct LogMatch {
  const Rule* rule = nullptr;
  std::string_view file;
  std::uint64_t line = 0;
  std::uint64_t last_line = 0;
  std::uint64_t order = 0;  // Rises through a file, within a line too.
  std::uint64_t count = 1;
  std::string text;
  Origin origin;
  std::optional<Moment> first;
  std::optional<Moment> last;
  Number pid;
  bool several_processes = false;
  bool minor = false;     // A warning, or an error whose line says that the program goes on.
  bool got_over = false;  // A later line shows that the program did.
  bool raised = false;    // The line is an exception's, or as surely an error.
  bool hearsay = false;   // In somebody's prose.
  Numbers named;          // Ranks that the text accuses, or says to disagree.
  std::string peer;
  Progress progress;
  Traceback traceback;
  Clues clues;  // Of the lines around it.
};

// From what the launchers put before a line.
Origin read_prefix(std::string_view line);
Origin read_origin(std::string_view line, std::string_view before, const Rule& rule);
Number rank_in_path(std::string_view path);
Number read_last_enqueued(std::string_view line);
Number read_pid(std::string_view line);
std::optional<Moment> read_moment(std::string_view line);

// Fills in the text, and what else the line says beside its origin.
void read_details(std::string_view line, LogMatch& log_match);

// The traceback of that origin with which `before` ends, if any.
Traceback read_traceback(std::string_view before, const Origin& origin);

// The line; or, if it is longer than that, the part that has `match`.
std::string quote_around(std::string_view line, std::string_view match, std::size_t longest);

// Without what launchers and loggers put before it.
std::string_view without_prefix(std::string_view line);

// Takes the last line off a text of whole lines.
std::string_view pop_line(std::string_view& text);

}  // namespace shakedown::logs
