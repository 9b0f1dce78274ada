#include "worker/replica/step/tensor_memory.h"

namespace shakedown {
namespace {

constexpr std::int64_t kShiftBytes = 7 * kArenaAlignment;

}  // namespace

TensorMemory::TensorMemory(Device& device, const Graph& graph, const StepPlan& plan,
                           std::uint64_t key) {
  graph.guard_pages ? make_islands(device, plan, graph.alignment()) : make_arena(device, plan);
  // Zeros would look the same from every shift.
  for (const Range& range : backed_)
    device.engine().fill({memory_.get() + range.offset, DType::f32, range.bytes / 4}, {0, 1}, key);
}

// One shift more than the steps need, so that the last tensor has a neighbour like all others.
void TensorMemory::make_arena(Device& device, const StepPlan& plan) {
  backed_ = {{0, plan.arena_bytes + kStepsPerRound * kShiftBytes}};
  memory_ = device.allocate(backed_[0].bytes);
  for (const Block& block : plan.blocks)
    starts_.push_back({block.offset, block.offset + kShiftBytes, block.offset + 2 * kShiftBytes});
}

void TensorMemory::make_islands(Device& device, const StepPlan& plan, std::int64_t alignment) {
  const std::int64_t page = device.page_bytes();
  std::int64_t start = page;
  for (const Block& block : plan.blocks) {
    const std::int64_t bytes = round_up(block.bytes + 2 * kShiftBytes, page);
    backed_.push_back({start, bytes});
    starts_.push_back(
        {start + bytes - round_up(block.bytes, alignment), start, start + kShiftBytes});
    start += bytes + page;
  }
  memory_ = device.map(start, backed_);
}

}  // namespace shakedown
