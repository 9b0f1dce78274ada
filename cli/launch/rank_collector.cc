#include "cli/launch/rank_collector.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "base/waiting.h"
#include "cli/launch/missing_ranks.h"
#include "cli/launch/watchdog.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr Milliseconds kJoinTimeout = 5min;
// So that the ranks which start a moment later hear of a refusal too.
constexpr Milliseconds kWaitAfterRefusal = 3s;
// Where no launcher tells launches apart: for the ranks of another that starts at the same time to
// show themselves, and for a rank 0 that was started more like this rank to come.
constexpr Milliseconds kWaitForOtherLaunches = 500ms;
constexpr Milliseconds kWaitForBetterMatch = 5s;
constexpr Milliseconds kLongestSilence = 30s;
constexpr Milliseconds kWatchdogMargin = 30s;
constexpr Milliseconds kFirstNote = 2s;
constexpr Milliseconds kNoteInterval = 30s;

Milliseconds join_timeout_of(const Bootstrap& bootstrap) {
  return bootstrap.join_timeout.value_or(kJoinTimeout);
}

// A thousand questions a second in all, as far as may be.
Milliseconds interval_of(const Bootstrap& bootstrap) {
  return std::clamp<Milliseconds>(1ms * bootstrap.launch.ranks.value_or(1), 50ms, 2s);
}

pb::Greeting sign(pb::Greeting greeting, const Launch& launch) {
  greeting.set_rank(launch.rank);
  greeting.set_ranks(launch.ranks.value_or(1));
  greeting.set_id(make_process_id());
  greeting.set_node(launch.node);
  return greeting;
}

std::pair<pb::GreetingReply, std::optional<std::string>> try_asking(RendezvousClient& client,
                                                                    const pb::Greeting& greeting) {
  try {
    return {client.ask(greeting), std::nullopt};
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& trouble) {
    return {{}, trouble.what()};
  }
}

void say(const std::string& line) { fmt::print(stderr, "{}\n", printable(line)); }

}  // namespace

RankCollector::RankCollector(const Bootstrap& bootstrap, const pb::Greeting& own)
    : bootstrap_(bootstrap),
      greetings_(bootstrap.launch.ranks.value_or(1)),
      refused_(!own.refusal().empty()) {
  for (pb::Greeting& greeting : greetings_) greeting.set_absent(true);
  greetings_[0] = sign(own, bootstrap.launch);
}

std::vector<pb::Greeting> RankCollector::gather() {
  const RendezvousPlace& rendezvous = bootstrap_.rendezvous.value();
  const auto let_the_others_go = [this] {
    ending_ = true;
    poll_until([this] { return cancelled_.load(); }, 1s, 10ms);
  };
  {
    const Watchdog watchdog(
        bootstrap_,
        {.timeout = join_timeout_of(bootstrap_) + kWatchdogMargin,
         .timeout_message = rendezvous.text + " does not answer",
         .detail = [this] { return ", while rank 0 waited for " + describe_missing_ranks(); },
         .before_exit = let_the_others_go});
    auto end = bootstrap_.began + join_timeout_of(bootstrap_);
    server_ = rendezvous.directory.empty()
                  ? make_network_server(rendezvous.server)
                  : make_directory_server(rendezvous, bootstrap_.node_name, end);
    for (auto next_note = Clock::now() + kFirstNote;;) {
      for (pb::Greeting& greeting : server_->take()) admit(std::move(greeting));
      refuse_duplicate_ranks();
      if (refused_) end = std::min(end, Clock::now() + kWaitAfterRefusal);
      const bool complete = present_ == greetings_.size();
      if (ending_ || (Clock::now() >= settled_ && (complete || Clock::now() >= end))) break;
      if (!refused_ && !complete && Clock::now() >= next_note) {
        say(fmt::format("Waiting up to {} at {} for {}",
                        format_duration(join_timeout_of(bootstrap_)), rendezvous.text,
                        describe_missing_ranks()));
        next_note += kNoteInterval;
      }
      std::this_thread::sleep_for(interval_of(bootstrap_) / 4);
    }
    if (ending_) cancel();
  }
  name_missing_ranks(read_rank_placement(), bootstrap_.expected_hosts, greetings_);
  return greetings_;
}

// The later of two with one rank is taken, since the earlier may be a process that has died.
void RankCollector::admit(pb::Greeting greeting) {
  const std::size_t rank = greeting.rank();
  if (rank == 0 || rank >= greetings_.size())
    return reject(greeting, fmt::format("rank 0 expects {} ranks", greetings_.size()));
  if (greeting.ranks() != greetings_.size() && greeting.refusal().empty())
    greeting.set_refusal(fmt::format("it expects {} ranks, but rank 0 expects {}", greeting.ranks(),
                                     greetings_.size()));
  greeting.set_absent(false);
  refused_ = refused_ || !greeting.refusal().empty();
  if (greetings_[rank].absent()) {
    ++present_;
  } else {
    reject(greetings_[rank], "another process has joined with the same rank");
    displaced_.push_back(greetings_[rank].id());
    settled_ = Clock::now() + 2 * interval_of(bootstrap_) + 1s;
  }
  if (bootstrap_.launch.id.empty())
    settled_ = std::max(settled_, Clock::now() + kWaitForOtherLaunches);
  if (greeting.refusal().empty()) greeting.set_refusal(greetings_[rank].refusal());
  const std::lock_guard lock(mutex_);
  greetings_[rank] = std::move(greeting);
}

