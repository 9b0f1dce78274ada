#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/store/schema.h"
#include "proto/file_descriptor.h"
#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// The run database. A write is on disk when it returns, and does not hold up reads. Any thread may
// call it; failures throw StoreError.
class Store {
 public:
  struct Run {
    pb::RunSummary summary;
    pb::Report report;
  };

  // Creates or migrates it. Throws InputError if the file is not for this program or is in use.
  explicit Store(const std::filesystem::path& path);
  ~Store();

  // Returns false if its id is taken.
  bool create(const pb::RunSpec& spec, const pb::RunSummary& summary, const pb::Report& report);
  // Earlier records of other replicas stay.
  void save(const pb::RunSummary& summary, const pb::Report& report, const pb::Records& records);
  void save(const std::string& id, const pb::Records& records);
  // Deletes some of the runs that ended before then, and returns how many.
  int forget(std::chrono::system_clock::time_point before);

  std::vector<std::string> unfinished();  // Their ids, the oldest first.
  pb::RunSpec spec(const std::string& id);
  std::optional<Run> find(const std::string& id);
  std::optional<std::string> latest_ended();  // Its id.
  // Only `runs` and `more`. The query has a limit.
  pb::RunList list(const pb::ListQuery& query);
  pb::Records records(const pb::RecordQuery& query);
  pb::History history(const std::string& device);

 private:
  struct Connection {
    std::mutex mutex;
    std::unique_ptr<SQLite::Database> database;
  };

  template <class Work>
  auto transact(Connection& connection, Work work);

  std::string path_;
  FileDescriptor lock_;  // It is closed last: closing it would drop SQLite's own locks.
  Connection writer_;
  Connection reader_;
};

}  // namespace shakedown
