#include "tests/support/fusing.h"

#include <gtest/gtest.h>

#include "tests/support/models.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

// The sum over one replica.
class Copying : public Collective {
 public:
  explicit Copying(Device& device) : device_(device) {}

  void start(int /*bucket*/, const Exchange& call) override {
    device_.enqueue_copy(call.output.data, call.input.data,
                         call.input.elements * size_of(call.input.type));
  }
  void receive(int /*bucket*/) override {}
  void exchange(const Exchange& /*call*/) override {}
  void check() override {}
  void close() override {}

 private:
  Device& device_;
};

}  // namespace

void expect_fusing_changes_no_digest(TestDevice& subject, const pb::Train& train) {
  StepRunner runner(*subject.device, distribute(build_graph(train), {}), 1, subject.attempt);
  const StepPlan& plan = runner.plan();
  Copying sum(*subject.device);
  // A lone replica's sums do not pass through memory. Some of these gradients clamp.
  for (const std::uint32_t replicas : {1, 2}) {
    const Reduction reduction{&sum, replicas, std::vector<double>(plan.parameter_count, 0x1p33)};
    runner.run({3, 0, 0, StepMode::stage_by_stage}, reduction);
    const std::vector<std::uint64_t> expected = subject.results(runner);
    runner.run({3, 1, 0, StepMode::fused}, reduction);
    const std::vector<std::uint64_t> fused = subject.results(runner);
    const auto probe = std::ranges::mismatch(fused, expected).in1 - fused.begin();
    EXPECT_EQ(probe, std::ssize(fused))
        << replicas << " replicas: "
        << (probe < std::ssize(plan.probes) ? plan.tensors[plan.probes[probe].tensor].name
                                            : "the counters");
  }
}

void expect_fusing_changes_no_digest(TestDevice& subject,
                                     const std::vector<std::string>& assignments) {
  std::vector<LayerCase> cases = layer_cases();
  cases.push_back({"fused", kFusedModel});
  for (const LayerCase& layer : cases) {
    SCOPED_TRACE(layer.name);
    expect_fusing_changes_no_digest(subject, train_of(layer.fields, assignments));
  }
}

void expect_a_stray_store_to_be_read_back(TestDevice& subject) {
  const Graph graph = build_graph(
      train_of("input: [64], batch: 40, precision: bf16, layers: [{name: a, linear: {out: 64}}, "
               "{name: b, linear: {out: 64}}, {gated_silu: {}, from: [a, b]}]"));
  const Node& gate = graph.nodes[graph.nodes.back().inputs[0]];
  const std::unique_ptr<Op> op = subject.device->make_op({graph, gate});
  constexpr Index kElements = Index{40} * 64;
  std::vector<Memory> memory;
  const auto random_tensor = [&] {
    memory.push_back(subject.device->allocate(2 * kElements));
    const TensorView tensor{memory.back().get(), DType::bf16, kElements};
    subject.device->engine().fill(tensor, {-1, 1}, memory.size());
    return tensor;
  };
  const Memory word = subject.device->allocate(8);
  Operands tensors;
  tensors.inputs = {random_tensor(), random_tensor()};
  tensors.output_gradient = random_tensor();
  const TensorView first = random_tensor();
  const auto digest_with = [&](TensorView second) {
    PendingDigest pending{reinterpret_cast<std::uint64_t*>(word.get())};
    subject.device->clear(word.get(), 8);
    tensors.input_gradients = {{first.data, first.type, kElements, &pending}, second};
    op->backward(tensors);
    std::uint64_t digest = 0;
    std::vector<std::uint64_t> stored(kElements / 4);
    subject.device->copy(&digest, word.get(), 8);
    subject.device->copy(stored.data(), first.data, 2 * kElements);
    EXPECT_EQ(digest, (ProbeTask{stored.data(), 2 * kElements}.sum_on_host()));
    return digest;
  };
  EXPECT_NE(digest_with(random_tensor()), digest_with(first));
}

}  // namespace shakedown
