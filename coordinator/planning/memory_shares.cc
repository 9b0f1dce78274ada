#include "coordinator/planning/memory_shares.h"

#include <cmath>
#include <map>

#include "coordinator/diagnosis/causes/experiment.h"

namespace shakedown {
namespace {

constexpr double kSpareBytes = 64 << 20;  // The driver needs some for its page tables.

}  // namespace

std::vector<MemoryShare> share_memory(const pb::Memory& spec, const Members& members,
                                      std::span<const pb::Prepared> warm_ups,
                                      std::span<const int> sharers) {
  struct Unit {
    double free = HUGE_VAL;  // The last to start saw the least.
    int members = 0;
  };
  std::map<std::string, Unit> units;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    Unit& unit = units[unit_of(members[rank])];
    unit = {std::min(unit.free, static_cast<double>(warm_ups[rank].free_bytes())),
            unit.members + 1};
  }
  std::vector<MemoryShare> shares;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const Unit& unit = units.at(unit_of(members[rank]));
    const double own = unit.free / sharers[rank];
    const double bytes =
        spec.has_size() ? static_cast<double>(spec.size())
                        : std::max(std::min(own * spec.percent() / 100, own - kSpareBytes), 0.0);
    shares.push_back(
        {static_cast<std::uint64_t>(bytes), 100 * bytes * unit.members / std::max(unit.free, 1.0)});
  }
  return shares;
}

}  // namespace shakedown
