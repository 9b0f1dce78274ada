// One `shakedown watch`, from the start of its command to its exit code.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/clock.h"
#include "cli/console/report_saver.h"

namespace shakedown {

struct WatchOptions {
  std::vector<std::string> command;
  SaveOptions files;
  bool json = false;
  Milliseconds timeout{60'000};
  std::uint64_t recheck = 0;
  bool ends_a_hang = false;
  std::string host;
  std::filesystem::path host_root = "/";
};

// `first` has the run's id, title and command. Throws InputError if the job does not start.
int watch_job(const WatchOptions& options, const pb::Report& first);

// A rank that a launcher has started on a host without a worker starts this for itself, with its
// socket as standard input.
int watch_one_rank();

}  // namespace shakedown
