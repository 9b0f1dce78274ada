#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Reads the hardware twice a second. It has a thread of its own, and leaves that behind if need be,
// because NVML can hang on the very GPU that the run is to report.
class Monitor {
 public:
  using Report = std::function<void(pb::Readings)>;

  // One worker of each host reads its InfiniBand ports.
  Monitor(std::vector<std::string> gpus, bool with_ports);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // If they take too long, it returns readings that say so.
  pb::Readings first_readings(const std::stop_token& stop);

  // Begins the sampling.
  void report_to(Report report);

  // Has the counters read and reported, under that number.
  void check_up(std::uint32_t number);

 private:
  struct Shared;
  static void watch(const std::shared_ptr<Shared>& shared, const std::vector<std::string>& gpus,
                    bool with_ports);

  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace shakedown
