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
#include "workloads/scalars.h"

namespace shakedown {
namespace {

constexpr std::chrono::milliseconds kStartUpPatience{120'000};

std::string name_in_report(const RunOptions& options) {
  return options.node_name.value_or(host_name());
}

Offer make_offer(const RunOptions& options, const Seat& seat) {
  return {seat,
          name_in_report(options),
          options.backend,
          options.replicas,
          options.request.timeout,
          options.libraries};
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
void try_faults(const RunOptions& options, const Launch& launch) {
  const RunRequest& request = options.request;
  std::size_t replicas = std::numeric_limits<std::uint32_t>::max();
  if (launch.ranks && (options.replicas || options.backend == "cpu"))
    replicas = *launch.ranks *
               options.replicas.value_or(default_cpu_replicas({.launched = launch.launched}));
  place_faults(request.faults, request.workloads, replicas, request.seed, request.timeout);
}

// What rank 0 sets up. It has its first report before MPI starts, which can hang or be cancelled.
struct Coordinator {
  Coordinator(const Arguments& arguments, RunOptions& options, const Launch& launch,
              Clock::time_point began) {
    options.request.began = began;
    read_workloads(arguments, options);
    options.request.expected.hosts = read_expected_hosts(arguments);
    try_faults(options, launch);
    if (options.listen && !is_local_address(options.listen->address)) {
      throw InputError(fmt::format("--listen: {} is not an address of {}", options.listen->address,
                                   host_name()));
    }
    report = start_report(options.request);
    console.emplace(options, report, began);
  }

  void listen(RunOptions& options, const std::vector<pb::Greeting>& greetings) {
    const Endpoint endpoint =
        options.listen ? *options.listen : Endpoint{choose_coordinator_address(greetings)};
    for (const pb::Greeting& greeting : greetings)
      options.request.workers.push_back(
          {greeting.node_name(), address_near(greeting, endpoint.address)});
    invitation.set_address(endpoint.address);
    invitation.set_token(make_token());
    hub.emplace(endpoint.address, endpoint.port, invitation.token());
    invitation.set_port(hub->port());
  }

  // From the launcher's watchdog, while the main thread is stuck in MPI.
  [[noreturn]] void give_up(const std::string& why) {
    report.set_inconclusive(0, why);
    std::_Exit(console->close(report));
  }

  pb::Report report;
  std::optional<RunConsole> console;
  std::optional<Hub> hub;
  pb::Invitation invitation;
};

// Why MPI's start-up is to be given up now, if it is.
std::optional<std::string> lateness(const RunOptions& options, Clock::time_point began,
                                    std::chrono::milliseconds extra) {
  const auto patience = std::min(options.deadline.value_or(kStartUpPatience), kStartUpPatience);
  if (Clock::now() - began < patience + extra) return std::nullopt;
  return fmt::format("on {}, MPI's start-up did not end within {}", host_name(),
                     format_duration(patience));
}

[[noreturn]] void exit_inconclusive(const std::string& why) {
  fmt::print(stderr, "INCONCLUSIVE  {}\n", why);
  std::_Exit(kExitInconclusive);
}

void work(const Offer& offer, const pb::Invitation& invitation, const std::stop_token& stop) {
  try {
    run_worker(offer, invitation, stop);
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return;
    std::fprintf(stderr, "shakedown: rank %d on %s: %s\n", offer.seat.rank, offer.host.c_str(),
                 error.what());
  }
}

int lead(const Arguments& arguments, RunOptions& options, std::string refusal, const Launch& launch,
         Clock::time_point began) {
  std::optional<Coordinator> coordinator;
  try {
    if (refusal.empty()) coordinator.emplace(arguments, options, launch, began);
  } catch (const InputError& error) {
    refusal = error.what();
  }
  Launcher launcher(launch, [&] {
    std::optional<std::string> why = lateness(options, began, {});
    if (!why && coordinator) why = coordinator->console->interruption();
    if (why) coordinator ? coordinator->give_up(*why) : exit_inconclusive(*why);
  });
  const std::vector<pb::Greeting>& greetings =
      launcher.gather(make_greeting(name_in_report(options), refusal));
  try {
    throw_first_refusal(greetings);
    coordinator->listen(options, greetings);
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
int follow(const RunOptions& options, const std::string& refusal, const Launch& launch,
           Clock::time_point began) {
  // mpirun passes Ctrl-C to all ranks at once. Staying a moment lets rank 0 see a cancelled run
  // rather than a lost worker.
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int /*caught*/) { alarm(1); });
  Launcher launcher(launch, [&] {
    if (const auto why = lateness(options, began, std::chrono::seconds(2))) exit_inconclusive(*why);
  });
  const pb::Invitation invitation = launcher.greet(make_greeting(name_in_report(options), refusal));
  if (!invitation.token().empty()) work(make_offer(options, launcher.seat()), invitation, {});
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
  const Launch launch = detect_launch();
  return launch.leads ? lead(arguments, options, refusal, launch, began)
                      : follow(options, refusal, launch, began);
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
