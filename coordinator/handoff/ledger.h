// The hosts' states, what each target has been told, and the limit on how many hosts are out.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "coordinator/handoff/handoff.h"
#include "coordinator/handoff/scheduler.h"

namespace shakedown {

inline constexpr const char* kWebhookTarget = "webhook";

// `most_out` is HandoffOptions'. By default it is a tenth, but one host of a fleet of 2 to 9.
std::size_t most_hosts_out(std::size_t fleet, std::optional<std::uint32_t> most_out);

// The wait after that many failures in a row: 1 s, doubled each time up to 30 s.
Milliseconds handoff_back_off(int failures);

// One host, as one target sees it.
struct HandoffCase {
  std::string host;
  pb::Concern::State state = pb::Concern::GOOD;
  std::string reason;
  bool forgotten = false;
  std::optional<pb::Handoff> record;

  bool should_be_out() const { return !forgotten && state >= pb::Concern::BAD; }
  bool is(pb::Handoff::State wanted) const { return record && record->state() == wanted; }
  bool may_be_out() const { return record && record->may_be_out(); }
};

// Any thread may call it. What writes throws std::runtime_error if the record cannot be stored.
class HandoffLedger {
 public:
  HandoffLedger(HandoffLinks links, std::optional<std::uint32_t> most_out)
      : links_(std::move(links)), most_out_(most_out) {}

  void refresh();

  // The hosts that should be out or have a record. Those to give back come first, since they make
  // room, and then those that have been bad for the longest.
  std::vector<std::string> open_cases(const std::string& target) const;
  HandoffCase case_of(const std::string& host, const std::string& target) const;
  std::vector<NodeNames> host_names() const;

  // Whether the share has room for the host. If not, the host is recorded as withheld.
  bool admit(const std::string& host, const std::string& target);
  // The same, and in one step with it `intent` is recorded, so that the host takes its room.
  bool claim(const std::string& host, const pb::Handoff& intent);

  // A record without `since` keeps the earlier one's, unless its state is new. `event` goes to the
  // host's history and to the log, unless it is empty.
  void write(const std::string& host, const pb::Handoff& record, const std::string& event);
  void erase(const std::string& host, const std::string& target, const std::string& event);

  void log(const std::string& line) const { links_.log(line); }

 private:
  // All of these need the lock.
  void recount();
  bool has_room(const std::string& host, const std::string& target);
  void store(const std::string& host, const std::string& target, std::optional<pb::Handoff> record,
             const std::string& event);

  const HandoffLinks links_;
  const std::optional<std::uint32_t> most_out_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::map<std::string, pb::FleetHost> hosts_;
  std::size_t fleet_ = 0;
  std::size_t out_for_webhook_ = 0;
  std::size_t out_for_schedulers_ = 0;
};

pb::Handoff make_handoff(const std::string& target, pb::Handoff::State state,
                         const std::string& detail, const std::string& node = "",
                         bool may_be_out = false);

}  // namespace shakedown
