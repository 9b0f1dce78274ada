#include "worker/replica/step/expert_rows.h"

#include <algorithm>

#include "base/ranges.h"
#include "layers/kernels/top_k.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

std::vector<std::int32_t> download(const Runner& runner, TensorId id) {
  const TensorView tensor = runner.view(id);
  std::vector<std::int32_t> numbers(tensor.elements);
  runner.device().copy(numbers.data(), tensor.data, 4 * tensor.elements);
  return numbers;
}

void upload(const Runner& runner, TensorId id, const std::vector<std::int32_t>& numbers) {
  runner.device().copy(runner.view(id).data, numbers.data(), 4 * std::ssize(numbers));
}

}  // namespace

// Corrupt numbers must show in the digests, and not as an illegal access or a hang.
void ExpertRows::count(const Bucket& bucket) {
  const Node& node = runner_.graph().nodes[bucket.first_node];
  const auto& shares = node.options<ExpertShares>();
  const std::vector<std::int32_t> starts =
      download(runner_, runner_.plan().layers[node.inputs[0]].saved[kFirstRowOfExpert]);
  std::vector<RowRange>& own = rows_[bucket.first_node].own;
  own.clear();
  std::vector<std::int32_t> table;
  int end = 0;
  for (std::size_t host = 0; host + 1 < shares.firsts.size(); ++host) {
    RowRange& sent = own.emplace_back(RowRange{end});
    std::vector<std::int32_t> counts;
    for (Index place = 0; place < shares.on_each; ++place) {
      const int begin = end;
      end = std::clamp(starts[std::min(shares.firsts[host] + place + 1, shares.firsts[host + 1])],
                       begin, static_cast<int>(shares.rows));
      counts.push_back(std::min(end - begin, static_cast<int>(shares.most_rows) - sent.count));
      sent.count += counts.back();
      has_dropped_ = has_dropped_ || counts.back() < end - begin;
    }
    for (Index copy = 0; copy < kCopiesOfACount; ++copy) append(table, counts);
  }
  upload(runner_, bucket.input, table);
}

void ExpertRows::settle(const Bucket& bucket) {
  const Node& node = runner_.graph().nodes[bucket.first_node];
  const auto& shares = node.options<ExpertShares>();
  const std::vector<std::int32_t> table = download(runner_, bucket.output);
  std::vector<RowRange>& hosted = rows_[bucket.first_node].hosted;
  hosted.clear();
  std::vector<std::int32_t> starts = {0};
  for (Index first = 0; first < std::ssize(table); first += kCopiesOfACount * shares.on_each) {
    RowRange& received = hosted.emplace_back(RowRange{starts.back()});
    for (Index i = first; i < first + shares.on_each; ++i) {
      static_assert(kCopiesOfACount == 3);
      const int count =
          median(std::vector{table[i], table[i + shares.on_each], table[i + 2 * shares.on_each]},
                 Middle::lower);
      received.count += std::clamp(count, 0, static_cast<int>(shares.most_rows) - received.count);
      starts.push_back(received.first + received.count);
    }
  }
  upload(runner_, runner_.plan().layers[bucket.first_node].saved[kFirstRowOfExpert], starts);
}

std::vector<Range> ExpertRows::parts(const Bucket& bucket, Probe::Extent side) const {
  const Graph& graph = runner_.graph();
  const Node& node = graph.nodes[bucket.first_node];
  if (bucket.content == Bucket::Content::row_counts) {
    const Index bytes = runner_.plan().tensors[bucket.input].bytes() / graph.sharding.experts;
    return mapped(std::views::iota(0U, graph.sharding.experts), [&](Index host) {
      return Range{host * bytes, bytes};
    });
  }
  const Rows& rows = rows_.at(node.inputs.back());
  const bool are_own =
      (bucket.content == Bucket::Content::rows_to_experts) == (side == Probe::Extent::sent);
  const Index bytes = node.shape.back() * size_of(graph.activation_type);
  return mapped(are_own ? rows.own : rows.hosted, [&](RowRange range) {
    return Range{range.first * bytes, range.count * bytes};
  });
}

void ExpertRows::clear_unused(const Node& layer, TensorView rows) const {
  if (!layer.hosted || layer.parameters.empty() || rows.data == nullptr) return;
  const RowRange last = rows_.at(layer.inputs.back()).hosted.back();
  const Index all = runner_.graph().batch * layer.shape[0];
  const Index bytes = rows.elements / all * size_of(rows.type);
  const Index used = last.first + last.count;
  runner_.device().clear(rows.as<std::byte>() + used * bytes, (all - used) * bytes);
}

}  // namespace shakedown
