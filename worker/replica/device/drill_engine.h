// The kernels of the drills, whatever the device. Nothing here blocks.
#pragma once

#include <array>
#include <memory>

#include "worker/replica/device/multiprocessors.h"
#include "worker/replica/ops/engine.h"

namespace shakedown {

// Where a check leaves what it finds, in device words that start as 0.
struct Verdict {
  std::uint64_t count;  // Of wrong elements. The rest is about one of them.
  std::uint64_t claimed;
  std::uint64_t element;
  std::uint64_t expected;
  std::uint64_t actual;
  std::uint64_t address;
  std::uint64_t estimated;  // See pb::Mismatch.
  std::uint64_t sm;         // One more than the number of the SM that was outvoted, if one was.

  template <class T>
  SHAKEDOWN_KERNEL void note(const T* tensor, Index index, std::uint64_t right, std::uint64_t wrong,
                             std::uint32_t of_sm = kNoSm) {
    if (!is_first(&claimed)) return;
    sm = of_sm + 1;
    element = index;
    expected = right;
    actual = wrong;
    address = reinterpret_cast<std::uintptr_t>(tensor + index);
  }
};

// The contents of 64-bit words. It is their index, a walking bit or noise, and then inverted or
// not.
struct WordPattern {
  enum class Kind { none, address, walking, random };

  Kind kind = Kind::none;
  std::uint64_t key = 0;
  std::uint64_t inversion = 0;
};

// One pass over 16-byte pairs of words, which compares each with one pattern and then writes
// another.
struct MemoryPass {
  TensorView words;
  WordPattern expected;
  WordPattern next;
  bool downwards = false;
  Verdict* verdict = nullptr;
};

// Where one of a product's placements has a row and a column of it.
struct Placement {
  Index rows = 0;
  Index groups = 0;  // Of `lanes` columns.
  Index lanes = 1;
  Index row_shift = 0;
  Index group_shift = 0;

  SHAKEDOWN_KERNEL Index row(Index which, Index logical) const {
    const Index moved = logical - which * row_shift;
    return moved < 0 ? moved + rows : moved;
  }
  SHAKEDOWN_KERNEL Index group(Index which, Index logical) const {
    const Index moved = logical + which * group_shift;
    return moved >= groups ? moved - groups : moved;
  }
  SHAKEDOWN_KERNEL Index column(Index which, Index logical) const {
    return group(which, logical / lanes) * lanes + (logical + which) % lanes;
  }
  SHAKEDOWN_KERNEL Index element(Index which, Index at_row, Index at_column) const {
    return row(which, at_row) * groups * lanes + column(which, at_column);
  }
};

// Random operands: of noise, the bits `kept`, and then the bits `set`. Both repeat for each
// element.
struct OperandFill {
  TensorView tensor;
  Index row_elements = 0;
  Index period = 0;  // In elements; the values repeat after it.
  Placement placement;
  Index which = 0;  // Row i goes where that placement has column i.
  std::uint64_t kept = 0;
  std::uint64_t set = 0;
  bool sparse = false;
  std::uint64_t key = 0;
};

// The three placements of A B', where A and B are the first placement's operands.
struct ProductCheck {
  std::array<TensorView, 3> results;
  Placement placement;
  TensorView a;
  TensorView b;
  Index depth = 0;
  // Rounding explains an error of these shares of a result and of the sum of its terms' sizes.
  double result_rounding = 0;
  double sum_rounding = 0;
  std::uint64_t key = 0;
  std::uint64_t* digest = nullptr;  // Of what the majority has.
  Verdict* verdict = nullptr;
};

// The copies that one UnitCall has left.
struct UnitVote {
  UnitShape shape;
  const std::uint64_t* results = nullptr;
  const std::uint32_t* sms = nullptr;
  std::uint64_t* digest = nullptr;      // Of what the majority has.
  std::uint64_t* sms_tested = nullptr;  // How many different SMs computed a copy.
  Verdict* verdict = nullptr;           // It counts wrong copies.
};

// What one replica puts into an exchange, or should get out of it. Element i of a part is the value
// `first + i` of that part's source, or the sum of that value over all sources.
struct Payload {
  enum class Kind { term, sum, noise };

  TensorView tensor;
  Kind kind = Kind::noise;
  Index replicas = 1;
  Index source = 0;  // Of the first part; the others have the next.
  Index part = 1;    // Elements.
  Index first = 0;
  std::uint64_t key = 0;
};

class DrillEngine {
 public:
  virtual ~DrillEngine() = default;

  virtual void pass(const MemoryPass& pass) = 0;

  virtual std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) = 0;
  virtual void fill(const OperandFill& fill) = 0;
  // Every element must be finite, and have the same bits in all three.
  virtual void vote(const ProductCheck& check) = 0;
  // A few must also be what fp64 makes of the operands.
  virtual void sample(const ProductCheck& check) = 0;

  virtual void vote(const UnitVote& vote) = 0;

  virtual void fill(const Payload& payload) = 0;
  virtual void verify(const Payload& payload, Verdict* verdict) = 0;
};

}  // namespace shakedown
