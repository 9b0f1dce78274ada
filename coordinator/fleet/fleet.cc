#include "coordinator/fleet/fleet.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr auto kTick = 50ms;
constexpr auto kLongestGap = 1s;
constexpr auto kNewsOfAbandonment = 5s;
constexpr Milliseconds kReachAnswer{kReachTimeoutMs + 500};
constexpr std::size_t kMostWitnesses = 4;

}  // namespace

std::vector<Fleet::Event> Fleet::poll() {
  // To wake for each message of a large fleet would cost more than to read it.
  if (pending_.empty()) std::this_thread::sleep_for(hold_ / 100);
  std::deque<WorkerStreams::Event> events = streams_.take(pending_.empty() ? kTick : 0ms);
  const auto time = Clock::now();
  const Clock::duration gap = time - std::exchange(last_poll_, time);
  awake_ += std::min<Clock::duration>(gap, kLongestGap);
  if (gap >= Milliseconds(kKeepaliveTimeoutMs)) excused_until_ = now() + kNewsOfAbandonment;
  for (WorkerStreams::Event& event : events) route(std::move(event));
  std::vector<Event> routed = std::exchange(pending_, {});
  if (listener_) listener_(routed);
  return routed;
}

std::vector<std::uint32_t> Fleet::sms_of(std::uint32_t id) const {
  const pb::Hello& hello = hellos_[replicas_[id].rank];
  const auto slot = static_cast<int>(replicas_[id].slot);
  if (slot >= hello.slots_size()) return {};
  std::vector<std::uint32_t> sms(hello.slots(slot).limits().multiprocessors());
  std::iota(sms.begin(), sms.end(), 0);
  append(sms, hello.slots(slot).cores());
  return sms;
}

void Fleet::await(Milliseconds most, const std::function<bool()>& done,
                  Milliseconds if_interrupted) {
  const Milliseconds began = now();
  while (!done() && now() - began < (observer_.interruption() ? if_interrupted : most)) poll();
}

void Fleet::route(WorkerStreams::Event event) {
  if (event.message && event.message->has_arrival()) {
    const std::uint32_t rank = event.message->arrival().rank();
    if (rank >= links_.size() || links_[rank].stream || workers_[rank].loss)
      return streams_.cancel(event.stream);
    links_[rank].stream = event.stream;
    rank_of_stream_[event.stream] = rank;
    return;
  }
  const auto known = rank_of_stream_.find(event.stream);
  if (known == rank_of_stream_.end() || workers_[known->second].loss) return;
  const std::uint32_t rank = known->second;
  if (!event.message) return lose(rank, "closed its connection");
  if (event.message->event_case() != pb::WorkerEvent::kBatch)
    return route_from(rank, *event.message);
  pb::Events batch;
  if (!batch.ParseFromString(event.message->batch())) return lose(rank, "sent a damaged message");
  for (pb::WorkerEvent& one : *batch.mutable_events()) {
    if (!workers_[rank].loss) route_from(rank, one);
  }
}

void Fleet::route_from(std::uint32_t rank, pb::WorkerEvent& message) {
  Link& link = links_[rank];
  link.heard = true;
  if (message.event_case() == pb::WorkerEvent::kLeaving) {
    workers_[rank].left = true;
    lose(rank, message.leaving());
  } else if (message.has_hello()) {
    if (members_.empty()) hellos_[rank] = message.hello();
  } else if (message.has_readings()) {
    // Those that come before all have joined are part of the first.
    if (members_.empty()) return hellos_[rank].mutable_readings()->MergeFrom(message.readings());
    hardware_.add_readings(rank, workers_[rank].host, message.readings());
    for (const pb::GpuReading& reading : message.readings().gpus()) {
      for (const Member& member : workers_[rank].members) {
        if (!reading.has_sample() || member.device != reading.device()) continue;
        observer_.on_sample(member.id, reading.sample());
        replicas_[member.id].sm_mhz += reading.sample().sm_mhz();
        replicas_[member.id].clock_samples += reading.sample().has_sm_mhz() ? 1 : 0;
      }
    }
    link.checkup = std::max(link.checkup, message.readings().checkup());
  } else if (message.has_reach_result()) {
    workers_.at(message.reach_result().rank()).answered[workers_[rank].host] =
        message.reach_result().answered();
    --reach_tests_;
    ++news_;
  } else if (message.slot() < workers_[rank].members.size()) {
    const std::uint32_t id = workers_[rank].members[message.slot()].id;
    route_to_replica(id, std::move(message));
  }
}

