// How workers enter a fleet and leave it.
#include <algorithm>

#include "coordinator/fleet/fleet.h"

namespace shakedown {
namespace {

constexpr Milliseconds kShortestArrival = 10s;
constexpr Milliseconds kLongestArrival = 30s;
constexpr auto kHelloTimeout = 120s;
constexpr Milliseconds kSignOfLifeTimeout = 300ms;

constexpr auto kHoldForEachReplica = 300us;
constexpr Milliseconds kShortestHold = 20ms;
constexpr Milliseconds kLongestHold = 1200ms;

}  // namespace

bool Fleet::join(const std::vector<ExpectedWorker>& workers, Milliseconds timeout,
                 CoordinatorPlace home) {
  home_ = home;
  timeout_ = timeout;
  for (const ExpectedWorker& worker : workers) {
    hellos_.emplace_back().set_host(worker.host);
    if (!worker.address.empty()) hellos_.back().add_aliases(worker.address);
    workers_.push_back({worker.host});
    links_.push_back({.address = worker.address});
    if (!worker.absent) continue;
    workers_.back().absent = true;
    lose(workers_.size() - 1, "never came");
  }
  const std::size_t expected = std::ranges::count(workers, false, &ExpectedWorker::absent);
  const auto give_up_on = [&](const auto& is_late, const std::string& why) {
    for (std::uint32_t rank = 0; rank < links_.size() && !observer_.interruption(); ++rank) {
      if (is_late(rank)) lose(rank, why);
    }
  };
  // The wait begins anew as long as workers keep coming.
  for (std::size_t arrived = 0; arrived < expected;) {
    await(std::clamp(timeout, kShortestArrival, kLongestArrival), [&] {
      observer_.on_progress({.phase = "waiting for the workers"});
      return rank_of_stream_.size() > arrived;
    });
    if (std::exchange(arrived, rank_of_stream_.size()) == arrived) break;
  }
  give_up_on([&](std::uint32_t rank) { return !links_[rank].stream; },
             "never reached the coordinator");
  const auto is_mute = [&](std::uint32_t rank) {
    return hellos_[rank].version().empty() && !workers_[rank].loss;
  };
  std::uint32_t heard = 0;
  await(kHelloTimeout, [&] {
    observer_.on_progress({.phase = "looking at the devices"});
    while (heard < hellos_.size() && !is_mute(heard)) ++heard;
    return heard == hellos_.size() && !is_testing_reach();
  });
  give_up_on(is_mute, "did not say what devices it has");
  return !observer_.interruption();
}

void Fleet::enrol(const google::protobuf::RepeatedPtrField<pb::ReplicaResult>& earlier) {
  std::multimap<std::pair<std::string, std::string>, std::uint32_t> vacant;
  for (const pb::ReplicaResult& replica : earlier)
    vacant.emplace(std::pair{replica.host(), replica.device()}, replica.replica());
  members_.resize(earlier.size());
  const auto usual = std::ranges::max_element(hellos_, {}, &pb::Hello::slots_size);
  for (std::uint32_t rank = 0; rank < hellos_.size(); ++rank) {
    pb::Hello& hello = hellos_[rank];
    const bool came = !hello.version().empty();
    if (!came) hello.set_backend(usual->backend());
    if (hello.backend() == "cuda") on_cpu_ = false;
    hardware_.add_worker(hello);
    workers_[rank].released = !came && !earlier.empty();
    for (int slot = 0; !workers_[rank].released && slot < (came ? hello : *usual).slots_size();
         ++slot) {
      const std::string device = came ? hello.slots(slot).device() : "";
      const auto [own, end] = vacant.equal_range({hello.host(), device});
      seat(own == end ? members_.size() : vacant.extract(own).mapped(), rank, device);
    }
  }
  seat_the_missing(vacant);

  std::map<std::string, int> on_device;
  std::map<std::string, int> on_host;
  for (Member& member : members_) {
    member.rail = on_host[member.host]++;
    workers_[replicas_[member.id].rank].members[replicas_[member.id].slot] = member;
    ++on_device[member.device];
  }
  for (const Member& member : members_) {
    replicas_[member.id].beside_on_host = on_host[member.host];
    replicas_[member.id].beside_on_device = on_device[member.device];
  }
  topology_ = Topology(hardware_, members_);
  hold_ = std::min(
      {std::chrono::duration_cast<Milliseconds>(kHoldForEachReplica * std::ssize(members_)),
       kLongestHold, timeout_ / 4});
  if (hold_ < kShortestHold) hold_ = {};
}

void Fleet::seat(std::uint32_t id, std::uint32_t rank, const std::string& device) {
  if (id == members_.size()) members_.emplace_back();
  replicas_.resize(members_.size());
  members_[id] = {id, workers_[rank].host, device};
  replicas_[id] = {rank, static_cast<std::uint32_t>(workers_[rank].members.size())};
  workers_[rank].members.push_back(members_[id]);
}

// Each host's go to one more worker, which was never there.
void Fleet::seat_the_missing(
    const std::multimap<std::pair<std::string, std::string>, std::uint32_t>& ids) {
  const std::size_t real = workers_.size();
  for (const auto& [place, id] : ids) {
    const auto& [host, device] = place;
    if (workers_.size() == real || workers_.back().host != host) {
      pb::Hello& hello = hellos_.emplace_back();
      hello.set_host(host);
      hello.set_backend(on_cpu_ ? "cpu" : "cuda");
      hardware_.add_worker(hello);
      workers_.push_back({.host = host, .loss = "it has not come back", .released = true});
      links_.emplace_back();
    }
    seat(id, workers_.size() - 1, device);
  }
}

void Fleet::release(const std::string& host) {
  for (std::uint32_t rank = 0; rank < workers_.size(); ++rank) {
    WorkerState& worker = workers_[rank];
    if (worker.host != host || worker.loss) continue;
    worker.loss = "the run has released it";
    worker.released = true;
    if (const auto stream = std::exchange(links_[rank].stream, std::nullopt)) streams_.end(*stream);
    for (const Member& member : worker.members) replicas_[member.id].alive = false;
    ++news_;
  }
}

std::set<std::string> Fleet::find_live_hosts() {
  std::vector<std::uint32_t> asked;
  for (std::uint32_t rank = 0; rank < workers_.size(); ++rank) {
    links_[rank].heard = false;
    if (workers_[rank].loss || workers_[rank].members.empty()) continue;
    asked.push_back(rank);
    for (const Member& member : workers_[rank].members) ping(member.id, true);
  }
  const auto has_answered = [&](std::uint32_t rank) { return links_[rank].heard; };
  await(
      kSignOfLifeTimeout, [&] { return std::ranges::all_of(asked, has_answered); },
      kSignOfLifeTimeout);
  std::set<std::string> hosts;
  for (const std::uint32_t rank : filtered(asked, has_answered)) hosts.insert(workers_[rank].host);
  return hosts;
}

}  // namespace shakedown
