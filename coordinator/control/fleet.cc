#include "coordinator/control/fleet.h"

#include <algorithm>

#include "coordinator/diagnosis/failures.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
constexpr auto kExitPatience = 10s;
constexpr auto kInterruptedExitPatience = 200ms;

}  // namespace

std::vector<std::uint32_t> Fleet::join(std::uint32_t ranks, std::chrono::milliseconds patience) {
  hellos_.assign(ranks, {});
  std::map<std::uint32_t, int> streams;  // By rank.
  std::vector<int> ended;
  const auto deadline = Clock::now() + patience;
  while (streams.size() < ranks && Clock::now() < deadline && !observer_.interruption()) {
    observer_.on_progress({.phase = "waiting for the workers"});
    const std::optional<Hub::Event> event = hub_.next(kTick);
    if (!event) continue;
    if (!event->message) {
      ended.push_back(event->stream);
    } else if (const pb::Hello& hello = event->message->hello();
               event->message->has_hello() && hello.rank() < ranks) {
      if (streams.emplace(hello.rank(), event->stream).second) hellos_[hello.rank()] = hello;
    }
  }
  std::vector<std::uint32_t> missing;
  for (std::uint32_t rank = 0; rank < ranks; ++rank) {
    if (!streams.contains(rank)) missing.push_back(rank);
  }
  if (!missing.empty()) return missing;

  for (const auto& [rank, stream] : streams) {
    for (const pb::DeviceInfo& device : hellos_[rank].slots()) {
      const auto slot = static_cast<std::uint32_t>(by_stream_[stream].size());
      by_stream_[stream].push_back(replicas_.size());
      replicas_.push_back({stream, slot, device});
    }
  }
  for (const int stream : ended) route({stream, std::nullopt});
  return {};
}

bool Fleet::has_lost_a_worker() const { return std::ranges::any_of(replicas_, &Replica::lost); }

void Fleet::start() {
  std::map<std::string, int> on_device;
  std::map<std::string, int> on_host;
  for (const Replica& replica : replicas_) {
    ++on_device[replica.device.device()];
    ++on_host[replica.device.host()];
  }
  for (std::uint32_t id = 0; id < replicas_.size(); ++id) {
    Replica& replica = replicas_[id];
    if (replica.lost) lose(id);
    if (replica.lost || std::exchange(replica.running, true)) continue;
    pb::WorkerCommand command;
    command.set_slot(replica.slot);
    pb::Start& start = *command.mutable_start();
    start.set_replica(id);
    start.set_shares_gpu(on_device[replica.device.device()] > 1);
    start.set_replicas_on_host(on_host[replica.device.host()]);
    hub_.send(replica.stream, std::move(command));
  }
}

void Fleet::send(std::uint32_t replica, const pb::ReplicaCommand& command) {
  pb::WorkerCommand wrapped;
  wrapped.set_slot(replicas_[replica].slot);
  *wrapped.mutable_replica() = command;
  hub_.send(replicas_[replica].stream, std::move(wrapped));
}

std::optional<Fleet::Event> Fleet::next() {
  if (pending_.empty()) {
    if (std::optional<Hub::Event> event = hub_.next(kTick)) route(std::move(*event));
  }
  if (pending_.empty()) return std::nullopt;
  Event event = std::move(pending_.front());
  pending_.pop_front();
  return event;
}

void Fleet::route(Hub::Event event) {
  const std::vector<std::uint32_t>& ids = by_stream_[event.stream];
  if (!event.message) {
    for (const std::uint32_t id : ids) lose(id);
    return;
  }
  pb::WorkerEvent& message = *event.message;
  if (message.has_hello() || message.slot() >= ids.size()) return;
  const std::uint32_t id = ids[message.slot()];
  if (message.event_case() == pb::WorkerEvent::kLog) return observer_.on_output(id, message.log());
  if (message.has_started()) replicas_[id].pid = message.started().pid();
  if (message.has_exited()) replicas_[id].running = false;
  pending_.push_back({id, std::move(message)});
}

void Fleet::lose(std::uint32_t replica) {
  replicas_[replica].lost = true;
  replicas_[replica].running = false;
  pb::ReplicaError& status =
      *pending_.emplace_back(Event{replica}).message.mutable_exited()->mutable_status();
  status.set_library(kWorkerLibrary);
  status.set_status("LOST");
  status.set_message("the connection to the worker on " + replicas_[replica].device.host() +
                     " ended");
}

void Fleet::stop(std::chrono::milliseconds grace) {
  std::size_t running = 0;
  for (const Replica& replica : replicas_) {
    if (!replica.running) continue;
    ++running;
    pb::WorkerCommand command;
    command.set_slot(replica.slot);
    command.mutable_stop()->set_grace_ms(grace.count());
    hub_.send(replica.stream, std::move(command));
  }
  const auto began = Clock::now();
  while (running > 0 && Clock::now() - began < (observer_.interruption() ? kInterruptedExitPatience
                                                                         : grace + kExitPatience)) {
    const std::optional<Event> event = next();
    if (event && event->message.has_exited())
      running = std::ranges::count_if(replicas_, &Replica::running);
  }
  // A process that outlasts SIGKILL is given up; the worker replaces it when it is next started.
  for (Replica& replica : replicas_) replica.running = false;
  pending_.clear();
}

}  // namespace shakedown
