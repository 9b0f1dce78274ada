#include "coordinator/service/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "base/text.h"
#include "coordinator/report/text.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using Names = std::vector<std::string>;

// Orders "node2" before "node10".
bool is_host_before(const std::string& one, const std::string& other) {
  const int order = strverscmp(one.c_str(), other.c_str());
  return order == 0 ? one < other : order < 0;
}

bool uses_cpu(const pb::RunSpec& spec, const pb::Standby& offer) {
  return (spec.backend().empty() ? offer.backend() : spec.backend()) == "cpu";
}

bool has_fallen_back(const pb::RunSpec& spec, const pb::Standby& offer) {
  return spec.backend().empty() && offer.fell_back();
}

std::uint32_t replicas_of(const pb::RunSpec& spec, const pb::Standby& offer) {
  if (spec.has_replicas()) return spec.replicas();
  if (offer.has_replicas()) return offer.replicas();
  return uses_cpu(spec, offer) ? offer.cpu_replicas() : offer.gpus_size();
}

// As the run will count them.
std::size_t count_gpus(const pb::RunSpec& spec, const std::vector<WorkerPool::Worker>& workers) {
  std::set<std::pair<std::string_view, std::string_view>> gpus;
  std::size_t on_cpu = 0;
  for (const WorkerPool::Worker& worker : workers) {
    const pb::Standby& offer = worker.offer;
    const auto replicas = static_cast<int>(replicas_of(spec, offer));
    if (uses_cpu(spec, offer)) {
      on_cpu += has_fallen_back(spec, offer) ? 0 : replicas;
      continue;
    }
    for (int i = 0; i < std::min(replicas, offer.gpus_size()); ++i)
      gpus.emplace(offer.host(), offer.gpus(i));
  }
  return on_cpu + gpus.size();
}

void add_host(const pb::Standby& offer, KnownHosts& known) {
  known.add(offer.host(), {offer.aliases().begin(), offer.aliases().end()});
}

// Nobody waits for a host that is left out.
std::string find_lack(const pb::RunSpec& spec, const WorkerPool::Selection& selection) {
  Names wanted(spec.hosts().begin(), spec.hosts().end());
  append(wanted, spec.expect_hosts());
  KnownHosts chosen;
  std::size_t gpus = spec.has_expect_gpus() ? count_gpus(spec, selection.workers) : 0;
  for (const pb::LeftOutHost& host : selection.left_out) {
    chosen.add(host.host());
    gpus += host.gpus();
  }
  if (!wanted.empty()) {
    for (const WorkerPool::Worker& worker : selection.workers) add_host(worker.offer, chosen);
    if (const Names missing = chosen.choose(wanted).missing; !missing.empty())
      return fmt::format("a worker on {}", fmt::join(shortened(missing), ", "));
  }
  if (gpus < spec.expect_gpus())
    return fmt::format("{} (the workers have {})", counted(spec.expect_gpus(), "GPU"), gpus);
  return selection.workers.empty() ? kAnyWorker : "";
}

}  // namespace

std::optional<int> WorkerPool::enter(int stream, const pb::Standby& offer) {
  const auto known = streams_.find(offer.id());
  const std::optional<int> before = known == streams_.end() || known->second == stream
                                        ? std::nullopt
                                        : std::optional(known->second);
  if (before) leave(*before);
  if (!workers_.contains(stream) && offer.run_id().empty()) latest_arrival_ = Clock::now();
  leave(stream);
  known_.reset();
  workers_[stream] = {stream, offer};
  streams_[offer.id()] = stream;
  return before;
}

void WorkerPool::leave(int stream) {
  const auto found = workers_.find(stream);
  if (found == workers_.end()) return;
  streams_.erase(found->second.offer.id());
  workers_.erase(found);
  known_.reset();
}

