#include "cli/watch/job_session.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "base/waiting.h"
#include "cli/watch/job_console.h"
#include "cli/watch/job_hub.h"
#include "worker/agent/job/job_command.h"
#include "worker/agent/job/job_uplink.h"
#include "worker/agent/job/job_worker.h"
#include "worker/agent/launch/greeting.h"
#include "worker/agent/launch/private_files.h"

namespace shakedown {
namespace {

constexpr const char* kSettings = "SHAKEDOWN_WATCH";
constexpr auto kCheckupInterval = 30s;
constexpr Milliseconds kLastFacts = 1500ms;    // After the command has ended.
constexpr Milliseconds kAfterAFailure = 3s;    // For the other workers. A launcher waits for us.
constexpr Milliseconds kAfterASignal = 300ms;  // mpirun's SIGKILL comes a second later.
constexpr Milliseconds kWaitForTheVerdict = 10s;
constexpr auto kTimeToEnd = 60s;  // torchrun gives its ranks 30 s.
constexpr auto kLongestTick = 1s;

// It leaves out the time for which this process was suspended, so that no rank seems to hang.
class AwakeClock {
 public:
  Milliseconds now() {
    const auto time = Clock::now();
    awake_ += std::min<Clock::duration>(time - std::exchange(last_, time), kLongestTick);
    return std::chrono::duration_cast<Milliseconds>(awake_);
  }

 private:
  Clock::time_point last_ = Clock::now();
  Clock::duration awake_{};
};

// Whether the command may start ranks on hosts that have no worker yet.
bool may_reach_other_hosts(const std::vector<std::string>& command) {
  const bool is_a_batch_script = variable("SLURM_STEP_ID").empty() &&
                                 !contains(std::vector{"", "1"}, variable("SLURM_JOB_NUM_NODES"));
  return is_a_batch_script || std::ranges::any_of(command, [](const std::string& word) {
           const std::string program = FilePath(word).filename();
           return program.starts_with("mpirun") || program.starts_with("mpiexec") ||
                  program == "srun";
         });
}

bool has_news(const pb::JobNews& news) {
  return !news.facts().empty() || !news.sensors().empty() || !news.signal().empty() ||
         news.has_ended();
}

// Every session judges its own ranks. One that learns of rank 0's worker also sends its news there,
// and stays silent unless that link fails.
class JobSession {
 public:
  JobSession(const WatchOptions& options, const pb::Report& first)
      : options_(options),
        console_(options.files, options.json, first),
        judge_(first, options.timeout),
        worker_(options.host, options.host_root, options.timeout) {}

  int run() {
    JobCommand command = start();
    std::optional<int> code;
    while (!(code = command.exit_code())) {
      tick();
      if (options_.ends_a_hang) end_a_hang(command);
    }
    worker_.check_up();
    await(kLastFacts, [&] { return !worker_.has_processes() && !worker_.is_checking_up(); });
    tick(code);
    const bool has_error = follows_ ? follow(*code) : lead(*code);
    return *code != 0 ? *code : has_error ? kExitFail : kExitPass;
  }

 private:
  JobCommand start() {
    const FilePath python = installation() / "share" / "shakedown" / "python";
    nlohmann::json settings = {
        {"socket", worker_.listen(make_token().substr(0, 16))},
        {"program", to_utf8((installation() / "bin" / "shakedown").string())},
        {"recheck", options_.recheck},
        {"timeout_ms", options_.timeout.count()}};
    Environment added;
    const std::string path = variable("PYTHONPATH");
    added["PYTHONPATH"] = (python / "watch_site").string() + (path.empty() ? "" : ":" + path);
    if (may_reach_other_hosts(options_.command)) {
      settings["invitation"] = invite("");
      // Open MPI hands on only the variables that it is told to.
      const char* files = "OMPI_MCA_mca_base_envar_file_prefix";
      added[files] = (python / "watch_site" / "open-mpi.conf").string() +
                     (variable(files).empty() ? "" : "," + variable(files));
    }
    added[kSettings] = settings.dump();
    try {
      return JobCommand({options_.command, added, ignored_, options_.json});
    } catch (const InputError&) {
      console_.withdraw();
      throw;
    }
  }

  std::string invite(const std::string& meeting_address) {
    try {
      return hub_.invite(meeting_address);
    } catch (const std::runtime_error& error) {
      JobConsole::say(error.what());
      return hub_.invite_nobody();
    }
  }

  // A worker that follows sees only its own ranks, so it waits for the verdict.
  void end_a_hang(const JobCommand& command) {
    const bool hangs =
        follows_ ? uplink_.outcome().value_or(pb::JobOutcome()).has_error() : judge_.hangs();
    if (hangs && !ended_a_hang_) {
      ended_a_hang_ = now_;
      JobConsole::say("Ending the job, as --end-hung-job asks.");
      raise(SIGTERM);
    }
    if (ended_a_hang_ && now_ - *ended_a_hang_ > kTimeToEnd) command.send(SIGKILL);
  }

