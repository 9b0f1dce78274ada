#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/store/schema.h"
#include "proto/fleet.pb.h"
#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

class DatabaseFile;

using Log = std::function<void(const std::string&)>;

// The run database. A write is on disk when it returns, and does not hold up reads. Any thread may
// call it; failures throw StoreError.
class Store {
 public:
  struct Run {
    pb::RunSummary summary;
    pb::Report report;
  };

  struct FleetRows {
    std::vector<pb::FleetHost> hosts;
    std::vector<pb::FleetDevice> devices;
    std::vector<pb::FleetEvent> events;  // The oldest first.
  };

  struct Readings {
    std::string run_id;  // Empty for those of a health check.
    pb::DeviceReadings readings;
  };

  static constexpr std::int64_t kMostEventsRead = 100'000;

  // Creates or migrates it. Throws InputError if the file is not for this program or is in use.
  Store(const std::filesystem::path& path, Log log);
  ~Store();

  // If its file has been deleted or replaced, this writes it again, and says so in the log. Every
  // write begins with it.
  void keep_in_place();
  // Whether the last try at that failed.
  bool is_lost() const { return lost_; }

  // Returns false if its id is taken.
  bool create(const pb::RunSpec& spec, const pb::RunSummary& summary, const pb::Report& report);
  // Earlier records of other replicas stay.
  void save(const pb::RunSummary& summary, const pb::Report& report, const pb::Records& records);
  void save(const std::string& id, const pb::Records& records);
  // Deletes some of the runs that ended before then, and returns their ids.
  std::vector<std::string> forget(std::chrono::system_clock::time_point before);

  std::vector<std::string> unfinished();  // Their ids, the oldest first.
  pb::RunSpec spec(const std::string& id);
  std::optional<Run> find(const std::string& id);
  std::optional<std::string> latest_ended();  // Its id.
  // Only `runs` and `more`. The query has a limit.
  pb::RunList list(const pb::ListQuery& query);
  pb::Records records(const pb::RecordQuery& query);
  pb::History history(const std::string& device);

  // Hosts and devices are replaced, and the rest is added.
  void save(const FleetRows& rows, const std::vector<Readings>& readings);
  FleetRows fleet();
  // In the order in which they were saved.
  void read_readings(const std::function<void(const pb::DeviceReadings&)>& take);
  // The ids of the ended runs that the fleet's tables do not reflect yet, the oldest first.
  std::vector<std::string> runs_without_readings();

 private:
  template <class Work>
  auto write(Work work);
  template <class Work>
  auto read(Work work);
  void restore_if_lost();

  std::string path_;
  Log log_;
  std::mutex writing_;  // Each guards one of the file's connections, and both guard the pointer.
  std::mutex reading_;
  std::unique_ptr<DatabaseFile> file_;
  std::atomic<bool> lost_ = false;
};

}  // namespace shakedown
