// A device's SMs, one by one. On the CPU they are the cores that the process may use.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/replica/ops/executor.h"

namespace shakedown {

using SmIds = std::vector<std::uint32_t>;
// All SMs, in the groups that work can be confined to.
using SmGroups = std::vector<SmIds>;

// A thread leaves a word after each epoch of a unit's work, and one more at the end.
inline constexpr int kEpochs = 4;
inline constexpr int kWordsOfAThread = kEpochs + 1;
// Every unit gives at least this many results in an epoch.
inline constexpr int kLeastResults = 16;
// Stands for the SM of a copy that was moved to another while it ran.
inline constexpr std::uint32_t kNoSm = ~0U;

// Each SM computes one copy of a unit's work. Fewer than three SMs compute several each.
struct UnitShape {
  int sms = 0;
  int copies = 0;
  int threads = 0;
  Index storage_words = 0;  // For each copy.

  constexpr Index words() const { return Index{kWordsOfAThread} * threads; }  // Of each copy.
};

// The kind of operands in one call.
struct OperandValues {
  enum class Density { even, sparse, dense };  // A half, an eighth or seven eighths are ones.

  Density density = Density::even;
  int spread = 0;     // So many of the exponent's bits vary.
  float first = 0;    // From 0 to 1: where the first factor lies in the format's range,
  float product = 0;  // and where the product does.
};

// An injected fault: those bits of one result of one thread of that SM are wrong.
struct SmDefect {
  std::uint32_t sm = 0;
  std::uint64_t bits = 0;
  std::uint64_t place = 0;
};

struct UnitCall {
  std::string_view unit;
  std::uint64_t key = 0;
  OperandValues values;
  std::uint64_t* results = nullptr;  // By copy, then by epoch, then by thread.
  std::uint32_t* sms = nullptr;      // Which has computed each copy.
  std::uint64_t* storage = nullptr;
  // The first SM computes this copy. It changes with each call, or a bad cell of the memory or of
  // the L2 cache would always seem to be the fault of the same SM.
  int first_copy = 0;
};

class Multiprocessors {
 public:
  virtual ~Multiprocessors() = default;

  virtual UnitShape shape() const = 0;
  virtual bool has(std::string_view unit) const = 0;
  // Enqueues it. The results of a unit that the device lacks are constant.
  void run(const UnitCall& call) { launch(call, std::exchange(defect_, {})); }
  void spoil_next_run(const SmDefect& defect) { defect_ = defect; }

  // The finest first. None if work cannot be confined.
  virtual std::vector<SmGroups> splits() = 0;
  // All later work runs on that split's groups, but for some. Both wait for the earlier work.
  virtual void confine(int split, const std::vector<std::uint32_t>& without) = 0;
  virtual void release() = 0;
  virtual bool can_use(std::uint32_t sm) const = 0;

 private:
  virtual void launch(const UnitCall& call, const SmDefect& defect) = 0;

  SmDefect defect_;
};

}  // namespace shakedown
