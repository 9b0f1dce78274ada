#pragma once

#include <cstdio>
#include <optional>
#include <string>

#include "coordinator/fleet/observer.h"

namespace shakedown {

struct Screen {
  std::size_t columns = 80;
  std::size_t rows = 24;
};

// Its size, if that is a terminal which can be drawn on.
std::optional<Screen> find_screen(std::FILE* out);

// "mlp: running, 12 of 30 steps checked".
std::string describe(const Progress& progress);

// "45 s", "12 min", "2 h 05 min".
std::string format_time(double seconds);
// "2027-01-02 14:05 UTC".
std::string format_moment(const google::protobuf::Timestamp& moment);

// "cycle 3 of 24, 2 h 10 min of 24 h 00 min served, ends 2027-01-02 14:05 UTC".
std::string describe_place(const pb::Schedule& schedule);
// The note for a burn-in that goes on from this report.
std::string describe_resumption(const pb::Report& paused);

// On a terminal, one live line that is rewritten. Anywhere else, a plain line now and then.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(std::FILE* out);

  void show(const Progress& progress);
  // A line that stays.
  void say(const std::string& line);
  // Removes the live line.
  void clear();

 private:
  std::FILE* out_;
  bool live_;
  bool showing_ = false;
  std::string workload_;
  Clock::time_point began_ = Clock::now();  // Of that workload.
  Clock::time_point last_shown_ = began_;
};

}  // namespace shakedown
