#pragma once

#include <string>
#include <vector>

namespace shakedown {

// How a replica is connected, as far as that is known. See pb::Connected and pb::Finished.
struct Routes {
  std::string network;
  std::vector<std::string> transports;
  std::vector<std::string> ports;
};

}  // namespace shakedown
