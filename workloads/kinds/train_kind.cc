#include <fmt/format.h>

#include "workloads/graph/expert_parallel.h"
#include "workloads/graph/node_builder.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

// With the head that has the same size.
bool halve_vocabulary(pb::Train& train, FieldChanges& changes) {
  constexpr std::uint32_t kSmallest = 4096;
  const auto table = std::ranges::find_if(train.layers(), &pb::Layer::has_embedding);
  const std::uint32_t tokens = table == train.layers().end() ? 0 : table->embedding().count();
  if (tokens < 2 * kSmallest) return false;
  for (int i = 0; pb::Layer & layer : *train.mutable_layers()) {
    const std::string path = fmt::format("train.layers.{}.", i++);
    if (layer.embedding().count() == tokens)
      layer.mutable_embedding()->set_count(changes[path + "embedding.count"] = tokens / 2);
    if (layer.linear().out() == tokens)
      layer.mutable_linear()->set_out(changes[path + "linear.out"] = tokens / 2);
  }
  return true;
}

// One layer of a Llama can still be too large.
bool halve_llama(pb::Train& train, FieldChanges& changes) {
  constexpr std::uint32_t kNarrowest = 1024;
  const auto block = std::ranges::find_if(*train.mutable_layers(), &pb::Layer::has_llama);
  if (block == train.layers().end()) return false;
  pb::Layer::Llama& llama = *block->mutable_llama();
  const std::string path =
      fmt::format("train.layers.{}.llama.", block - train.mutable_layers()->begin());
  if (train.batch() > 1) {
    train.set_batch(changes["train.batch"] = 1);
  } else if (halve_vocabulary(train, changes)) {
    return true;
  } else if (llama.experts() >= std::max({4 * llama.top(), 2 * train.expert_parallel(), 4U})) {
    llama.set_experts(changes[path + "experts"] = llama.experts() / 2);
  } else if (llama.feedforward() >= 2 * kNarrowest) {
    llama.set_feedforward(changes[path + "feedforward"] = llama.feedforward() / 2);
  } else {
    return false;
  }
  return true;
}

// A sharded model keeps as many layers as it can, because they make its traffic.
bool halve_train(pb::Workload& workload, FieldChanges& changes) {
  pb::Train& train = *workload.mutable_train();
  const bool sharded = is_sharded(train);
  if (const std::int64_t batch = build_graph(train).batch;
      batch >= (sharded ? 2 : 4) && !train.has_global_batch()) {
    train.set_batch(changes["train.batch"] = batch / 2);
    return true;
  }
  for (int i = 0; i < train.layers_size(); ++i) {
    pb::Layer& block = *train.mutable_layers(i);
    const std::uint32_t layers = std::max(block.transformer().layers(), block.llama().layers());
    if (layers < 2) continue;
    const std::uint32_t fewer = sharded ? layers - std::max(layers / 32, 1U) : layers / 2;
    changes[fmt::format("train.layers.{}.{}.layers", i, kind_name(block))] = fewer;
    block.has_llama() ? block.mutable_llama()->set_layers(fewer)
                      : block.mutable_transformer()->set_layers(fewer);
    return true;
  }
  return halve_llama(train, changes);
}

// Without `fit` a model runs as it was asked for, and fails where the GPU cannot do that.
std::string train_precision(const pb::Workload& workload) {
  return workload.fit() ? pb::Train::Precision_Name(workload.train().precision()) : "";
}

double train_flops(const PlannedWorkload& model, std::uint32_t replicas) {
  return model.graph.step_flops() * static_cast<double>(model.graph.batch_of({0, replicas})) /
         static_cast<double>(model.graph.batch);
}

std::vector<DeviceSpeed> train_speeds(const PlannedWorkload& model, Role role) {
  double flops = 0;
  for (const Node& node : model.graph.nodes) flops += node.hosted ? 0 : node.forward_flops;
  return {{kForwardTflops, 1e-3 * flops * static_cast<double>(model.graph.batch_of(role))}};
}

pb::Workload as_workload(const pb::Train& train) {
  pb::Workload workload;
  *workload.mutable_train() = train;
  return workload;
}

}  // namespace

std::pair<Graph, StepPlan> plan_training(const pb::Train& train,
                                         const std::vector<std::uint32_t>& hosts) {
  Graph graph = build_graph(train);
  const Sharding sharding = choose_sharding(graph, hosts);
  graph = distribute(std::move(graph), sharding);
  StepPlan plan = plan_step(graph, 0);
  return {std::move(graph), std::move(plan)};
}

PlannedWorkload::PlannedWorkload(const pb::Train& train) : PlannedWorkload(as_workload(train)) {}

WorkloadKind train_kind() {
  return {
      .plan = [](const pb::Workload& own) { return plan_training(own.train(), {1}); },
      .halve = halve_train,
      .precision = train_precision,
      .use_fp16 = [](pb::Workload& own) { own.mutable_train()->set_precision(pb::Train::FP16); },
      .is_drill = false,
      .uses_a_library = true,
      .metrics = {kTflops, kForwardTflops},
      .step_flops = train_flops,
      .device_speeds = train_speeds,
      .gap_without_a_peer = "Small faults that repeat on one device",
      .sums = true};
}

}  // namespace shakedown