// In the order of their ranks.
std::vector<WorkerPool::Worker> WorkerPool::standing_on(
    const std::function<bool(const std::string&)>& is_wanted) const {
  std::vector<Worker> chosen;
  for (const auto& [stream, worker] : workers_) {
    if (worker.offer.run_id().empty() && is_wanted(worker.offer.host())) chosen.push_back(worker);
  }
  std::ranges::stable_sort(chosen, [](const Worker& one, const Worker& other) {
    return one.offer.host() == other.offer.host()
               ? one.offer.local_rank() < other.offer.local_rank()
               : is_host_before(one.offer.host(), other.offer.host());
  });
  return chosen;
}

WorkerPool::Selection WorkerPool::select(const pb::RunSpec& spec, const std::string& run_id,
                                         const std::vector<pb::LeftOutHost>& bad) const {
  if (!spec.own_workers().empty()) return select_own(spec, run_id);
  const std::set<std::string> named =
      known_hosts()->choose({spec.hosts().begin(), spec.hosts().end()}).hosts;
  Selection selection;
  if (spec.hosts().empty()) selection.left_out = bad;
  std::map<std::string, std::vector<Worker>> out;
  for (const pb::LeftOutHost& host : selection.left_out) out[host.host()];
  for (Worker& worker : standing_on(
           [&](const std::string& host) { return spec.hosts().empty() || named.contains(host); })) {
    const auto own = out.find(worker.offer.host());
    (own == out.end() ? selection.workers : own->second).push_back(std::move(worker));
  }
  for (pb::LeftOutHost& host : selection.left_out)
    host.set_gpus(std::max<std::size_t>(host.gpus(), count_gpus(spec, out[host.host()])));
  selection.present = selection.workers.size();
  selection.lack = find_lack(spec, selection);
  return selection;
}

WorkerPool::Selection WorkerPool::select_again(const pb::RunSpec& spec,
                                               const pb::Report& paused) const {
  if (!spec.own_workers().empty()) return select_own(spec, paused.run_id());
  std::map<std::string, std::int64_t> wanted;  // Replicas, by host.
  for (const pb::ReplicaResult& replica : paused.replicas()) {
    if (!replica.has_dropped_at()) ++wanted[replica.host()];
  }
  Selection selection{standing_on([&](const std::string& host) { return wanted.contains(host); })};
  selection.present = selection.workers.size();
  for (const Worker& worker : selection.workers)
    wanted[worker.offer.host()] -= replicas_of(spec, worker.offer);
  Names missing;
  for (const auto& [host, replicas] : wanted) {
    if (replicas > 0) missing.push_back(host);
  }
  if (!missing.empty())
    selection.lack = fmt::format("the workers on {}", fmt::join(shortened(missing), ", "));
  return selection;
}

WorkerPool::Selection WorkerPool::select_own(const pb::RunSpec& spec,
                                             const std::string& run_id) const {
  Selection selection;
  for (const pb::RunSpec::OwnWorker& own : spec.own_workers())
    selection.workers.emplace_back(Worker{.free = false}).offer.set_host(own.host());
  for (const auto& [stream, worker] : workers_) {
    const std::uint32_t rank = worker.offer.rank();
    if (worker.offer.run_id() == run_id && rank < selection.workers.size())
      selection.workers[rank] = worker;
  }
  std::vector<std::uint32_t> absent;
  for (std::uint32_t rank = 0; rank < selection.workers.size(); ++rank) {
    if (selection.workers[rank].free) {
      ++selection.present;
    } else if (!spec.own_workers(static_cast<int>(rank)).absent()) {
      absent.push_back(rank);
    }
  }
  if (!absent.empty()) selection.lack = "the worker of rank " + number_ranges(absent);
  return selection;
}

std::vector<pb::RunList::Host> WorkerPool::hosts() const {
  std::map<std::string, std::vector<const pb::Standby*>, decltype(&is_host_before)> by_host(
      is_host_before);
  for (const auto& [stream, worker] : workers_) {
    if (worker.offer.run_id().empty()) by_host[worker.offer.host()].push_back(&worker.offer);
  }
  std::vector<pb::RunList::Host> hosts;
  for (const auto& [name, offers] : by_host) {
    std::set<std::string_view> gpus;
    for (const pb::Standby* offer : offers) gpus.insert(offer->gpus().begin(), offer->gpus().end());
    pb::RunList::Host& host = hosts.emplace_back();
    host.set_host(name);
    host.set_workers(offers.size());
    host.set_gpus(gpus.size());
  }
  return hosts;
}

