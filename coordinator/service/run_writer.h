#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>

#include "coordinator/queries/run_queries.h"

namespace shakedown {

// Stores the live runs' drafts and then shows them, so that what a client has seen outlasts a
// crash. While the database fails it shows them all the same, with the error, and keeps trying.
// The registry learns of each draft before a client does.
class RunWriter {
 public:
  RunWriter(Store& store, Registry& registry, RunQueries& queries,
            std::optional<std::chrono::milliseconds> retention, Log log)
      : store_(store),
        registry_(registry),
        queries_(queries),
        retention_(retention),
        log_(std::move(log)) {}

  // Called often, by one thread. `last` tries whatever is unsaved at once.
  void write(bool last = false);
  bool is_up_to_date() const { return error_.empty(); }

 private:
  struct Saved {
    std::uint32_t revision = 0;
    double seconds = 0;  // Of the draft that is saved.
    Clock::time_point progress_due;
    Clock::time_point records = Clock::now();
    std::shared_ptr<const pb::Report> registered;  // The draft that the registry has last seen,
    bool has_ended = false;                        // and whether that was the run's last.
    std::uint32_t next_record = 0;  // Where a save of the records goes on; 0 between saves.
  };

  void write(LiveRun& run, bool may_try);
  void save_more_records(const LiveRun& run, std::uint32_t replicas, Saved& saved);
  void register_draft(const LiveRun::Snapshot& draft, bool news, Saved& saved);
  void save_the_registry(bool last);
  void watch_the_file(bool last);
  void apply_retention();
  // Returns whether it worked.
  bool attempt(const std::function<void()>& work);

  Store& store_;
  Registry& registry_;
  RunQueries& queries_;
  std::optional<std::chrono::milliseconds> retention_;
  Log log_;
  std::map<std::string, Saved> saved_;
  std::string error_;
  Clock::time_point retry_at_;
  Clock::time_point watch_at_;
  Clock::time_point forget_at_;
};

}  // namespace shakedown
