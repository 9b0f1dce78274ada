// The stages of a StepRunner that run collectives, or fill and empty their buckets.
#include "base/ranges.h"
#include "worker/replica/ops/data.h"
#include "worker/replica/step/step_runner.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {

void StepRunner::timed(int bucket, BucketWord began, const Reduction& reduction,
                       const std::function<void()>& work) {
  // On a GPU a send only enqueues. The same readings also show the time of hosted experts.
  const bool can_wait =
      (reduction.replicas > 1 || graph().expert_parallel > 1) && (began == kWaitBegan || !on_gpu_);
  if (can_wait) device().read_wall_clock(result(word_of(bucket, began)));
  work();
  if (can_wait) device().read_wall_clock(result(word_of(bucket, began) + 1));
}

void StepRunner::send(int index, const Reduction& reduction) {
  const Bucket& bucket = plan().buckets[index];
  if (contains(schedule_.summed_in, index) && sums_alone(index)) return;
  const Exchange call = shards_.call_of(bucket);
  if (bucket.operation == Pass::all_to_all) shards_.clear_gaps(bucket);
  if (reduction.collective != nullptr)
    return timed(index, kSendBegan, reduction, [&] { reduction.collective->start(index, call); });
  if (bucket.operation != Pass::all_to_all)
    return device().clear(call.output.data, plan().tensors[bucket.output].bytes());
  // Alone, it hosts all experts for its own rows.
  for (std::size_t i = 0; i < call.sent.size(); ++i) {
    device().enqueue_copy(call.output.as<std::byte>() + call.received[i].offset,
                          call.input.as<std::byte>() + call.sent[i].offset,
                          std::min(call.sent[i].bytes, call.received[i].bytes));
  }
}

void StepRunner::receive(int index, const Reduction& reduction) {
  if (reduction.collective != nullptr)
    timed(index, kWaitBegan, reduction, [&] { reduction.collective->receive(index); });
}

void StepRunner::unpack(const Stage& stage, const StepInput& input, const Reduction& reduction) {
  const Node& layer = graph().nodes[stage.node];
  if (stage.bucket >= 0 && plan().buckets[stage.bucket].content == Bucket::Content::row_counts)
    expert_rows_.settle(plan().buckets[stage.bucket]);
  for (const Gathered& one : stage.gathered) {
    const void* shards = one.bucket < 0 ? view(one.shard).data
                                        : view(plan().buckets[one.bucket].output).as<std::byte>() +
                                              plan().tensors[one.shard].offset;
    const TensorView whole = view(one.whole);
    const Index copies = layer.hosted ? graph().sharding.experts : 1;
    device().engine().unpack({shards, shards_.layout_of(one.shard, one.bucket), whole, copies});
    if (reduction.collective != nullptr) continue;
    // Alone, it draws what the others would have sent, and the experts of all hosts.
    const std::size_t place = place_of_own(stage.node, one.parameter);
    const Index elements = whole.elements / copies;
    for (Index copy = 0; copy < copies; ++copy) {
      device().engine().fill(
          {whole.as<std::byte>() + copy * elements * size_of(whole.type), whole.type, elements},
          layer.parameters[place].initial,
          key_from(parameter_key(input, stage.node, place),
                   layer.hosted ? first_weight_of(graph(), layer, copy) : 0));
    }
  }
}

void StepRunner::pack(const Stage& stage, const Reduction& reduction) {
  for (const ParameterTensors& parameter : plan().layers[stage.node].parameters) {
    device().engine().pack(
        {offer(parameter.gradient), graph().nodes[stage.node].hosted ? graph().sharding.experts : 1,
         view(parameter.fixed), shards_.layout_of(parameter.fixed, parameter.bucket),
         reduction.format(parameter), result(plan().probes.size())});
  }
}

// Under HSDP the all-reduce adds to the roundings of the reduce-scatter.
void StepRunner::check_bounds(int index) {
  const Bucket& bucket = plan().buckets[index];
  const RankGroup group = graph().sharding.group(bucket.peers);
  const std::uint32_t earlier =
      graph().hybrid && bucket.operation == Pass::all_reduce ? group.stride : 1;
  device().engine().check_bounds(view(bucket.output), view(plan().buckets[bucket.bounds].output),
                                 earlier + group.size - 1, result(word_of(index, kBeyondBound)));
}

// On a GPU the forward pass's time includes the waits, which one slow replica gives to all. The
// time for experts is left out too, because their load is uneven.
void StepRunner::add_times(std::span<const std::uint64_t> results, pb::StepFacts& facts) const {
  std::uint64_t foreign = 0;
  std::uint64_t experts_began = 0;
  bool is_forward = true;
  for (const Stage& stage : plan().stages) {
    is_forward = is_forward && stage.action != Action::backward;
    if (stage.action != Action::receive) continue;
    const auto time = [&](BucketWord which) { return results[word_of(stage.bucket, which)]; };
    const std::uint64_t waited = time(kWaitEnded) - time(kWaitBegan);
    facts.set_waited_ns(facts.waited_ns() + waited + time(kSendEnded) - time(kSendBegan));
    if (!is_forward || !on_gpu_) continue;
    foreign += waited;
    const Bucket::Content content = plan().buckets[stage.bucket].content;
    if (content == Bucket::Content::rows_to_experts) experts_began = time(kWaitEnded);
    if (content == Bucket::Content::rows_from_experts) foreign += time(kWaitBegan) - experts_began;
  }
  facts.set_forward_ns(facts.forward_ns() - std::min(foreign, facts.forward_ns()));
}

}  // namespace shakedown
