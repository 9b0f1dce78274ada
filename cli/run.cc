// `shakedown run`: every rank is a worker, and rank 0 also hosts the coordinator.
#include "coordinator/control/run.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <limits>
#include <thread>

#include "cli/commands.h"
#include "cli/run_console.h"
#include "proto/exit_code.h"
#include "worker/agent/addresses.h"
#include "worker/agent/worker.h"

namespace shakedown {
namespace {

constexpr std::chrono::milliseconds kStartUpPatience{120'000};

Offer make_offer(const RunOptions& options, const Seat& seat) {
  return {seat, options.node_name.value_or(host_name()), options.backend, options.replicas};
}

void throw_first_refusal(const std::vector<pb::Greeting>& greetings) {
  for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
    const pb::Greeting& greeting = greetings[rank];
    if (greeting.refusal().empty()) continue;
    throw InputError((rank == 0 ? "" : fmt::format("rank {} on {}: ", rank, greeting.host())) +
                     greeting.refusal());
  }
}

// Refuses a fault that cannot act before anything starts. Only the number of GPUs is not known yet.
void try_faults(const RunOptions& options, const Launcher& launcher) {
  std::size_t replicas = std::numeric_limits<std::uint32_t>::max();
  if (options.replicas || options.backend == "cpu") {
    replicas = launcher.greetings().size() *
               options.replicas.value_or(default_cpu_replicas(launcher.seat()));
  }
  place_faults(options.request.faults, options.request.workloads, replicas, options.request.seed);
}

// What rank 0 sets up before it can invite the others.
struct Coordinator {
  Coordinator(const Arguments& arguments, RunOptions& options, const Launcher& launcher,
              Clock::time_point began) {
    throw_first_refusal(launcher.greetings());
    options.request.workloads = read_workloads(arguments, options.backend);
    try_faults(options, launcher);
    for (const pb::Greeting& greeting : launcher.greetings())
      options.request.worker_hosts.push_back(greeting.host());
    if (options.listen && !is_local_address(options.listen->address)) {
      throw InputError(fmt::format("--listen: {} is not an address of {}", options.listen->address,
                                   host_name()));
    }
    report = start_report(options.request);
    console.emplace(options, report, began);
    const Endpoint endpoint = options.listen
                                  ? *options.listen
                                  : Endpoint{choose_coordinator_address(launcher.greetings())};
    invitation.set_address(endpoint.address);
    invitation.set_token(make_token());
    hub.emplace(endpoint.address, endpoint.port, invitation.token());
    invitation.set_port(hub->port());
  }

  pb::Report report;
  std::optional<RunConsole> console;
  std::optional<Hub> hub;
  pb::Invitation invitation;
};

void work(const Offer& offer, const pb::Invitation& invitation, const std::stop_token& stop) {
  try {
    run_worker(offer, invitation, stop);
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return;
    std::fprintf(stderr, "shakedown: rank %d on %s: %s\n", offer.seat.rank, offer.host.c_str(),
                 error.what());
  }
}

int lead(const Arguments& arguments, RunOptions& options, Launcher& launcher,
         Clock::time_point began) {
  std::optional<Coordinator> coordinator;
  try {
    coordinator.emplace(arguments, options, launcher, began);
  } catch (const std::exception&) {
    launcher.invite({});
    throw;
  }
  launcher.invite(coordinator->invitation);
  const std::jthread worker([&](const std::stop_token& stop) {
    work(make_offer(options, launcher.seat()), coordinator->invitation, stop);
  });
  return coordinator->console->close(
      run(*coordinator->hub, options.request, coordinator->report, *coordinator->console));
}

// mpirun ends the job when any rank exits with an error, so only rank 0 may, with the verdict.
int follow(const RunOptions& options, Launcher& launcher) {
  const pb::Invitation invitation = launcher.invite({});
  if (invitation.token().empty()) return kExitPass;
  // mpirun passes Ctrl-C to all ranks at once. Staying a moment lets rank 0 see a cancelled run
  // rather than a lost worker.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int /*caught*/) { alarm(1); });
  work(make_offer(options, launcher.seat()), invitation, {});
  return kExitPass;
}

int run_everywhere(const std::function<Arguments()>& read_arguments) {
  const auto began = Clock::now();
  std::signal(SIGPIPE, SIG_IGN);
  Arguments arguments;
  RunOptions options;
  std::string refusal;
  try {
    arguments = read_arguments();
    options = read_run_options(arguments);
  } catch (const InputError& error) {
    refusal = error.what();
  }
  Launcher launcher(refusal,
                    std::min(options.deadline.value_or(kStartUpPatience), kStartUpPatience));
  return launcher.seat().rank == 0 ? lead(arguments, options, launcher, began)
                                   : follow(options, launcher);
}

}  // namespace

Command run_command() {
  return {"run",
          "Run workloads, suites or files (quick by default), alone or as every rank of mpirun",
          "WORKLOAD",
          0,
          std::numeric_limits<std::size_t>::max(),
          run_flags(),
          run_everywhere};
}

}  // namespace shakedown
