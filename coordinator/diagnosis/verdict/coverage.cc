#include "coordinator/diagnosis/verdict/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "workloads/graph/packing.h"

namespace shakedown {

std::vector<std::string> gaps_of_workers(std::span<const pb::Hello> hellos,
                                         const Members& members) {
  std::vector<std::string> gaps;
  std::set<std::string> hosts;
  std::map<std::string, ReplicaIds> by_device;
  for (const Member& member : members) {
    if (!member.device.empty()) by_device[member.device].push_back(member.id);
  }
  for (const pb::Hello& hello : hellos) {
    if (!hello.host().empty()) hosts.insert(hello.host());
    for (const pb::DeviceInfo& idle : hello.idle_devices()) {
      gaps.push_back(fmt::format("{} on {}: --replicas left it without a replica", idle.device(),
                                 idle.host()));
    }
  }
  if (!contains(hellos, "cuda", &pb::Hello::backend)) {
    gaps.emplace_back(
        "GPUs, cuDNN, cuBLASLt and NCCL: the run used the CPU, and no GPU was tested");
  } else {
    for (const auto& [device, sharers] : by_device) {
      if (sharers.size() == 1) continue;
      gaps.push_back(
          fmt::format("Links between GPUs: {} share {}, and are connected as if over a network",
                      name_replicas(sharers), device));
    }
  }
  if (members.size() == 1) gaps.emplace_back("The all-reduce, and NCCL: there is only one replica");
  if (hosts.size() == 1) gaps.emplace_back("The network between hosts: there is only one host");
  if (hosts.size() > 3)
    gaps.emplace_back(
        "Some paths between hosts: an all-reduce uses only the paths of a ring or a tree");
  return gaps;
}

std::vector<std::string> gaps_of_suite(const std::vector<pb::Workload>& workloads,
                                       const Members& members, const Topology& topology) {
  constexpr double kBlackwell = 10;
  if (std::ranges::none_of(members, is_gpu, &Member::device)) return {};
  std::vector<std::string> gaps;
  if (std::ranges::any_of(members, [&](const Member& member) {
        return std::strtod(topology.gpu(member).info.architecture().c_str(), nullptr) >= kBlackwell;
      }))
    gaps.emplace_back("Blackwell's fp4, fp6 and block-scaled fp8: no workload uses them");
  if (std::ranges::none_of(workloads, &pb::Workload::has_gemm))
    gaps.emplace_back("The GPUs' speed against the hardware's limit: this needs a `gemm` workload");
  const auto sums_floats = [](const pb::Workload& one) {
    return one.has_collective() || one.train().reduce() != pb::Train::Reduce::EXACT;
  };
  if (members.size() > 1 && std::ranges::none_of(workloads, sums_floats))
    gaps.emplace_back(
        "NCCL's sums in floating point, and its speed: training sums whole numbers, so this needs "
        "a `collective`");
  return gaps;
}

ReplicaIds without_a_peer(const Schedule& schedule, const Members& members) {
  ReplicaIds alone;
  for (const ReplicaIds& ranks : schedule.classes()) {
    const auto same_device = [&](std::uint32_t rank) {
      return members[rank].device == members[ranks[0]].device;
    };
    if (!std::ranges::all_of(ranks, same_device)) continue;
    for (const std::uint32_t rank : ranks) alone.push_back(members[rank].id);
  }
  return alone;
}

std::optional<std::string> find_lack(const pb::Workload& workload, const pb::DeviceInfo& device) {
  std::string precision = lower_case(definition_of(workload).precision(workload));
  const double needed = precision == "fp8"                           ? 8.9
                        : precision == "bf16" || precision == "tf32" ? 8.0
                                                                     : 0;
  if (!device.has_architecture() || std::strtod(device.architecture().c_str(), nullptr) >= needed)
    return std::nullopt;
  return precision;
}

// An import lists its opaque layers itself, by what they stand for.
std::vector<std::string> find_omissions(const pb::Workload& workload) {
  if (!workload.left_out().empty()) return {workload.left_out().begin(), workload.left_out().end()};
  const auto count = std::ranges::count_if(workload.train().layers(), &pb::Layer::has_opaque);
  if (count == 0) return {};
  const Graph graph = build_graph(workload.train());
  const std::string& first = std::ranges::find_if(graph.nodes, &Node::is_opaque)->name;
  return {count == 1
              ? first + " is opaque"
              : fmt::format("{} and {} are opaque", first, counted(count - 1, "more layer"))};
}

std::vector<std::string> find_doubts(const pb::Workload& workload) {
  std::vector<std::string> doubts;
  for (const std::string& hazard : workload.hazards())
    doubts.push_back(fmt::format("{} has a bug that no run can show. {}", workload.name(), hazard));
  if (const std::vector<std::string> omissions = find_omissions(workload); !omissions.empty()) {
    doubts.push_back(
        fmt::format("{} leaves out kernels or collectives of its model, so a fault in them cannot "
                    "show: {}",
                    workload.name(), fmt::join(omissions, "; ")));
  }
  return doubts;
}

std::vector<std::string> find_differences(const pb::Workload& workload, const Graph& graph,
                                          std::size_t replicas) {
  std::vector<std::string> differences;
  const bool split_otherwise =
      workload.replicas() > 0 && graph.batch_of({0, workload.replicas()}) !=
                                     graph.batch_of({0, static_cast<std::uint32_t>(replicas)});
  if (replicas < workload.replicas() || split_otherwise)
    differences.push_back(fmt::format("it ran on {}, not {}",
                                      counted(static_cast<std::int64_t>(replicas), "replica"),
                                      workload.replicas()));
  append(differences, workload.approximated());
  for (const std::string& omission : find_omissions(workload)) {
    if (!contains(differences, omission)) differences.push_back(omission);
  }
  append(differences, workload.hazards());
  return differences;
}

std::vector<std::string> gaps_of_workload(const pb::Workload& workload, const Graph& graph,
                                          const Coverage& coverage) {
  std::vector<std::string> gaps;
  const auto note = [&](const std::set<std::uint32_t>& replicas, const char* gap, const char* why) {
    if (replicas.empty() || gap == nullptr) return;
    // What holds for every replica is worded alike for all workloads, and so is said once.
    gaps.push_back(
        fmt::format("{}: {} {}{}", gap, name_replicas({replicas.begin(), replicas.end()}), why,
                    replicas.size() == coverage.replicas ? "" : " in " + workload.name()));
  };
  const WorkloadKind& kind = definition_of(workload);
  note(coverage.without_a_peer, kind.gap_without_a_peer,
       "had no similar device in their group (replicas on one GPU or CPU are one device)");
  if (kind.own_time != nullptr)
    note(coverage.untimed, "Stragglers", "had too few steps, a shared GPU or no similar device");
  note(coverage.unfinished, "Steps", "did not reach the end");
  if (kind.sums && coverage.replicas > 1)
    note(coverage.lone, "The all-reduce of gradients", "trained alone");
  note(coverage.lone, kind.gap_when_alone, "had no other GPU on the same host");
  note(coverage.relayed, "Direct copies between GPUs",
       "had no peer access to some GPUs, and went through the collective library");
  note(coverage.with_untimed_ports, "The speed of some network ports",
       "exchanged no data over the network");
  if (coverage.timed_pairs < coverage.pairs) {
    gaps.push_back(
        fmt::format("The speed of {} of {} links in {}: each round measures only one link of "
                    "each replica",
                    coverage.pairs - coverage.timed_pairs, coverage.pairs, workload.name()));
  }
  if (kind.sums && coverage.groups > 1)
    gaps.push_back(
        fmt::format("Links between the groups of {}: each ran by itself", workload.name()));
  if (find_doubts(workload).empty() &&
      !find_differences(workload, graph, coverage.replicas).empty())
    gaps.push_back(fmt::format(
        "Where {} differs from its model: a pass means only \"not reproduced\"", workload.name()));
  if (graph.data_parallel && coverage.replicas == 1)
    gaps.push_back(
        fmt::format("DataParallel's packing in {}: this needs a second replica; give --replicas 2",
                    workload.name()));
  for (const Node& node : graph.nodes) {
    const ReferenceScope scope = reference_scope(graph, node);
    if (scope == ReferenceScope::everything) continue;
    gaps.push_back(fmt::format(
        "Errors that all replicas share in {}an LSTM of {}: it is too large for the fp64 reference",
        scope == ReferenceScope::nothing ? "" : "the weights' gradients of ", workload.name()));
  }
  if (!coverage.on_cpu) return gaps;
  if (graph.tf32)
    gaps.push_back(fmt::format("TF32 in {}: the CPU computes it as fp32", workload.name()));
  if (const std::optional<Misalignment> hazard = find_misalignment(graph)) {
    gaps.push_back(fmt::format("The unaligned {} in {}: only cuDNN faults on it", hazard->tensor,
                               workload.name()));
  }
  return gaps;
}

std::vector<std::string> gaps_of_sharding(const std::string& workload, const Graph& graph,
                                          const Sharding& sharding, const std::string& refitted) {
  std::vector<std::string> gaps;
  const std::string replicas = counted(sharding.replicas, "replica");
  if (!refitted.empty())
    gaps.push_back(
        fmt::format("The whole of {}: on {} it ran with {}", workload, replicas, refitted));
  if (sharding.experts != graph.expert_parallel)
    gaps.push_back(fmt::format("expert_parallel: {} in {}: on {} it ran with {}",
                               graph.expert_parallel, workload, replicas, sharding.experts));
  if (graph.hybrid && sharding.shards == sharding.replicas && sharding.replicas > 1)
    gaps.push_back(
        fmt::format("HSDP's all-reduce in {}: {} do not form equal groups, so it ran as FSDP",
                    workload, replicas));
  if (graph.reduce_type && sharding.replicas > 1)
    gaps.push_back(fmt::format(
        "Small errors in the sums of {}: a floating-point sum is checked only within a bound",
        workload));
  return gaps;
}

}  // namespace shakedown
