#pragma once

#include <optional>
#include <set>
#include <string>

#include "coordinator/job/job_judge.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/service/rpc_server.h"

namespace shakedown {

// Where the other workers of a watched job reach the one that judges. It opens no port until one
// needs it.
class JobHub {
 public:
  // As JSON, for the ranks to hand on. `meeting_address` is where the ranks have met, if known.
  // Throws std::runtime_error.
  std::string invite(const std::string& meeting_address);
  // For a job whose ranks all have this worker.
  std::string invite_nobody() const;
  // Nothing if the text is damaged, or is our own.
  std::optional<pb::JobInvitation> read_invitation(const std::string& text) const;

  void pass_news_to(JobJudge& judge);
  void close(const pb::JobOutcome& outcome);

 private:
  std::string token_ = make_token();
  RunQueries queries_;
  std::optional<RpcServer> server_;
  std::set<int> streams_;
};

}  // namespace shakedown
