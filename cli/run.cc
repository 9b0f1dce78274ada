// `shakedown run`: every rank is a worker. Rank 0 also hosts the coordinator, or with --coordinator
// submits the run to one.
#include <unistd.h>

#include <csignal>
#include <limits>
#include <thread>

#include "cli/commands.h"
#include "cli/follow.h"
#include "cli/network_options.h"
#include "cli/own_coordinator.h"
#include "cli/ranks.h"
#include "cli/spec_options.h"
#include "cli/worker_options.h"
#include "coordinator/control/request.h"
#include "proto/exit_code.h"
#include "worker/agent/standby.h"
#include "worker/agent/worker.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

// What every rank reads.
struct Options {
  Arguments arguments;
  Offer offer;
  pb::RunSpec spec;  // Without its files.
  ConsoleOptions console;
};

Options read_options(Arguments arguments, Clock::time_point began) {
  Options options{.offer = read_offer(arguments),
                  .spec = read_spec(arguments),
                  .console = read_console_options(arguments)};
  if (options.spec.has_timeout()) options.offer.timeout = to_time(options.spec.timeout());
  options.console.out_by_default = true;
  options.console.began = began;
  options.console.first_line = warn_of_cpu(options.offer, "run");
  for (const char* own : {"listen", "web", "tls-cert", "tls-key"}) {
    const auto given = arguments.flags.find(own);
    if (arguments.flags.contains("coordinator") && given != arguments.flags.end() &&
        given->second.origin.starts_with("--"))
      throw InputError(given->second.origin + " is for a run that hosts its own coordinator, and " +
                       arguments.flags.at("coordinator").origin + " names another");
  }
  options.arguments = std::move(arguments);
  return options;
}

// Only the number of GPUs is not known before the workers have joined.
Platform platform_of(const Offer& offer, const Launch& launch) {
  Platform platform{.on_cpu = offer.backend == "cpu", .fell_back = offer.fell_back};
  if (launch.ranks && (offer.replicas || platform.on_cpu))
    platform.replicas_in_all =
        *launch.ranks *
        offer.replicas.value_or(default_cpu_replicas({.launched = launch.launched}));
  return platform;
}

// What rank 0 sets up. It has its first report before MPI starts, which can hang or be cancelled.
class Leader {
 public:
  Leader(const Options& options, const Launch& launch) : spec_(options.spec) {
    read_files(options.arguments, spec_);
    RunRequest request = make_request(spec_, platform_of(options.offer, launch));
    request.began = options.console.began;
    report_ = start_report(request);
    if (options.arguments.flags.contains("coordinator")) {
      client_.emplace(service_ = read_coordinator(options.arguments));
    } else {
      own_.emplace(options.arguments, std::move(request), report_);
    }
    console_.emplace(options.console, report_);
  }

  void chair(Meeting& meeting) {
    meeting.invite = [this](const std::vector<pb::Greeting>& greetings) {
      return own_ ? own_->listen(greetings, *console_) : submit(greetings);
    };
    meeting.interruption = [this] { return console_->interruption(); };
    meeting.give_up = [this](const std::string& why) { return console_->give_up(report_, why); };
  }

  int run_to_the_end() {
    if (own_) return own_->run_to_the_end(*console_);
    if (!failure_.empty())
      return console_->give_up(report_, console_->interruption().value_or(failure_));
    report_.set_run_id(service_.run_id());
    console_->on_note("Watch it with: " + watch_command(service_.run_id(), service_));
    return follow(*client_, report_, *console_, OnSignal::cancel);
  }

 private:
  pb::Invitation submit(const std::vector<pb::Greeting>& greetings) {
    for (const pb::Greeting& greeting : greetings)
      spec_.add_own_workers()->set_host(greeting.node_name());
    spec_.clear_replicas();  // Each rank has its own flags.
    client_->give_up_when([this] { return console_->interruption().has_value(); });
    try {
      service_.set_run_id(client_->submit(spec_).run_id());
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      failure_ = error.what();
      return {};
    }
    return service_;
  }

  pb::RunSpec spec_;
  pb::Report report_;
  std::optional<OwnCoordinator> own_;
  pb::Invitation service_;
  std::optional<Client> client_;
  std::string failure_;  // Of the submission.
  std::optional<RunConsole> console_;
};

void take_part(Offer offer, const Place& place, const std::stop_token& stop) {
  if (place.invitation.port() == 0) return;
  offer.seat = place.seat;
  try {
    place.invitation.run_id().empty() ? run_worker(offer, place.invitation, stop)
                                      : stand_by_once(offer, place.invitation, stop);
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return;
    std::fprintf(stderr, "shakedown: rank %d on %s: %s\n", offer.seat.rank,
                 printable(offer.host).c_str(), printable(error.what()).c_str());
  }
}

int run_everywhere(const std::function<Arguments()>& read_arguments) {
  Meeting meeting{.node_name = host_name(), .began = Clock::now()};
  std::signal(SIGPIPE, SIG_IGN);
  const Launch launch = detect_launch();
  Options options;
  std::optional<Leader> leader;
  try {
    options = read_options(read_arguments(), meeting.began);
    meeting.node_name = options.offer.host;
    meeting.deadline = options.console.deadline;
    if (launch.leads) leader.emplace(options, launch).chair(meeting);
  } catch (const InputError& error) {
    meeting.refusal = error.what();
  }
  if (!launch.leads) {
    // mpirun passes Ctrl-C to all ranks at once. Staying a moment lets rank 0 see a cancelled run
    // rather than a lost worker.
    for (const int number : {SIGINT, SIGTERM})
      std::signal(number, [](int /*caught*/) { alarm(1); });
    take_part(options.offer, meet(launch, meeting), {});
    // mpirun ends the job when any rank exits with an error, so only rank 0 may, with the verdict.
    return kExitPass;
  }
  const Place place = meet(launch, meeting);
  const std::jthread worker(
      [&](const std::stop_token& stop) { take_part(options.offer, place, stop); });
  return leader->run_to_the_end();
}

std::vector<Flag> own_flags() {
  return {
      {"out", "DIR", "For the report in all its forms, the hostfiles and the replicas' logs (out)"},
      {"json", "", "Print the report, and nothing else, on standard output"},
      {"listen", "IP[:PORT]",
       "The coordinator's address, for `status` too; it picks Gloo's network"},
      {"web", "IP[:PORT]", "Serve the web page and /metrics there"},
      {"coordinator", "HOST:PORT", "Host no coordinator, but run under that `shakedown serve`"},
      token_flag(),
      {"tls-ca", "FILE", "Trust these certificates (PEM) for the coordinator's"},
  };
}

}  // namespace

Command run_command() {
  return {"run",
          "Run workloads, suites or files (quick by default), alone or as every rank of mpirun",
          "WORKLOAD",
          0,
          std::numeric_limits<std::size_t>::max(),
          joined({worker_flags(), spec_flags(), own_flags(), tls_flags()}),
          run_everywhere};
}

}  // namespace shakedown
