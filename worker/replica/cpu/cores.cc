// The CPU's cores, in the place of SMs. One thread visits them in turn.
#include <sched.h>

#include <algorithm>
#include <map>

#include "base/ranges.h"
#include "worker/replica/cpu/device_parts.h"
#include "worker/replica/units/portable_units.h"

namespace shakedown {
namespace {

constexpr int kThreadsOfACore = 8;
constexpr int kFewestCopies = 3;
constexpr Index kStorageWords = 8 << 10;  // More than an L1 cache holds.

using Compute = void (*)(UnitThread&, const SmDefect&);

template <class... Units>
std::map<std::string_view, Compute> list_units(UnitList<Units...> /*list*/) {
  return {{Units::kName,
           [](UnitThread& thread, const SmDefect& defect) { thread.compute<Units>(defect); }}...};
}

struct NoUnit {
  static void run(UnitThread& /*thread*/) {}
};

class Cores : public Multiprocessors {
 public:
  // Every core computes as many copies, or one of two could outvote the other.
  UnitShape shape() const override {
    const auto cores = static_cast<int>(all_.size());
    return {cores, (kFewestCopies + cores - 1) / cores * cores, kThreadsOfACore, kStorageWords};
  }

  bool has(std::string_view unit) const override { return units_.contains(unit); }

  std::vector<SmGroups> splits() override {
    if (all_.size() < 2) return {};
    return {mapped(all_, [](std::uint32_t core) { return SmIds{core}; })};
  }

  void confine(int /*split*/, const std::vector<std::uint32_t>& without) override {
    SmIds cores;
    for (std::uint32_t group = 0; group < all_.size(); ++group) {
      if (!contains(without, group)) cores.push_back(all_[group]);
    }
    use(cores);
  }

  void release() override { use(all_); }
  bool can_use(std::uint32_t sm) const override { return contains(usable_, sm); }

 private:
  void use(const SmIds& cores) {
    if (!keep_to_cores(cores))
      throw DeviceError("system", errno, "EINVAL", "a core is gone", "sched_setaffinity");
    usable_ = cores;
  }

  // A move to a busy core is slow, so it begins where it is.
  void launch(const UnitCall& call, const SmDefect& defect) override {
    const UnitShape size = shape();
    const int each = size.copies / size.sms;
    const auto first = std::ranges::find(all_, sched_getcpu()) - all_.begin();
    for (int visit = 0; visit < size.sms; ++visit) {
      const int place = static_cast<int>((first + visit) % size.sms);
      const bool is_there = size.sms == 1 || keep_to_cores({all_[place]});
      for (int turn = 0; turn < each; ++turn) {
        const int copy = (place * each + turn + call.first_copy) % size.copies;
        call.sms[copy] = is_there ? static_cast<std::uint32_t>(sched_getcpu()) : kNoSm;
        for (int index = 0; index < size.threads; ++index) {
          UnitThread thread(call, size, {copy, index, call.sms[copy]});
          has(call.unit) ? units_.at(call.unit)(thread, turn == 0 ? defect : SmDefect{})
                         : thread.compute<NoUnit>({});
        }
      }
    }
    if (size.sms > 1) use(usable_);
  }

  std::map<std::string_view, Compute> units_ = list_units(PortableUnits{});
  SmIds all_ = allowed_cores();
  SmIds usable_ = all_;
};

}  // namespace

SmIds allowed_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  SmIds cores;
  for (std::uint32_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  // That call fails on a machine with more cores than the set has room for.
  return cores.empty() ? SmIds{static_cast<std::uint32_t>(sched_getcpu())} : cores;
}

bool keep_to_cores(const SmIds& cores) {
  cpu_set_t allowed{};
  for (const std::uint32_t core : cores) CPU_SET(core, &allowed);
  return sched_setaffinity(0, sizeof allowed, &allowed) == 0;
}

std::unique_ptr<Multiprocessors> make_cores() { return std::make_unique<Cores>(); }

}  // namespace shakedown
