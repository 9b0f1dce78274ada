#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Reads the hardware twice a second. It has a thread of its own, and leaves that behind if need be,
// because NVML can hang on the very GPU that the run is to report.
class Monitor {
 public:
  using Report = std::function<void(pb::Readings)>;

  struct Task {
    std::map<std::string, std::string> gpus;  // CUDA's PCI addresses, by UUID.
    std::filesystem::path root;               // Has sys/ and dev/.
    bool whole_host = false;  // One worker of each host reads its bus, ports and kernel's log.
    std::chrono::milliseconds timeout{};
  };

  explicit Monitor(Task task);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // If they take too long, it returns readings that say so, and reports the rest when it comes.
  pb::Readings first_readings(const std::stop_token& stop);

  // Begins the sampling.
  void report_to(Report report);

  // Has the counters read and reported, under that number.
  void check_up(std::uint32_t number);

 private:
  struct Shared;
  static void watch(const std::shared_ptr<Shared>& shared, const Task& task);
  // The next reading that ends takes such a report back.
  void report_hangs(const std::stop_token& stop, std::chrono::milliseconds timeout) const;

  std::shared_ptr<Shared> shared_;
  std::jthread watchdog_;
  std::thread thread_;
};

}  // namespace shakedown