  void tick(std::optional<int> code = std::nullopt) {
    pb::JobNews news = worker_.poll(now_);
    now_ = clock_.now();
    // After the facts were read, so that no death by the same signal comes before it.
    if (const auto signal = JobCommand::cancellation();
        signal && !std::exchange(is_cancelled_, true))
      news.set_signal(*signal);
    if (code) news.set_ended(*code);
    for (const pb::JobNews::Process& one : news.facts()) arrange_meeting(one);
    judge_.add(JobJudge::kOwnWorker, news);
    if (has_news(news)) uplink_.post(news);
    hub_.pass_news_to(judge_);
    judge_.advance(now_);
    if (now_ - checked_up_ >= kCheckupInterval) {
      checked_up_ = now_;
      worker_.check_up();
    }
    if (follows_ && !has_printed_outcome_) print_outcome();
    console_.update(judge_, now_);
  }

  void arrange_meeting(const pb::JobNews::Process& one) {
    const pb::RankFact& fact = one.fact();
    if (fact.identity().joined() && fact.identity().rank() == 0) uplink_.discard();
    if (fact.fact_case() == pb::RankFact::kInviteAt)
      worker_.answer(one.process(),
                     worker_.has_all_ranks() ? hub_.invite_nobody() : invite(fact.invite_at()));
    if (fact.invitation().empty() || uplink_.state() != JobUplink::State::unused) return;
    if (const std::optional<pb::JobInvitation> invitation =
            hub_.read_invitation(fact.invitation())) {
      follows_ = true;
      uplink_.connect(*invitation);
      console_.withdraw();
    }
  }

  template <class Condition>
  void await(Milliseconds most, const Condition& done) {
    for (const Milliseconds began = now_;
         !done() && now_ - began < (is_cancelled_ ? kAfterASignal : most);)
      tick();
  }

  void print_outcome() {
    const std::optional<pb::JobOutcome> outcome = uplink_.outcome();
    if (!outcome) return;
    has_printed_outcome_ = true;
    JobConsole::say("The worker of rank 0 reports:");
    for (const std::string& line : split_on('\n', outcome->text()))
      std::fprintf(stderr, "%s\n", printable(line).c_str());
  }

  // These two return whether there is an error.
  bool follow(int code) {
    await(code == 0 ? kWaitForTheVerdict : kAfterAFailure,
          [&] { return uplink_.state() == JobUplink::State::over; });
    if (!has_printed_outcome_) print_outcome();
    if (const std::optional<pb::JobOutcome> outcome = uplink_.outcome())
      return outcome->has_error();
    if (uplink_.state() == JobUplink::State::connected) {
      JobConsole::say("The worker of rank 0 is still running, and will write the report.");
      return false;
    }
    JobConsole::say("The worker of rank 0 does not answer, so this report has only our own ranks.");
    return console_.close(judge_.close()).has_error();
  }

  bool lead(int code) {
    await(kAfterAFailure, [&] { return judge_.have_all_ended() && judge_.has_all_ranks(); });
    // The ranks of other hosts may have more to do than ours.
    while (code == 0 && !is_cancelled_ && !judge_.have_all_ended() &&
           judge_.idle() < options_.timeout + kAfterAFailure)
      tick();
    const pb::JobOutcome outcome = console_.close(judge_.close());
    hub_.close(outcome);
    return outcome.has_error();
  }

  const WatchOptions& options_;
  sigset_t ignored_ = ignored_signals();
  JobConsole console_;
  JobJudge judge_;
  JobWorker worker_;
  JobHub hub_;
  JobUplink uplink_;
  AwakeClock clock_;
  Milliseconds now_{};
  Milliseconds checked_up_{};
  bool follows_ = false;
  bool is_cancelled_ = false;
  std::optional<Milliseconds> ended_a_hang_;
  bool has_printed_outcome_ = false;
};

}  // namespace

int watch_job(const WatchOptions& options, const pb::Report& first) {
  return JobSession(options, first).run();
}

int watch_one_rank() {
  // The rank's other descriptors may be its launcher's, which waits for them to close.
  closefrom(STDERR_FILENO + 1);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);  // It ends with its rank.
  const auto settings = nlohmann::json::parse(variable(kSettings), nullptr, false);
  if (!settings.is_object()) throw InputError("--watch-rank is for the ranks of `shakedown watch`");
  const auto invitation = JobHub().read_invitation(settings.value("invitation", ""));
  if (!invitation) return kExitInconclusive;
  JobWorker worker(host_name(), "/", Milliseconds(settings.value("timeout_ms", 60'000)));
  worker.adopt(FileDescriptor(STDIN_FILENO));
  JobUplink uplink;
  uplink.connect(*invitation);
  AwakeClock clock;
  for (Milliseconds checked_up{};
       worker.has_processes() && uplink.state() != JobUplink::State::over;) {
    const Milliseconds now = clock.now();
    pb::JobNews news = worker.poll(now);
    if (!worker.has_processes()) news.set_ended(0);
    if (has_news(news)) uplink.post(news);
    if (now - checked_up < kCheckupInterval) continue;
    checked_up = now;
    worker.check_up();
  }
  poll_until([&] { return uplink.state() == JobUplink::State::over; }, kAfterAFailure, 10ms);
  return kExitPass;
}

}  // namespace shakedown
