// `shakedown run`: every rank is a worker. Rank 0 also hosts the coordinator, or with --coordinator
// submits the run to one.
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "base/environment.h"
#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/earlier_launches.h"
#include "cli/console/follow.h"
#include "cli/console/signals.h"
#include "cli/flags/network_options.h"
#include "cli/flags/options.h"
#include "cli/launch/bootstrap.h"
#include "cli/launch/own_coordinator.h"
#include "coordinator/run/request.h"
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
  WorkerConfig config;
  pb::RunSpec spec;  // Without its files.
  ConsoleOptions console;
};

Options read_options(Arguments arguments, const Bootstrap& bootstrap) {
  Options options{.config = read_worker_config(arguments, bootstrap.node_name),
                  .spec = read_spec(arguments),
                  .console = read_console_options(arguments)};
  if (options.spec.has_timeout()) options.config.timeout = to_time(options.spec.timeout());
  options.console.default_out = "out";
  options.console.began = bootstrap.began;
  options.console.first_line = warn_of_cpu(options.config, "run");
  for (const char* own : {"listen", "web", "tls-cert", "tls-key"}) {
    if (arguments.has("coordinator") && arguments.was_typed(own))
      throw InputError(
          fmt::format("--{} is for a run that hosts its own coordinator, and {} names another", own,
                      arguments.find("coordinator").origin));
  }
  options.arguments = std::move(arguments);
  return options;
}

// Only the number of GPUs is not known before the workers have joined.
Platform platform_of(const WorkerConfig& config, const Launch& launch) {
  Platform platform{.on_cpu = config.backend == "cpu",
                    .fell_back = config.fell_back,
                    .adapts = !config.replicas && launch.ranks == 1};
  if (launch.ranks && (config.replicas || platform.on_cpu))
    platform.replicas_in_all =
        *launch.ranks *
        config.replicas.value_or(default_cpu_replicas({.launched = launch.launched}));
  return platform;
}

// What rank 0 sets up. It has its first report before the ranks meet, which can hang or be
// cancelled.
class RankZero {
 public:
  RankZero(Options& options, const Launch& launch) : spec_(options.spec) {
    reject_mistyped_hostfile(options.arguments, "expect-hosts", options.config.host);
    read_files(options.arguments, options.config.host, spec_);
    const Platform platform = platform_of(options.config, launch);
    RunRequest request = make_request(spec_, platform);
    if (const std::uint32_t asked = replicas_asked_for(request); asked > 0 && platform.adapts)
      options.config.replicas = asked;
    request.began = options.console.began;
    report_ = start_report(request);
    if (options.arguments.has("coordinator")) {
      client_.emplace(service_ = read_coordinator(options.arguments));
    } else {
      if (request.cycle && !spec_.fresh()) {
        request.earlier = read_earlier_launches(
            options.console.out.value_or(options.console.default_out), report_,
            [](const std::string& note) { fmt::print(stderr, "{}\n", note); });
        if (options.arguments.has("seed"))
          std::erase_if(request.earlier, [&](auto& one) { return one->seed() != spec_.seed(); });
      }
      own_.emplace(options.arguments, options.config.host, std::move(request), report_);
    }
    console_.emplace(options.console, report_);
  }

