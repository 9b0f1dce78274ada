#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "worker/replica/host/routes.h"

namespace shakedown {

// What the lines of NCCL's log say, from version 2.18 on, with the subsystems INIT and NET.
class NcclLines {
 public:
  using Time = Clock::time_point;

  void read(std::string_view line, Time now = {});
  // The adapters stay, for NCCL lists them once in a process.
  void begin_communicator();

  Routes routes() const;
  // Of the latest burst, the first few and the last. The cause is most often the first.
  std::vector<std::string> warnings() const { return warnings_; }

 private:
  using Ports = std::vector<std::string>;

  void read_adapters(std::string_view list);
  void read_merger(std::string_view rest);
  void read_connection(std::string_view way);
  void read_warning(std::string_view words, Time now);

  std::vector<Ports> adapters_;                      // By NCCL's number.
  std::map<int, std::vector<std::string>> mergers_;  // The adapters' names, by NCCL's number.
  std::string network_;
  std::set<std::string> transports_;
  std::set<int> used_;
  std::vector<std::string> warnings_;
  Time warned_;
};

}  // namespace shakedown