std::shared_ptr<const KnownHosts> WorkerPool::known_hosts() const {
  if (known_) return known_;
  const auto known = std::make_shared<KnownHosts>();
  for (const auto& [stream, worker] : workers_) {
    if (worker.offer.run_id().empty()) add_host(worker.offer, *known);
  }
  return known_ = known;
}

Platform platform_of(const pb::RunSpec& spec, const WorkerPool::Selection& selection) {
  Platform platform{.on_cpu = true, .replicas_given = true};
  for (const WorkerPool::Worker& worker : selection.workers) {
    const pb::Standby& offer = worker.offer;
    if (offer.id().empty()) continue;
    platform.on_cpu = platform.on_cpu && uses_cpu(spec, offer);
    platform.fell_back = platform.fell_back || has_fallen_back(spec, offer);
    platform.replicas_given = platform.replicas_given && offer.has_replicas();
  }
  return platform;
}

namespace {

// An address of a worker on the network on which the replicas meet. Where the workers have come by
// both families, each must have an address near it; any other may be that of a container bridge.
std::string choose_remote_address(const std::vector<WorkerPool::Worker>& workers) {
  const pb::Standby* by_ipv4 = nullptr;
  const pb::Standby* by_ipv6 = nullptr;
  for (const WorkerPool::Worker& worker : workers) {
    if (const std::string& own = worker.offer.address(); !own.empty() && !is_loopback_address(own))
      (is_ipv6_address(own) ? by_ipv6 : by_ipv4) = &worker.offer;
  }
  if (by_ipv6 == nullptr) return by_ipv4 == nullptr ? "" : by_ipv4->address();
  if (by_ipv4 == nullptr) return by_ipv6->address();
  for (const pb::Standby* target : {by_ipv4, by_ipv6}) {
    const bool ipv6 = target == by_ipv6;
    const auto is_near = [&](const std::string& alias) {
      return share_a_prefix(alias, target->address(), ipv6 ? 32 : 8);
    };
    if (std::ranges::all_of(workers, [&](const WorkerPool::Worker& worker) {
          const std::string& own = worker.offer.address();
          return own.empty() || (!is_loopback_address(own) && is_ipv6_address(own) == ipv6) ||
                 std::ranges::any_of(worker.offer.aliases(), is_near);
        }))
      return target->address();
  }
  throw InputError(
      fmt::format("{} reaches the coordinator over IPv4 and {} over IPv6, and the hosts of a run "
                  "need one network; "
                  "choose them with --hosts, or give all workers the same --coordinator address",
                  by_ipv4->host(), by_ipv6->host()));
}

}  // namespace

// Replicas on one host meet on loopback. Otherwise a worker that has come by loopback, or by the
// other family, must offer its peers an address that they can reach.
std::vector<pb::RunAssignment> assign_workers(const pb::RunSpec& spec,
                                              const WorkerPool::Selection& selection) {
  std::set<std::string> addresses;
  for (const WorkerPool::Worker& worker : selection.workers)
    addresses.insert(worker.offer.address());
  addresses.erase("");
  const std::string remote = choose_remote_address(selection.workers);
  std::vector<pb::RunAssignment> all(selection.workers.size());
  for (std::uint32_t rank = 0; rank < all.size(); ++rank) {
    pb::RunAssignment& assignment = all[rank];
    assignment.set_rank(rank);
    assignment.set_backend(spec.backend());
    if (spec.has_replicas()) assignment.set_replicas(spec.replicas());
    if (addresses.size() == 1) {
      assignment.set_towards(kLoopback);
    } else if (const std::string& own = selection.workers[rank].offer.address();
               is_loopback_address(own) || is_ipv6_address(own) != is_ipv6_address(remote)) {
      assignment.set_towards(remote);
    }
  }
  return all;
}

}  // namespace shakedown
