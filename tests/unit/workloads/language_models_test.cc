#include <gmock/gmock.h>

#include "base/errors.h"
#include "tests/support/models.h"
#include "workloads/kinds/kind.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

TEST(Llama, HasTheParametersOfLlama3AndTheProductsThatPeersCount) {
  const Graph whole = build_graph(train_of(
      "input: [4096], loss: cross_entropy, layers: [{embedding: {count: 128256, out: 4096}}, "
      "{llama: {layers: 32, heads: 32, kv_heads: 8}}, rms_norm, {linear: {out: 128256, bias: "
      "false}}]"));
  EXPECT_EQ(whole.parameter_elements(), 8'030'261'248);
  for (const char* name : {"llama", "llama-fp8"})
    EXPECT_NEAR(build_graph(library_train(name)).step_flops(), 92.36e12, 0.01e12);
  EXPECT_EQ(std::ranges::count(build_graph(library_train("llama-fp8")).nodes, true, &Node::fp8),
            16);
}

TEST(Llama, FitsASmallGpuWithASmallerBatchAndFewerLayers) {
  pb::Workload workload = load("moe", {}).workloads[0].spec;
  EXPECT_EQ(fit(workload, std::uint64_t{16} << 30), "train.batch=2, train.layers.0.llama.layers=1");
}

TEST(Attention, IsFittedWithTheWorkspaceOfItsBackwardPass) {
  // The tensors take under 2 GiB. The gradients of the scores take 2 GiB for each sequence.
  pb::Workload workload;
  *workload.mutable_train() =
      train_of("input: [32768, 128], batch: 8, precision: bf16, layers: [{attention: {heads: 1}}]");
  pb::Workload native = workload;
  native.mutable_train()->set_engine(pb::Train::NATIVE);
  EXPECT_EQ(fit(workload, std::uint64_t{8} << 30), "train.batch=2");
  EXPECT_EQ(fit(native, std::uint64_t{8} << 30), "");
}

TEST(LanguageModels, AreRefusedWhereTheyDoNotFit) {
  const std::map<std::string, std::string> cases = {
      {"{llama: {layers: 1, heads: 5}}", "llama.heads: must divide the 12 features"},
      {"{llama: {layers: 1, heads: 6, kv_heads: 4}}", "llama.kv_heads: must divide the 6 heads"},
      {"{llama: {layers: 1, heads: 4}}", "is 3, but must be even"},
      {"{llama: {layers: 1, heads: 2, top: 2}}", "llama.top: needs experts"},
      {"{llama: {layers: 1, heads: 2, experts: 2, top: 3}}",
       "llama.top: needs a value from 1 to 2"},
      {"{experts: {count: 5000, top: 1, hidden: 4}}",
       "experts.count: needs a value from 1 to 4096"},
      {"{swiglu: {}}", "swiglu.hidden: needs a value from 1"},
      {"{swiglu: {hidden: 2}, from: [a, a]}", "from: swiglu reads exactly one layer"},
      {"{group_norm: {groups: 5}}", "groups: must divide the 12 channels"},
      {"{rms_norm: {epsilon: 0}}", "epsilon: needs a value from 1e-30"},
      {"{attention: {heads: 2, window: 3}}", "needs causal: true"},
      {"{name: m, slice: {length: 2}}, {attention: {heads: 2, causal: true}, from: [a, m]}",
       "needs as many keys as queries, but has 2 and 7"},
      {"{dot_product_attention: {heads: 2, kv_heads: 1}, from: [a, a, a]}",
       "needs [7, 6] but reads [7, 12]"},
      {"{dot_product_attention: {heads: 2, rotary: true}}", "rotary: is for the block attention"},
      {"{rotary: {depth: 4, frequencies: [1]}}", "frequencies: needs 2 numbers"},
      {"{top_k: {top: 2}}, relu", "holds the ids of experts"},
      {"{dispatch: {}, from: [a, a]}", "needs a top_k as its last input"},
      {"{name: c, top_k: {top: 2}}, {grouped_linear: {out: 3}, from: [a, c]}", "needs [14, F]"},
      {"{name: r, linear: {out: 3}}, {name: c, top_k: {top: 2}}, {dispatch: {}, from: [a, c]}",
       "only a top_k reads \"r\""},
  };
  const auto refusal = [](const std::string& fields) {
    try {
      train_of("input: [7, 4], " + fields);
    } catch (const std::exception& error) {
      return std::string(error.what());
    }
    return std::string("accepted");
  };
  for (const auto& [layers, words] : cases)
    EXPECT_THAT(refusal("layers: [{name: a, linear: {out: 12}}, " + layers + "]"),
                testing::HasSubstr(words));
  EXPECT_THAT(refusal("precision: fp8, layers: [{linear: {out: 16}}]"),
              testing::HasSubstr("train.precision: fp8 needs a linear layer"));
}

}  // namespace
}  // namespace shakedown