void Fleet::route_to_replica(std::uint32_t id, pb::WorkerEvent message) {
  Replica& replica = replicas_[id];
  if (message.event_case() == pb::WorkerEvent::kLog) return observer_.on_output(id, message.log());
  if (message.life() != replica.generation) return;
  if (message.has_started()) replica.pid = message.started().pid();
  if (message.has_exited()) {
    replica.alive = false;
    replica.ending = message.exited();
  }
  if (!replica.stopped) pending_.push_back({id, std::move(message)});
}

void Fleet::lose(std::uint32_t rank, const std::string& why) {
  WorkerState& worker = workers_[rank];
  if (worker.loss) return;
  worker.loss = fmt::format("the worker of rank {}{} {}", rank,
                            worker.host.empty() ? "" : " on " + worker.host, why);
  worker.lost_at = now();
  worker.abandoned = now() < excused_until_;
  ++news_;
  if (const std::optional<int> stream = links_[rank].stream) streams_.cancel(*stream);
  for (const Member& member : worker.members) {
    Replica& replica = replicas_[member.id];
    replica.alive = false;
    replica.stopped.reset();
    pb::ReplicaError& status = *replica.ending.emplace().mutable_status();
    status.set_library(kWorkerLibrary);
    status.set_status("LOST");
    status.set_message(*worker.loss);
    report_ending(member.id);
  }
  if (!links_[rank].address.empty()) test_reach(rank);
}

void Fleet::report_ending(std::uint32_t id) {
  *pending_.emplace_back(Event{id}).message.mutable_exited() =
      replicas_[id].ending.value_or(pb::Exited());
}

// From the coordinator's host, which is the first, and from a few others.
void Fleet::test_reach(std::uint32_t rank) {
  const std::string& host = workers_[rank].host;
  // Once is enough for workers that are lost together.
  if (reach_tested_at_.contains(host) && now() - reach_tested_at_[host] < kReachAnswer) return;
  reach_tested_at_[host] = last_reach_test_ = now();
  pb::WorkerCommand reach_test;
  reach_test.mutable_reach_test()->set_address(links_[rank].address);
  reach_test.mutable_reach_test()->set_port(streams_.port());
  reach_test.mutable_reach_test()->set_rank(rank);
  std::set<std::string> witnesses;
  for (std::uint32_t other = 0; other < workers_.size() && witnesses.size() < kMostWitnesses;
       ++other) {
    const WorkerState& witness = workers_[other];
    if (!links_[other].stream || witness.loss || witness.host == host ||
        !witnesses.insert(witness.host).second)
      continue;
    command(other, 0, reach_test);
    ++reach_tests_;
  }
}

bool Fleet::is_testing_reach() const {
  return reach_tests_ > 0 && now() - last_reach_test_ < kReachAnswer;
}

bool Fleet::is_vacant(const Members& members) const {
  const auto is_leaving = [&](const Member& member) {
    const Replica& replica = replicas_[member.id];
    return replica.alive && replica.stopped && now() - *replica.stopped < kExitTimeout;
  };
  std::set<std::string> shared;
  for (const Member& member : members) {
    if (is_leaving(member)) return false;
    if (shares_gpu(member.id)) shared.insert(member.device);
  }
  // Its memory is free only when it has gone.
  return shared.empty() || std::ranges::none_of(members_, [&](const Member& other) {
           return is_leaving(other) && shared.contains(other.device);
         });
}

