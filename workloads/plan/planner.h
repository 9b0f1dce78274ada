// The parts of a step's plan that do not depend on how the replicas share the work.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/ranges.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// See plan_step.
StepPlan plan_ddp_step(const Graph& graph, std::uint32_t replica);
StepPlan plan_sharded_step(const Graph& graph);

class Planner {
 public:
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;
  virtual ~Planner() = default;

 protected:
  using Tensors = std::vector<TensorId>;

  // The layers that use one parameter.
  struct Users {
    int count = 0;
    bool read_value = false;
    bool read_copy = false;  // In 16 bits.
    std::size_t place = 0;   // Among the parameters of the layer that holds it.
  };

  explicit Planner(const Graph& graph);

  // Sets the value and its working copy.
  virtual void hold_weights(int node, const Parameter& parameter, ParameterTensors& made) = 0;
  // The whole of a parameter or a buffer.
  virtual TensorId declared(const Parameter& parameter);
  // The first tensor of each list is the main one: the input or the output, or its gradient.
  virtual void run_layer(const Stage& made, const Tensors& reads, const Tensors& writes) {
    stage(made, reads, writes);
  }

  // Each adds a layer's stages, if it has any.
  void generate(int node);
  void forward(int node);
  void backward(int node);
  void inspect_state(int node);
  void update(int node);
  StepPlan finish();

  const Users& users_of(const Parameter& parameter) const { return users_.at(parameter.name); }
  bool reads_a_copy(const Parameter& parameter) const;
  // As its layer reads it. One that hosts experts has their weights once for each sender.
  std::int64_t whole_elements(int node, const Parameter& parameter) const;

  // Adds a stage that digests all it writes. Both lists may hold kNoTensor, and `reads` need not
  // hold the tensors that last through the step.
  void stage(Stage made, const Tensors& reads, const Tensors& writes);
  int probe(TensorId id, Probe::Kind kind, Probe::Extent extent = Probe::Extent::whole);
  int probe_count() const { return static_cast<int>(plan_.probes.size()); }

  int block(std::int64_t bytes);
  TensorId view(Tensor made, int in_block);
  TensorId tensor(std::string name, DType type, std::int64_t elements);
  // Keeps a tensor's memory from its first use to the end of the step.
  TensorId lasting(TensorId id);
  TensorId append_slice(TensorId whole, std::string name, DType type, std::int64_t elements);

  const Graph& graph_;
  StepPlan plan_;
  std::optional<ComparisonGroup> group_ = ComparisonGroup::same_shard;  // Of the next probes.

 private:
  void declare_parameter(int node, const Parameter& parameter);
  ParameterUse use_parameter(int node, const Parameter& parameter);
  DType gradient_type(const Parameter& parameter) const {
    return parameter.autocast ? graph_.activation_type : graph_.master_type;
  }
  TensorId input_gradient(int node, const Node& source);
  void sum_gradients(int node);
  void sum_uses(int node);
  void keep_fused_tensors_apart();
  void measure_state();
  std::int64_t most_bytes(Tensors tensors) const;  // That they take at a time.

  Tensors inputs(const Node& layer) const;
  Tensors saved(int node, Saved::Use use) const;
  Tensors weights(int node) const;
  void use(TensorId id);
  Block& block_of(TensorId id) { return plan_.blocks[plan_.tensors[id].block]; }
  int current_stage() const { return static_cast<int>(plan_.stages.size()) - 1; }

  std::map<std::string, Users> users_;  // By the parameter's name.
};

}  // namespace shakedown
