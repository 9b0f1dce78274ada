// `shakedown run`: every rank is a worker. Rank 0 also hosts the coordinator, or with --coordinator
// submits the run to one.
#include <fmt/format.h>

#include <csignal>
#include <limits>
#include <thread>

#include "base/exit_code.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/follow.h"
#include "cli/console/signals.h"
#include "cli/flags/host_options.h"
#include "cli/flags/network_options.h"
#include "cli/flags/spec_options.h"
#include "cli/flags/worker_options.h"
#include "cli/launch/own_coordinator.h"
#include "cli/launch/ranks.h"
#include "coordinator/run/request.h"
#include "worker/agent/session/standby.h"
#include "worker/agent/session/worker.h"

namespace shakedown {
namespace {

// A launcher signals all ranks at once. Staying a moment lets rank 0 see a cancelled run rather
// than a worker that has left.
constexpr std::chrono::seconds kStayAfterASignal{1};
// For a service's status at the end. One bad exit code is enough, and thousands would swamp it.
constexpr int kMostRanksThatAsk = 16;

// What every rank reads.
struct Options {
  Arguments arguments;
  Offer offer;
  pb::RunSpec spec;  // Without its files.
  ConsoleOptions console;
};

Options read_options(Arguments arguments, const Meeting& meeting) {
  Options options{.offer = read_offer(arguments, meeting.node_name),
                  .spec = read_spec(arguments),
                  .console = read_console_options(arguments)};
  if (options.spec.has_timeout()) options.offer.timeout = to_time(options.spec.timeout());
  options.console.out_by_default = true;
  options.console.began = meeting.began;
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
  Platform platform{.on_cpu = offer.backend == "cpu",
                    .fell_back = offer.fell_back,
                    .adapts = !offer.replicas && launch.ranks == 1};
  if (launch.ranks && (offer.replicas || platform.on_cpu))
    platform.replicas_in_all =
        *launch.ranks *
        offer.replicas.value_or(default_cpu_replicas({.launched = launch.launched}));
  return platform;
}

// What rank 0 sets up. It has its first report before the ranks meet, which can hang or be
// cancelled.
class Leader {
 public:
  Leader(Options& options, const Launch& launch) : spec_(options.spec) {
    refuse_a_lone_stranger(options.arguments, "expect-hosts", options.offer.host);
    read_files(options.arguments, options.offer.host, spec_);
    const Platform platform = platform_of(options.offer, launch);
    RunRequest request = make_request(spec_, platform);
    if (const std::uint32_t asked = replicas_asked_for(request); asked > 0 && platform.adapts)
      options.offer.replicas = asked;
    request.began = options.console.began;
    report_ = start_report(request);
    if (options.arguments.flags.contains("coordinator")) {
      client_.emplace(service_ = read_coordinator(options.arguments));
    } else {
      own_.emplace(options.arguments, options.offer.host, std::move(request), report_);
    }
    console_.emplace(options.console, report_);
  }

  void chair(Meeting& meeting) {
    meeting.expected_hosts.assign(spec_.expect_hosts().begin(), spec_.expect_hosts().end());
    meeting.invite = [this, &meeting](const std::vector<pb::Greeting>& greetings) {
      // The wait for an image or a slow node is not to shorten a suite.
      if (own_ && meeting.rendezvous) own_->begin_now();
      return own_ ? own_->listen(greetings, *console_) : submit(greetings);
    };
    meeting.give_up = [this](const std::string& why) { return give_up(why); };
  }

  int attend(const std::function<int()>& run) { return console_->attend(run); }

  int give_up(const std::string& why) { return console_->give_up(report_, why); }

  int run_to_the_end() {
    if (own_) return own_->run_to_the_end(*console_);
    if (!failure_.empty()) return give_up(console_->interruption().value_or(failure_));
    report_.set_run_id(service_.run_id());
    console_->on_note("Watch it with: " + watch_command(service_.run_id(), service_));
    return follow(*client_, report_, *console_, OnSignal::cancel);
  }