void Fleet::prepare_for(std::uint32_t id, const pb::Nccl& nccl) {
  const Replica& replica = replicas_[id];
  if (replica.alive && !replica.stopped && replica.nccl != nccl.SerializeAsString())
    stop(id, kExitTimeout / 2);
}

void Fleet::start(std::uint32_t id, pb::Start::Transport transport_off, const pb::Nccl& nccl) {
  Replica& replica = replicas_[id];
  if (replica.ending && !replica.stopped) return report_ending(id);
  if (replica.alive && !replica.stopped) return;
  replica.alive = true;
  replica.stopped.reset();
  replica.ending.reset();
  replica.nccl = nccl.SerializeAsString();
  pb::WorkerCommand start;
  *start.mutable_start()->mutable_nccl() = nccl;
  start.mutable_start()->set_hold_ms(hold_.count());
  start.mutable_start()->set_replica(id);
  start.mutable_start()->set_transport_off(transport_off);
  start.mutable_start()->set_life(++replica.generation);
  start.mutable_start()->set_shares_gpu(shares_gpu(id));
  start.mutable_start()->set_replicas_on_host(replica.beside_on_host);
  command(replica.rank, replica.slot, std::move(start));
}

void Fleet::send(std::uint32_t id, pb::ReplicaCommand inner) {
  pb::WorkerCommand wrapped;
  *wrapped.mutable_replica() = std::move(inner);
  command(replicas_[id].rank, replicas_[id].slot, std::move(wrapped));
}

void Fleet::ping(std::uint32_t id, bool urgent) {
  pb::WorkerCommand call;
  call.mutable_ping()->set_urgent(urgent);
  command(replicas_[id].rank, replicas_[id].slot, std::move(call));
}

void Fleet::stop(std::uint32_t id, Milliseconds grace) {
  Replica& replica = replicas_[id];
  if (is_lost(id)) return;
  replica.stopped = now();
  has_killed_ = has_killed_ || grace == 0ms;
  std::erase_if(pending_, [&](const Event& event) { return event.replica == id; });
  pb::WorkerCommand stop;
  stop.mutable_stop()->set_grace_ms(grace.count());
  command(replica.rank, replica.slot, std::move(stop));
}

void Fleet::read_counters(Milliseconds timeout) {
  if (on_cpu_) return;
  pb::WorkerCommand checkup;
  checkup.set_checkup(++checkups_);
  const auto is_late = [&](std::uint32_t rank) {
    return hellos_[rank].backend() == "cuda" && !workers_[rank].loss &&
           links_[rank].checkup < checkups_;
  };
  for (std::uint32_t rank = 0; rank < links_.size(); ++rank) {
    if (is_late(rank)) command(rank, 0, checkup);
  }
  std::uint32_t heard = 0;
  await(
      timeout,
      [&] {
        while (heard < links_.size() && !is_late(heard)) ++heard;
        return heard == links_.size();
      },
      100ms);
  for (; heard < links_.size(); ++heard) {
    if (is_late(heard))
      hardware_.add_unread(workers_[heard].host, "Error counters after a workload",
                           "they did not come in time");
  }
  ++news_;
}

void Fleet::command(std::uint32_t rank, std::uint32_t slot, pb::WorkerCommand command) {
  Link& link = links_[rank];
  if (!link.stream) return;
  command.set_slot(slot);
  const bool waits = command.replica().round().more_follow();
  if (!waits && link.unsent.empty()) return streams_.send(*link.stream, std::move(command));
  pb::Commands one;
  *one.add_commands() = std::move(command);
  one.AppendToString(&link.unsent);
  if (waits) return;
  pb::WorkerCommand batch;
  batch.set_batch(link.unsent);
  link.unsent.clear();
  streams_.send(*link.stream, std::move(batch));
}

}  // namespace shakedown
