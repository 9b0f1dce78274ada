#pragma once

#include <memory>
#include <string>

#include "coordinator/fleet/worker_streams.h"
#include "coordinator/queries/access.h"

namespace shakedown {

class RunQueries;

// Each worker takes a descriptor, and the usual soft limit is 1,024.
void allow_many_connections();

// The gRPC server: the workers' streams, the clients' calls, reflection and health.
class RpcServer {
 public:
  // `access` has the clients' token. Throws InputError if a token is lacking, or
  // std::runtime_error if it cannot listen.
  RpcServer(const Endpoint& endpoint, const Access& access, const std::string& worker_token,
            RunQueries& queries);
  ~RpcServer();

  int port() const;

  // For the streams that name no run.
  const std::shared_ptr<WorkerStreams>& main_hub() const;
  // For those that name this one, while `streams` lives.
  std::shared_ptr<WorkerStreams> open_streams(const std::string& run_id);

 private:
  class Services;
  std::unique_ptr<Services> services_;
};

}  // namespace shakedown
