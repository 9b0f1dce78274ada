#include "worker/replica/step/shard_map.h"

#include <algorithm>

#include "base/ranges.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

// From the words of one pair of replicas in an all-to-all to those of the next pair.
constexpr Index kPairDistance = 1'000'003;

Exchange::Kind kind_of(Pass operation) {
  switch (operation) {
    case Pass::all_gather: return Exchange::Kind::all_gather;
    case Pass::reduce_scatter: return Exchange::Kind::reduce_scatter;
    case Pass::all_to_all: return Exchange::Kind::all_to_all;
    default: return Exchange::Kind::all_reduce;
  }
}

}  // namespace

void ShardMap::begin_step(std::uint32_t rank, std::uint32_t role) {
  rank_ = rank % sharding().replicas;
  role_ = role % sharding().replicas;
}

Index ShardMap::first_element(const Node& layer, const ParameterTensors& parameter) const {
  const auto place = [&](Participants peers) {
    return Index{sharding().group(peers).place_of(role_)};
  };
  const Index length = runner_.plan().tensors[parameter.value].elements;
  if (!layer.hosted) return place(Participants::shards) * length;
  return first_weight_of(runner_.graph(), layer, place(Participants::experts)) +
         place(Participants::expert_shards) * length;
}

ChunkLayout ShardMap::layout_of(TensorId shard, int bucket) const {
  const StepPlan& plan = runner_.plan();
  const Tensor& own = plan.tensors[shard];
  if (bucket < 0 || plan.buckets[bucket].operation == Pass::all_reduce) return {1, 0, own.elements};
  const Bucket& held = plan.buckets[bucket];
  const RankGroup group = sharding().group(held.peers);
  const Tensor& chunk = plan.tensors[held.operation == Pass::all_gather ? held.input : held.output];
  return {group.size, chunk.bytes() / size_of(own.type), own.elements,
          sharding().from_to(role_, rank_).within(group)};
}

Exchange ShardMap::call_of(const Bucket& bucket) const {
  Exchange call{kind_of(bucket.operation), runner_.view(bucket.input), runner_.view(bucket.output)};
  if (bucket.peers != Participants::everyone) call.group = sharding().group(bucket.peers);
  if (bucket.operation != Pass::all_to_all) return call;
  const std::vector<Range> sent = rows_.parts(bucket, Probe::Extent::sent);
  const std::vector<Range> received = rows_.parts(bucket, Probe::Extent::received);
  const Rotation share_of = shard_of_chunk(bucket);
  for (std::uint32_t place = 0; place < sent.size(); ++place) {
    call.sent.push_back(sent[share_of(place)]);
    call.received.push_back(received[share_of(place)]);
  }
  return call;
}

void ShardMap::clear_gaps(const Bucket& bucket) const {
  std::vector<Range> parts = rows_.parts(bucket, Probe::Extent::received);
  parts.push_back({runner_.plan().tensors[bucket.output].bytes()});
  for (Index end = 0; const Range& part : parts) {
    if (part.offset > end)
      runner_.device().clear(runner_.view(bucket.output).as<std::byte>() + end, part.offset - end);
    end = part.offset + part.bytes;
  }
}

// The offset is within the whole parameter. Only one copy of the model counts, without its padding.
Range ShardMap::weights_of(const Probe& probe) const {
  const int node = runner_.plan().stages[probe.stage].node;
  const Node& layer = runner_.graph().nodes[node];
  const std::vector<ParameterTensors>& all = runner_.plan().layers[node].parameters;
  const ParameterTensors& parameter =
      *std::ranges::find(all, probe.tensor, &ParameterTensors::value);
  if (sharding()
          .group(layer.hosted ? Participants::expert_copies : Participants::copies)
          .place_of(role_) > 0)
    return {};
  const Tensor& shard = runner_.plan().tensors[probe.tensor];
  const Index first = first_element(layer, parameter);
  const Index end =
      layer.hosted ? first_weight_of(runner_.graph(), layer,
                                     sharding().group(Participants::experts).place_of(role_) + 1)
                   : runner_.plan().tensors[parameter.gradient].elements;
  return {first * size_of(shard.type),
          std::clamp<Index>(end - first, 0, shard.elements) * size_of(shard.type)};
}

std::vector<ProbeTask> ShardMap::parts_of(const Probe& probe) const {
  const StepPlan& plan = runner_.plan();
  const Index bytes = plan.tensors[probe.tensor].bytes();
  std::vector<ProbeTask> tasks;
  const auto add = [&](Range part, Index first_word) {
    if (part.bytes == 0) return;
    tasks.push_back({.data = runner_.view(probe.tensor).as<std::byte>() + part.offset,
                     .bytes = part.bytes,
                     .kind = probe.kind,
                     .first_word = first_word});
  };
  if (probe.extent == Probe::Extent::weights) {
    const Range weights = weights_of(probe);
    add({0, weights.bytes}, weights.offset / 8);
    return tasks;
  }
  const Bucket& bucket = plan.buckets[plan.stages[probe.stage].bucket];
  const RankGroup group = sharding().group(bucket.peers);
  const Index own = group.place_of(role_);
  const bool is_sent = probe.extent == Probe::Extent::sent;
  if (bucket.operation == Pass::all_to_all) {
    for (Index other = 0; const Range& part : rows_.parts(bucket, probe.extent)) {
      add(part, kPairDistance * (is_sent ? own * group.size + other : other * group.size + own));
      ++other;
    }
  } else if (is_sent == (bucket.operation == Pass::all_gather)) {
    add({0, bytes}, own * bytes / 8);
  } else {
    const Index chunk = bytes / group.size;
    const Rotation shard_of = shard_of_chunk(bucket);
    for (std::uint32_t place = 0; place < group.size; ++place)
      add({place * chunk, chunk}, shard_of(place) * chunk / 8);
  }
  return tasks;
}

}  // namespace shakedown
