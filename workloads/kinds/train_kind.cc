#include <fmt/format.h>

#include "workloads/graph/node_builder.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

std::pair<Graph, StepPlan> plan_train(const pb::Workload& workload) {
  Graph graph = build_graph(workload.train());
  StepPlan plan = plan_step(graph, 0);
  return {std::move(graph), std::move(plan)};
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
  } else if (llama.experts() >= 4 * std::max(llama.top(), 1U)) {
    llama.set_experts(changes[path + "experts"] = llama.experts() / 2);
  } else if (llama.feedforward() >= 2 * kNarrowest) {
    llama.set_feedforward(changes[path + "feedforward"] = llama.feedforward() / 2);
  } else {
    return false;
  }
  return true;
}

bool halve_train(pb::Workload& workload, FieldChanges& changes) {
  pb::Train& train = *workload.mutable_train();
  if (const std::int64_t batch = build_graph(train).batch;
      batch >= 4 && !train.has_global_batch()) {
    train.set_batch(changes["train.batch"] = batch / 2);
    return true;
  }
  for (int i = 0; i < train.layers_size(); ++i) {
    pb::Layer& block = *train.mutable_layers(i);
    const std::uint32_t half = std::max(block.transformer().layers(), block.llama().layers()) / 2;
    if (half == 0) continue;
    changes[fmt::format("train.layers.{}.{}.layers", i, kind_name(block))] = half;
    block.has_llama() ? block.mutable_llama()->set_layers(half)
                      : block.mutable_transformer()->set_layers(half);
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
  for (const Node& node : model.graph.nodes) flops += node.forward_flops;
  return {{kForwardTflops, 1e-3 * flops * static_cast<double>(model.graph.batch_of(role))}};
}

pb::Workload as_workload(const pb::Train& train) {
  pb::Workload workload;
  *workload.mutable_train() = train;
  return workload;
}

}  // namespace

PlannedWorkload::PlannedWorkload(const pb::Train& train) : PlannedWorkload(as_workload(train)) {}

WorkloadKind train_kind() {
  return {
      .plan = plan_train,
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