 private:
  pb::Invitation submit(const std::vector<pb::Greeting>& greetings) {
    for (const pb::Greeting& greeting : greetings) {
      pb::RunSpec::OwnWorker& own = *spec_.add_own_workers();
      own.set_host(greeting.node_name());
      own.set_absent(greeting.absent());
    }
    spec_.clear_join_timeout();  // That wait is over.
    spec_.clear_replicas();      // Each rank has its own flags.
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

void complain(const Offer& offer, const std::string& what) {
  std::fprintf(stderr, "shakedown: rank %d on %s: %s\n", offer.seat.rank,
               printable(offer.host).c_str(), printable(what).c_str());
}

// Returns false if it has lost the coordinator.
bool take_part(Offer offer, const Place& place, const std::stop_token& stop) {
  const pb::Invitation& invitation = place.invitation;
  if (invitation.port() == 0) return true;
  offer.seat = place.seat;
  const bool at_rank_0 = invitation.run_id().empty();
  try {
    at_rank_0 ? run_worker(offer, invitation, stop) : stand_by_once(offer, invitation, stop);
    return true;
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return true;
    complain(offer, fmt::format("{} ({} is at {})", error.what(),
                                at_rank_0 ? "rank 0" : "the service", target_of(invitation)));
    return false;
  }
}

// A service finishes the run without rank 0, but then no process exits with the verdict.
bool has_lost_rank_0(Offer offer, const Place& place) {
  const std::string& run = place.invitation.run_id();
  if (run.empty() || place.seat.rank > kMostRanksThatAsk) return false;
  offer.seat = place.seat;
  const pb::RunStatus status = Client(place.invitation).status(run, true);
  return std::ranges::any_of(status.findings(), [&](const pb::Finding& finding) {
    if (finding.kind() != pb::Finding::WORKER_LOST || !contains(finding.replicas(), 0U))
      return false;
    complain(offer, fmt::format("rank 0 on {} was lost; `shakedown report {}` has the verdict",
                                fmt::join(finding.hosts(), ", "), run));
    return true;
  });
}

// Only rank 0 exits with the verdict, and srun passes on the highest code. Without rank 0, a 0 here
// would be taken for a pass. But mpirun then ends the job itself, and would end it too for one rank
// that is cut off from the others.
int follow_rank_0(const Meeting& meeting, const Offer& offer) {
  catch_signals();
  const Place place = meet(meeting);
  const std::stop_source stop;
  const std::jthread watcher = stop_at_a_signal(stop, kStayAfterASignal);
  const bool stayed = take_part(offer, place, stop.get_token());
  const bool under_mpirun = !meeting.rendezvous && !variable("OMPI_COMM_WORLD_RANK").empty();
  if (under_mpirun || caught_signal()) return kExitPass;
  return stayed && !has_lost_rank_0(offer, place) ? kExitPass : kExitInconclusive;
}

int lead(const Meeting& meeting, const Offer& offer, std::optional<Leader>& leader) {
  Place place;
  try {
    place = meet(meeting);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!leader) throw;
    return leader->give_up(error.what());
  }
  const std::jthread worker([&](const std::stop_token& stop) { take_part(offer, place, stop); });
  return leader.value().run_to_the_end();
}

int run_everywhere(const std::function<Arguments()>& read_arguments) {
  Meeting meeting;
  std::signal(SIGPIPE, SIG_IGN);
  Options options;
  std::optional<Leader> leader;
  try {
    Arguments arguments = read_arguments();
    read_meeting(arguments, meeting);
    options = read_options(std::move(arguments), meeting);
    meeting.node_name = options.offer.host;
    meeting.deadline = options.console.deadline;
    if (meeting.launch.leads()) leader.emplace(options, meeting.launch).chair(meeting);
  } catch (const InputError& error) {
    meeting.refusal = error.what();
  }
  // The summary file is rank 0's, so another rank's error must not get there.
  if (!meeting.launch.leads())
    return print_any_error([&] { return follow_rank_0(meeting, options.offer); });
  const auto to_the_end = [&] { return lead(meeting, options.offer, leader); };
  return leader ? leader->attend(to_the_end) : to_the_end();
}

std::vector<Flag> own_flags() {
  return {
      {"out", "DIR", "For the report in all its forms, the hostfiles and the replicas' logs (out)"},
      {"json", "", "Print the report, and nothing else, on standard output"},
      summary_file_flag(),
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
          "Run workloads, suites or files (quick by default), alone or under a launcher",
          "WORKLOAD",
          0,
          std::numeric_limits<std::size_t>::max(),
          joined({worker_flags(), spec_flags(), own_flags(), tls_flags(), meeting_flags()}),
          run_everywhere};
}

}  // namespace shakedown
