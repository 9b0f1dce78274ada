// Posts a message for each host that is taken out or given back.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>

#include "coordinator/handoff/ledger.h"

namespace shakedown {

// A message that waits is a FAILED record in the ledger, so it survives a restart. One thread may
// queue while another delivers. Both throw std::runtime_error if the ledger cannot be written.
class Webhook {
 public:
  // Throws std::runtime_error unless the receiver has accepted the JSON.
  using Post = std::function<void(const std::string& json, const std::stop_token& stop)>;

  Webhook(Post post, HandoffLedger& ledger) : post_(std::move(post)), ledger_(ledger) {}

  static Post poster_to(const std::string& url);

  void queue();
  // Posts what waits, the oldest first, and stops at the first failure.
  void deliver(Clock::time_point now, const std::stop_token& stop);

 private:
  std::string message_for(const HandoffCase& one);

  Post post_;
  HandoffLedger& ledger_;
  int failures_ = 0;
  Clock::time_point due_;
  std::mutex mutex_;  // Guards the next.
  // The hosts as they were when their messages were queued. A late message says why it was sent.
  std::map<std::string, HandoffCase> queued_as_;
};

}  // namespace shakedown
