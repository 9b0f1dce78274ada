#include "worker/replica/step/held_tensor.h"

#include <algorithm>
#include <bit>

namespace shakedown {
namespace {

constexpr Index kMostBlocks = 4096;

// A change is believed if one as simple would fit the digest by chance less often than this.
constexpr double kLargestChance = 1e-4;

// In how many ways an element can change that are no less simple than this one.
double simpler_changes(DType type, std::uint64_t before, std::uint64_t after) {
  const int width = static_cast<int>(8 * size_of(type));
  // The NaN that NVIDIA's GPUs make has every bit set but the sign.
  if (after == ~0ULL >> (65 - width)) return 1;
  double ways = 0;
  double with_so_many = 1;
  for (int bits = 1; bits <= std::popcount(before ^ after); ++bits) {
    with_so_many = with_so_many * (width - bits + 1) / bits;
    ways += with_so_many;
  }
  return ways;
}

}  // namespace

HeldTensor::HeldTensor(Device& device, TensorView tensor)
    : type_(tensor.type), bytes_(tensor.elements * size_of(tensor.type)) {
  device.copy(bytes_.data(), tensor.data, std::ssize(bytes_));
}

pb::Inspection HeldTensor::inspect(const pb::Inspect& request) const {
  const Index size = std::ssize(bytes_);
  const Index block_bytes = (size / kMostBlocks / 256 + 1) * 256;
  pb::Inspection inspection;
  inspection.set_digest(ProbeTask{bytes_.data(), size}.sum_on_host());
  inspection.set_block_bytes(block_bytes);
  for (Index start = 0; start < size; start += block_bytes) {
    const ProbeTask block{&bytes_[start], std::min(block_bytes, size - start)};
    inspection.add_block_digests(block.sum_on_host());
    if (request.has_block() && request.block() == start / block_bytes)
      inspection.set_block(block.data, block.bytes);
  }
  if (request.has_other_digest()) {
    if (const auto change = find_change(request.other_digest() - inspection.digest()))
      *inspection.mutable_change() = *change;
  }
  return inspection;
}

// A digest's terms can be undone. So each word has exactly one other value that would give the
// other digest, and it is noise in all words but the one that really changed.
std::optional<pb::Inspection::Change> HeldTensor::find_change(
    std::uint64_t digest_difference) const {
  const ProbeTask task{bytes_.data(), std::ssize(bytes_)};
  const Index elements = task.bytes / size_of(type_);
  const Index width = 8 * size_of(type_);
  std::optional<pb::Inspection::Change> best;
  double least_chance = kLargestChance;
  for (Index index = 0; index < task.words() && digest_difference != 0; ++index) {
    const std::uint64_t own = task.word(index);
    const std::uint64_t other =
        ProbeTask::word_with(index, task.term(index, own) + digest_difference);
    const Index lane = std::countr_zero(own ^ other) / width;
    const Index element = index * (64 / width) + lane;
    if ((63 - std::countl_zero(own ^ other)) / width != lane || element >= elements) continue;
    const std::uint64_t before = element_bits(&own, type_, lane);
    const std::uint64_t after = element_bits(&other, type_, lane);
    const double chance =
        simpler_changes(type_, before, after) * static_cast<double>(elements) * 0x1p-64;
    if (chance >= least_chance) continue;
    least_chance = chance;
    best.emplace().set_element(element);
    best->set_own_bits(before);
    best->set_other_bits(after);
  }
  return best;
}

}  // namespace shakedown
