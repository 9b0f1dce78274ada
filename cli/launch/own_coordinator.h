#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cli/console/run_console.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/run/run.h"
#include "coordinator/service/rpc_server.h"
#include "coordinator/web/web_server.h"

namespace shakedown {

// The coordinator that rank 0 of `shakedown run` hosts, for that one run.
class OwnCoordinator {
 public:
  // Reads --listen, --web and their token and TLS, and starts the web server. Throws InputError.
  OwnCoordinator(const Arguments& arguments, std::string host, RunRequest request,
                 const pb::Report& first);

  // A suite's duration counts from now, and not from the process's start.
  void begin_now() { request_.began = Clock::now(); }

  // Starts the gRPC server, and says where to look. Throws InputError if --listen cannot be had.
  pb::Invitation listen(const std::vector<pb::Greeting>& greetings, RunConsole& console);

  // Returns the exit code.
  int run_to_the_end(RunConsole& console);

 private:
  std::string host_;
  RunRequest request_;
  std::optional<Endpoint> listen_;
  std::optional<Endpoint> web_;
  Access access_;
  std::string trusted_;  // By the workers, as PEM.
  std::shared_ptr<LiveRun> live_;
  RunQueries queries_;
  std::optional<WebServer> web_server_;
  std::optional<RpcServer> rpc_server_;
};

}  // namespace shakedown
