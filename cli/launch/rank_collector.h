// Who waits for whom at a rendezvous, and for how long.
#pragma once

#include <atomic>
#include <mutex>
#include <stop_token>

#include "base/clock.h"
#include "cli/launch/bootstrap.h"

namespace shakedown {

// Rank 0's part, in this order.
class RankCollector {
 public:
  // Throws InputError if the rendezvous cannot be used.
  RankCollector(const Bootstrap& bootstrap, const pb::Greeting& own);

  // By rank: when all have come, at --join-timeout, or soon after a refusal. Those that never came
  // are marked absent, and named.
  std::vector<pb::Greeting> gather();
  // By rank. If they are to no run, it waits a moment for them to be read.
  void answer(const std::vector<pb::Invitation>& invitations);
  void reject_late_ranks(const std::stop_token& stop);

 private:
  void admit(pb::Greeting greeting);
  void refuse_duplicate_ranks();
  void reject(const pb::Greeting& greeting, const std::string& remark);
  void cancel();
  std::string describe_missing_ranks();

  const Bootstrap& bootstrap_;
  std::unique_ptr<RendezvousServer> server_;
  std::mutex mutex_;  // Guards changes of the next, which the watchdog reads.
  std::vector<pb::Greeting> greetings_;
  std::size_t present_ = 1;
  bool refused_ = false;
  std::vector<std::string> displaced_;  // The ids of those whose ranks others have come with.
  Clock::time_point settled_;           // It waits until then, even if all have come.
  std::atomic<bool> ending_ = false;    // The watchdog is about to end the process.
  std::atomic<bool> cancelled_ = false;
};

// Any other rank's part. Throws std::runtime_error if rank 0 does not come, falls silent
// or turns it away.
pb::Invitation await_invitation(const Bootstrap& bootstrap, const pb::Greeting& own);

}  // namespace shakedown
