// Keeps one scheduler's nodes in step with the hosts' states.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/handoff/ledger.h"
#include "coordinator/handoff/node_match.h"
#include "coordinator/handoff/scheduler.h"

namespace shakedown {

// A node is ours only while the ledger says that it may be out, and it also has our mark. The
// ledger is written first, so a kill at any point leaves a state that the next start can finish.
class NodeKeeper {
 public:
  NodeKeeper(std::string target, std::unique_ptr<NodeScheduler> scheduler, HandoffLedger& ledger)
      : target_(std::move(target)), scheduler_(std::move(scheduler)), ledger_(ledger) {}

  // Logs whether the scheduler answers, so that a wrong set-up shows before the first fault.
  void greet(const std::stop_token& stop);

  // Does what is due. Throws std::runtime_error if the ledger cannot be written.
  void step(Clock::time_point now, const std::stop_token& stop);

 private:
  struct Turn {
    bool should_be_out = false;  // When this changes, the host is due at once.
    Clock::time_point due;
    int failures = 0;
  };

  void attend(const std::string& host, const std::stop_token& stop);
  void keep_out(const HandoffCase& one, const std::stop_token& stop);
  void give_back(const HandoffCase& one, const std::stop_token& stop);
  void take_out(const HandoffCase& one, const NodeView& view, const std::stop_token& stop);
  void note_failure(const std::string& host, const std::string& error, bool is_new);
  std::string node_of(const std::string& host, const std::stop_token& stop);

  std::string target_;
  std::unique_ptr<NodeScheduler> scheduler_;
  HandoffLedger& ledger_;
  std::map<std::string, Turn> turns_;
  // The nodes are listed at most once in a step. Retries share a list for longer, so that hosts
  // without a node keep the scheduler busy for at most a tenth of the time.
  std::optional<NodeMatcher> matcher_;
  Clock::time_point listed_at_;
  Clock::duration listing_took_{};
  std::exception_ptr listing_error_;
};

}  // namespace shakedown
