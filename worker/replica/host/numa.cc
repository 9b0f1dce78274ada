#include "worker/replica/host/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>

namespace shakedown {
namespace {

constexpr int kCpusOfAReplica = 2;  // Its own thread and NCCL's proxy both spin.
constexpr int kMostNodes = 1024;

// "0-23,48-71".
std::set<int> read_cpus(const std::filesystem::path& file) {
  std::set<int> cpus;
  std::ifstream list(file);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int cpu = std::max(first, 0); cpu <= std::min(last, CPU_SETSIZE - 1); ++cpu)
      cpus.insert(cpu);
  }
  return cpus;
}

// Returns those that it got.
std::set<int> run_on(const std::set<int>& cpus) {
  cpu_set_t mask{};
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
  std::set<int> got;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return got;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) got.insert(cpu);
  }
  return got;
}

}  // namespace

std::optional<NumaNode> find_numa_node(const std::string& pci, const std::filesystem::path& root) {
  const std::filesystem::path device = root / "sys/bus/pci/devices" / pci;
  int number = -1;
  if (!(std::ifstream(device / "numa_node") >> number) || number < 0 || number >= kMostNodes)
    return std::nullopt;
  return NumaNode{number, read_cpus(device / "local_cpulist")};
}

std::set<int> choose_cpus(const NumaNode& node, const std::set<int>& allowed,
                          int replicas_on_host) {
  std::set<int> near;
  std::ranges::set_intersection(node.cpus, allowed, std::inserter(near, near.end()));
  return std::ssize(near) >= kCpusOfAReplica * replicas_on_host ? near : allowed;
}

void move_to(const NumaNode& node, int replicas_on_host) {
  // A launcher's binding knows nothing of the GPU. Who asks for every CPU gets the cgroup's.
  std::set<int> every;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) every.insert(cpu);
  run_on(choose_cpus(node, run_on(every), replicas_on_host));

  // Containers often forbid this call. Then memory comes from the node that the thread runs on.
  constexpr int kBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, kMostNodes / kBits> nodes{};
  nodes.at(node.number / kBits) = 1UL << (node.number % kBits);
  syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMostNodes + 1);
}

}  // namespace shakedown
