#include "worker/agent/job/job_uplink.h"

#include <algorithm>

#include "base/clock.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/session/coordinator_stream.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostUnsentBytes = 64 << 20;
constexpr std::size_t kMostKeptBytes = 4 << 20;  // For an invitation that may never come.
constexpr auto kReachTimeout = 20s;
constexpr auto kEachTry = 300ms;

// Rank 0's host may have addresses that lead nowhere from here, and one, of a container's bridge,
// that this host has too.
std::optional<Connection> reach(const pb::JobInvitation& invitation, const std::stop_token& stop) {
  std::vector<Connection> connections;
  for (const std::string& address : invitation.addresses()) {
    pb::Invitation one;
    one.set_address(address);
    one.set_port(invitation.port());
    one.set_token(invitation.token());
    try {
      connections.emplace_back(one);
    } catch (const std::runtime_error&) {
      continue;  // A name that this host does not know.
    }
  }
  std::ranges::stable_sort(connections, {},
                           [](const Connection& one) { return is_local_address(one.address()); });
  for (const auto end = Clock::now() + kReachTimeout;
       !connections.empty() && !stop.stop_requested() && Clock::now() < end;) {
    for (const Connection& connection : connections) {
      if (connection.await(kEachTry, stop)) return connection;
    }
  }
  return std::nullopt;
}

}  // namespace

void JobUplink::post(const pb::JobNews& news) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::over) return;
  unsent_bytes_ += unsent_.emplace_back(news.SerializeAsString()).size();
  changed_.notify_all();
  if (unsent_bytes_ <= (state_ == State::unused ? kMostKeptBytes : kMostUnsentBytes)) return;
  // With a hole in its news, rank 0 would judge wrongly.
  end();
  thread_.request_stop();
}

void JobUplink::connect(const pb::JobInvitation& invitation) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::unused) return;
  state_ = State::connecting;
  thread_ = std::jthread([this, invitation](const std::stop_token& stop) {
    work(invitation, stop);
    const std::lock_guard inner(mutex_);
    end();
  });
}

void JobUplink::discard() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::unused) end();
}

void JobUplink::end() {
  state_ = State::over;
  unsent_ = {};
  changed_.notify_all();
}

void JobUplink::work(const pb::JobInvitation& invitation, const std::stop_token& stop) {
  const std::optional<Connection> connection = reach(invitation, stop);
  if (!connection) return;
  CoordinatorStream stream(*connection, "", stop);
  {
    const std::lock_guard lock(mutex_);
    if (state_ == State::connecting) state_ = State::connected;
  }
  const std::jthread writer([&](const std::stop_token& done) {
    while (std::optional<std::string> news = next(done)) {
      pb::WorkerEvent event;
      event.set_job(std::move(*news));
      stream.post(std::move(event));
    }
  });
  while (const std::optional<pb::WorkerCommand> command = stream.next()) {
    const std::lock_guard lock(mutex_);
    if (!outcome_.emplace().ParseFromString(command->job())) outcome_.reset();
  }
}

std::optional<std::string> JobUplink::next(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait(lock, stop, [&] { return !unsent_.empty(); })) return std::nullopt;
  std::string news = std::move(unsent_.front());
  unsent_.pop_front();
  unsent_bytes_ -= news.size();
  return news;
}

JobUplink::State JobUplink::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

std::optional<pb::JobOutcome> JobUplink::outcome() const {
  const std::lock_guard lock(mutex_);
  return outcome_;
}

}  // namespace shakedown
