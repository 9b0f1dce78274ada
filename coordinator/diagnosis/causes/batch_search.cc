#include "coordinator/diagnosis/causes/batch_search.h"

#include "coordinator/diagnosis/causes/remedies.h"

namespace shakedown {

std::optional<std::int64_t> memory_of_others(const pb::MemoryUse& memory) {
  // A CUDA context and the libraries' kernels take about half of this.
  constexpr std::int64_t kOverhead = std::int64_t{2} << 30;
  const auto total = static_cast<std::int64_t>(memory.total());
  const std::int64_t others = total - static_cast<std::int64_t>(memory.free() + memory.own());
  return others > std::min(kOverhead, total / 2) ? std::optional(others) : std::nullopt;
}

std::int64_t estimate_batch(const pb::Train& train, std::uint32_t replicas, std::int64_t batch,
                            std::int64_t bytes, bool cudnn) {
  const auto fits = [&](std::int64_t size) {
    pb::Train sized = train;
    sized.set_batch(size);
    const std::optional<Graph> graph = try_graph(sized, {0, replicas});
    if (!graph) return true;  // It is too small for a batch norm.
    const auto too_long = [&](const Node& node) { return graph->too_large_for_cudnn(node); };
    return !(cudnn && std::ranges::any_of(graph->nodes, too_long)) &&
           plan_step(*graph, 0).arena_bytes <= bytes;
  };
  BatchBounds bounds{0, batch + 1};
  while (bounds.fails - bounds.passes > 1) {
    const std::int64_t middle = (bounds.passes + bounds.fails) / 2;
    (fits(middle) ? bounds.passes : bounds.fails) = middle;
  }
  return bounds.passes;
}

BatchBounds search_batch(std::int64_t least, std::int64_t fails, std::int64_t guess,
                         const std::function<std::optional<bool>(std::int64_t)>& passes) {
  BatchBounds bounds{0, fails};
  std::int64_t stride = guess / 64 + 1;
  std::int64_t next = std::min(guess, fails - 1);
  while (!bounds.have_met() && bounds.fails > least) {
    next = std::clamp(next, std::max(least, bounds.passes + 1), bounds.fails - 1);
    const std::optional<bool> passed = passes(next);
    if (!passed) break;
    (*passed ? bounds.passes : bounds.fails) = next;
    next = bounds.passes > 0 ? (bounds.passes + bounds.fails) / 2 : next - stride;
    stride = std::min(4 * stride, fails);
  }
  return bounds;
}

}  // namespace shakedown