// One that has read its dismissal is alive, so there are two launches, and any rank may be the
// other's.
void RankCollector::refuse_duplicate_ranks() {
  if (displaced_.empty() || refused_) return;
  const std::set<std::string> silent = server_->unfetched();
  if (std::ranges::all_of(displaced_, [&](const std::string& id) { return silent.contains(id); }))
    return;
  refused_ = true;
  const std::lock_guard lock(mutex_);
  greetings_[0].set_refusal(kSharedRendezvous);
}

void RankCollector::reject(const pb::Greeting& greeting, const std::string& remark) {
  pb::Invitation none;
  none.set_remark(remark);
  server_->answer(greeting, none);
}

void RankCollector::answer(const std::vector<pb::Invitation>& invitations) {
  for (std::size_t rank = 1; rank < greetings_.size(); ++rank) {
    if (!greetings_[rank].absent()) server_->answer(greetings_[rank], invitations[rank]);
  }
  const auto all_fetched = [this] { return server_->unfetched().empty(); };
  if (invitations.front().port() == 0)
    poll_until(all_fetched, 2 * interval_of(bootstrap_) + 1s, 10ms);
}

void RankCollector::cancel() {
  answer(std::vector<pb::Invitation>(greetings_.size()));
  server_.reset();
  cancelled_ = true;
}

// `bootstrap_` may be gone by now, and nothing here must end the run.
void RankCollector::reject_late_ranks(const std::stop_token& stop) {
  try {
    while (sleep_unless_stopped(stop, 250ms)) {
      if (present_ == greetings_.size() && server_->unfetched().size() <= displaced_.size()) break;
      for (const pb::Greeting& greeting : server_->take())
        reject(greeting, "the run has begun without it");
    }
  } catch (const std::exception& error) {
    say(fmt::format("The rendezvous is closed: {}", error.what()));
  }
  server_.reset();
}

std::string RankCollector::describe_missing_ranks() {
  std::unique_lock lock(mutex_);
  std::vector<pb::Greeting> all = greetings_;
  lock.unlock();
  name_missing_ranks(read_rank_placement(), bootstrap_.expected_hosts, all);
  std::vector<std::uint32_t> ranks;
  std::vector<std::string> hosts;
  for (std::uint32_t rank = 0; rank < all.size(); ++rank) {
    if (!all[rank].absent()) continue;
    ranks.push_back(rank);
    const std::string& host = all[rank].node_name();
    if (!host.empty() && (hosts.empty() || hosts.back() != host)) hosts.push_back(host);
  }
  if (ranks.empty()) return "nobody";
  const std::string who =
      fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", number_ranges(ranks));
  return hosts.empty() ? who : fmt::format("{} ({})", who, fmt::join(shortened(hosts), ", "));
}

pb::Invitation await_invitation(const Bootstrap& bootstrap, const pb::Greeting& own) {
  const RendezvousPlace& rendezvous = bootstrap.rendezvous.value();
  const Milliseconds timeout = join_timeout_of(bootstrap);
  const std::string who = fmt::format("rank {} on {}", bootstrap.launch.rank, bootstrap.node_name);
  const auto failure = [&](const std::string& what) {
    return std::runtime_error(printable(fmt::format("{}: {}", who, what)));
  };
  // Rank 0 may begin as this one's time ends, and then wait as long for others.
  const Watchdog watchdog(
      bootstrap,
      {.timeout = 2 * timeout + 2 * kWatchdogMargin,
       .timeout_message = "no answer came",
       .detail = [&] { return fmt::format(", while {} waited at {}", who, rendezvous.text); }});
  // A wrong flag is a difference too, and rank 0 must hear of it before this rank gives up.
  const Milliseconds wait_for_better =
      bootstrap.refusal.empty() ? kWaitForBetterMatch : kWaitAfterRefusal / 3;
  const std::unique_ptr<RendezvousClient> client =
      rendezvous.directory.empty()
          ? make_network_client(rendezvous.server)
          : make_directory_client(rendezvous, std::min(timeout / 2, wait_for_better));
  const pb::Greeting greeting = sign(own, bootstrap.launch);
  std::optional<Clock::time_point> heard;
  for (bool said = false;; std::this_thread::sleep_for(interval_of(bootstrap))) {
    const auto [reply, trouble] = try_asking(*client, greeting);
    if (!reply.invitation().remark().empty()) throw failure(reply.invitation().remark());
    if (reply.has_invitation()) return reply.invitation();
    if (!trouble) heard = Clock::now();
    if (heard && Clock::now() - *heard >= std::clamp<Milliseconds>(timeout, 2s, kLongestSilence))
      throw failure(
          fmt::format("rank 0 stopped answering at {}: {}", rendezvous.text, trouble.value_or("")));
    if (heard) continue;

    const auto waited = std::chrono::duration_cast<Milliseconds>(Clock::now() - bootstrap.began);
    if (!bootstrap.refusal.empty() && waited >= std::min(timeout, kWaitAfterRefusal))
      throw InputError(bootstrap.refusal);
    if (waited >= timeout)
      throw failure(fmt::format("rank 0 did not come to {} within {}: {}", rendezvous.text,
                                format_duration(timeout), *trouble));
    if (waited >= kNoteInterval && !std::exchange(said, true))
      say(fmt::format("{} waits for rank 0 at {}: {}", who, rendezvous.text, *trouble));
    // Each try may ask the name server.
    if (rendezvous.directory.empty())
      std::this_thread::sleep_for(std::min<Milliseconds>(waited / 10, 1s));
  }
}

}  // namespace shakedown