  void set_callbacks(Bootstrap& bootstrap) {
    bootstrap.expected_hosts.assign(spec_.expect_hosts().begin(), spec_.expect_hosts().end());
    bootstrap.invite = [this, &bootstrap](const std::vector<pb::Greeting>& greetings) {
      // The wait for an image or a slow node is not to shorten a suite.
      if (own_ && bootstrap.rendezvous) own_->begin_now();
      return own_ ? own_->listen(greetings, *console_) : submit(greetings);
    };
    bootstrap.give_up = [this](const std::string& why) { return give_up(why); };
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

void complain(const WorkerConfig& config, const std::string& what) {
  std::fprintf(stderr, "shakedown: rank %d on %s: %s\n", config.position.rank,
               printable(config.host).c_str(), printable(what).c_str());
}

// Returns false if it has lost the coordinator.
bool take_part(WorkerConfig config, const BootstrapResult& result, const std::stop_token& stop) {
  const pb::Invitation& invitation = result.invitation;
  if (invitation.port() == 0) return true;
  config.position = result.position;
  const bool at_rank_0 = invitation.run_id().empty();
  try {
    at_rank_0 ? run_worker(config, invitation, stop)
              : stand_by_once(config, invitation, stop, std::bind_front(complain, config));
    return true;
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return true;
    complain(config, fmt::format("{} ({} is at {})", error.what(),
                                 at_rank_0 ? "rank 0" : "the service", target_of(invitation)));
    return false;
  }
}

// A service finishes the run without rank 0, but then no process exits with the verdict.
bool has_lost_rank_0(WorkerConfig config, const BootstrapResult& result) {
  const std::string& run = result.invitation.run_id();
  if (run.empty() || result.position.rank > kMostRanksThatAsk) return false;
  config.position = result.position;
  const pb::RunStatus status = Client(result.invitation).status(run, true);
  return std::ranges::any_of(status.findings(), [&](const pb::Finding& finding) {
    if (finding.kind() != pb::Finding::WORKER_LOST || !contains(finding.replicas(), 0U))
      return false;
    complain(config, fmt::format("rank 0 on {} was lost; `shakedown report {}` has the verdict",
                                 fmt::join(finding.hosts(), ", "), run));
    return true;
  });
}

// Only rank 0 exits with the verdict, and srun passes on the highest code. Without rank 0, a 0 here
// would be taken for a pass. But mpirun then ends the job itself, and would end it too for one rank
// that is cut off from the others.
int follow_rank_0(const Bootstrap& bootstrap, const WorkerConfig& config) {
  catch_signals();
  const BootstrapResult result = run_bootstrap(bootstrap);
  const std::stop_source stop;
  const std::jthread watcher = stop_at_a_signal(stop, kStayAfterASignal);
  const bool stayed = take_part(config, result, stop.get_token());
  const bool under_mpirun = !bootstrap.rendezvous && !variable("OMPI_COMM_WORLD_RANK").empty();
  if (under_mpirun || caught_signal()) return kExitPass;
  return stayed && !has_lost_rank_0(config, result) ? kExitPass : kExitInconclusive;
}

int lead(const Bootstrap& bootstrap, const WorkerConfig& config,
         std::optional<RankZero>& rank_zero) {
  BootstrapResult result;
  try {
    result = run_bootstrap(bootstrap);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!rank_zero) throw;
    return rank_zero->give_up(error.what());
  }
  const std::jthread worker([&](const std::stop_token& stop) { take_part(config, result, stop); });
  return rank_zero.value().run_to_the_end();
}

int run_everywhere(const std::function<Arguments()>& read_arguments) {
  Bootstrap bootstrap;
  std::signal(SIGPIPE, SIG_IGN);
  Options options;
  std::optional<RankZero> rank_zero;
  try {
    Arguments arguments = read_arguments();
    read_bootstrap_flags(arguments, bootstrap);
    options = read_options(std::move(arguments), bootstrap);
    bootstrap.node_name = options.config.host;
    bootstrap.deadline = options.console.deadline;
    if (bootstrap.launch.leads())
      rank_zero.emplace(options, bootstrap.launch).set_callbacks(bootstrap);
  } catch (const InputError& error) {
    bootstrap.refusal = error.what();
  }
  // The summary file is rank 0's, so another rank's error must not get there.
  if (!bootstrap.launch.leads())
    return print_any_error([&] { return follow_rank_0(bootstrap, options.config); });
  const auto to_the_end = [&] { return lead(bootstrap, options.config, rank_zero); };
  return rank_zero ? rank_zero->attend(to_the_end) : to_the_end();
}

std::vector<Flag> own_flags() {
  return {
      {"out", "DIR", "Where to write the reports, the hostfiles and the replicas' logs (out)"},
      {"json", "", "Print the report, and nothing else, on standard output"},
      summary_file_flag(),
      {"listen", "IP[:PORT]",
       "Where the coordinator listens for workers and `status`; Gloo uses the same network"},
      {"web", "IP[:PORT]", "Serve the web page and /metrics there"},
      {"coordinator", "HOST:PORT", "Use that `shakedown serve` as the coordinator, and not rank 0"},
      token_flag(),
      {"tls-ca", "FILE", "Verify the coordinator with these CA certificates (PEM)"},
  };
}

}  // namespace

Command run_command() {
  return {"run",
          "Run workloads, suites or files (quick by default), alone or under a launcher",
          "WORKLOAD",
          0,
          kAnyNumber,
          joined({worker_flags(), spec_flags(), own_flags(), tls_flags(), bootstrap_flags()}),
          run_everywhere};
}

}  // namespace shakedown
