#include <fmt/format.h>

#include <random>

#include "base/waiting.h"
#include "proto/protocol.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/session/coordinator_stream.h"
#include "worker/agent/session/health_checks.h"
#include "worker/agent/session/worker.h"

namespace shakedown {
namespace {

constexpr auto kStartTimeout = 30s;
// The name is then looked up again: a coordinator may come back at another address.
constexpr auto kAttemptTimeout = 3s;
constexpr auto kRest = 300ms;

pb::Standby describe(const WorkerConfig& config) {
  std::random_device random;
  pb::Standby standby;
  standby.set_id(fmt::format("{:08x}{:08x}", random(), random()));
  standby.set_host(config.host);
  standby.set_local_rank(config.position.local_rank);
  standby.set_backend(config.backend);
  standby.set_fell_back(config.fell_back);
  if (config.replicas) standby.set_replicas(*config.replicas);
  standby.set_cpu_replicas(default_cpu_replicas(config.position));
  return standby;
}

void add_gpus(WorkerConfig config, const std::stop_token& stop, pb::Standby& standby,
              const Say& say) {
  config.replicas.reset();
  const pb::Hello hello = make_hello(config, stop);
  for (const pb::DeviceInfo& slot : hello.slots()) standby.add_gpus(slot.device());
  for (const pb::ReplicaError& error : hello.device_errors())
    say(fmt::format("no usable GPU: {}: {}", error.status(), error.message()));
}

void announce(CoordinatorStream& lobby, const Connection& connection, const pb::Standby& standby) {
  pb::WorkerEvent event;
  *event.mutable_standby() = standby;
  event.mutable_standby()->set_address(own_address_towards(connection.address()));
  for (const std::string& alias : host_aliases()) event.mutable_standby()->add_aliases(alias);
  lobby.post(std::move(event));
}

// The back end picks one of two programs, and nothing else of an assignment reaches a command line.
void obey(const pb::RunAssignment& assignment, const Connection& connection, WorkerConfig config,
          const std::stop_token& stop) {
  config.position.rank = static_cast<int>(assignment.rank());
  if (!assignment.backend().empty())
    config.backend = assignment.backend() == "cpu" ? "cpu" : "cuda";
  if (assignment.has_replicas())
    config.replicas =
        static_cast<int>(std::clamp(assignment.replicas(), 1U, kMaxReplicasOfAWorker));
  config.timeout = Milliseconds(assignment.timeout_ms());
  const std::string towards =
      assignment.towards().empty() ? connection.address() : assignment.towards();
  work(connection, assignment.run_id(), config, own_address_towards(towards), stop);
}

void attend(const WorkerConfig& config, const pb::Standby& standby,
            const pb::Invitation& coordinator, const std::stop_token& stop, const Say& say) {
  const Connection connection(coordinator);
  if (!connection.await(kAttemptTimeout, stop))
    throw std::runtime_error(
        fmt::format("cannot reach the coordinator at {}{}", target_of(coordinator),
                    coordinator.tls_ca().empty() ? "" : " with this --tls-ca"));
  CoordinatorStream lobby(connection, "", stop);
  announce(lobby, connection, standby);
  say("waiting for work from " + target_of(coordinator));
  const auto report_health = [&lobby](pb::Hello readings) {
    pb::WorkerEvent event;
    *event.mutable_health() = std::move(readings);
    lobby.post(std::move(event));
  };
  std::optional<HealthChecks> checks(std::in_place, config, report_health);
  while (const std::optional<pb::WorkerCommand> command = lobby.next()) {
    if (!command->has_assignment()) continue;
    checks.reset();
    const std::string run = "run " + command->assignment().run_id();
    say(run + " begins");
    try {
      obey(command->assignment(), connection, config, stop);
      say(run + " has ended");
    } catch (const std::runtime_error& error) {
      if (!stop.stop_requested()) say(fmt::format("{}: {}", run, error.what()));
    }
    announce(lobby, connection, standby);
    checks.emplace(config, report_health);
  }
  checks.reset();
  lobby.finish();
}

// `on_assignment` hears of the run before it begins.
void attend_one_run(const WorkerConfig& config, const pb::Invitation& invitation,
                    Milliseconds timeout, const std::stop_token& stop,
                    const std::function<void(const pb::RunAssignment&)>& on_assignment) {
  const Connection connection(invitation);
  if (!connection.await(timeout, stop))
    throw std::runtime_error("cannot reach the coordinator at " + target_of(invitation));
  pb::Standby standby = describe(config);
  standby.set_run_id(invitation.run_id());
  standby.set_rank(config.position.rank);
  CoordinatorStream lobby(connection, "", stop);
  announce(lobby, connection, standby);
  const std::optional<pb::WorkerCommand> command = lobby.next();
  if (!command) {
    lobby.finish();
    throw std::runtime_error("the coordinator has ended");
  }
  if (!command->has_assignment()) return;
  on_assignment(command->assignment());
  obey(command->assignment(), connection, config, stop);
}

}  // namespace

void stand_by(const WorkerConfig& config, const pb::Invitation& coordinator,
              const std::stop_token& stop, const Say& say) {
  pb::Standby standby = describe(config);
  if (config.backend == "cuda") add_gpus(config, stop, standby, say);
  std::string last_error;
  do {
    try {
      attend(config, standby, coordinator, stop, [&](const std::string& news) {
        last_error.clear();
        say(news);
      });
    } catch (const WrongToken&) {
      throw;
    } catch (const std::runtime_error& error) {
      if (!stop.stop_requested() && std::exchange(last_error, error.what()) != error.what())
        say(last_error + "; trying again");
    }
  } while (sleep_unless_stopped(stop, kRest));
}

void stand_by_once(const WorkerConfig& config, const pb::Invitation& invitation,
                   const std::stop_token& stop, const Say& say) {
  std::optional<Clock::time_point> lost;
  bool resumes = false;
  do {
    try {
      return attend_one_run(config, invitation, lost ? kAttemptTimeout : kStartTimeout, stop,
                            [&](const pb::RunAssignment& assignment) {
                              resumes = assignment.resumes();
                              lost.reset();
                            });
    } catch (const WrongToken&) {
      throw;
    } catch (const std::runtime_error& error) {
      if (!resumes || stop.stop_requested() || (lost && Clock::now() - *lost > kRestartTimeout))
        throw;
      if (lost) continue;
      lost = Clock::now();
      say(fmt::format("{}; the burn-in waits up to {} min for it", error.what(),
                      kRestartTimeout / 1min));
    }
  } while (sleep_unless_stopped(stop, kRest));
}

}  // namespace shakedown
