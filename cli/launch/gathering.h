// Who waits for whom at a rendezvous, and for how long.
#pragma once

#include <atomic>
#include <mutex>
#include <stop_token>

#include "cli/launch/ranks.h"

namespace shakedown {

// Rank 0's part, in this order.
class Gathering {
 public:
  // Throws InputError if the rendezvous cannot be used.
  Gathering(const Meeting& meeting, const pb::Greeting& own);

  // By rank: when all have come, at --join-timeout, or soon after a refusal. Those that never came
  // are marked absent, and named.
  std::vector<pb::Greeting> gather();
  // By rank. If they are to no run, it waits a moment for them to be read.
  void answer(const std::vector<pb::Invitation>& invitations);
  void turn_away_latecomers(const std::stop_token& stop);

 private:
  void admit(pb::Greeting greeting);
  void refuse_living_doubles();
  void turn_away(const pb::Greeting& greeting, const std::string& remark);
  void linger(std::chrono::milliseconds most);
  void call_off();
  std::string list_the_absent();

  const Meeting& meeting_;
  std::unique_ptr<RendezvousServer> reception_;
  std::mutex mutex_;  // Guards changes of the next, which the watchdog reads.
  std::vector<pb::Greeting> greetings_;
  std::size_t present_ = 1;
  bool refused_ = false;
  std::vector<std::string> displaced_;  // The ids of those whose ranks others have come with.
  std::chrono::steady_clock::time_point settled_;  // It waits until then, even if all have come.
  std::atomic<bool> ending_ = false;               // The watchdog is about to end the process.
  std::atomic<bool> called_off_ = false;
};

// Any other rank's part. Throws std::runtime_error if rank 0 does not come, falls silent
// or turns it away.
pb::Invitation await_invitation(const Meeting& meeting, const pb::Greeting& own);

}  // namespace shakedown
