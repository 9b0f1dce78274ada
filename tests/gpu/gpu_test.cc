// Needs a GPU, and fails without one. tests/e2e/gpu/test_gpu.py runs it where there is one.
#include <gtest/gtest.h>

#include <set>

#include "base/mix.h"
#include "tests/support/drills.h"
#include "tests/support/fusing.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"
#include "tests/support/rounds.h"
#include "tests/support/units.h"
#include "worker/replica/cuda/cuda_device.h"
#include "worker/replica/units/unit_memory.h"

namespace shakedown {
namespace {

using testing::Combine;
using testing::Values;
using Setting = std::tuple<std::string, std::string, std::string>;  // Engine, precision, layout.

TestDevice& gpu() {
  static auto* const device = new TestDevice(open_gpu, list_gpus().at(0).id);
  return *device;
}

std::vector<std::string> assignments(const Setting& setting) {
  const auto& [engine, precision, layout] = setting;
  return {"train.engine=" + engine, "train.precision=" + precision, "train.layout=" + layout};
}

TEST(RoundsOnGpu, TimeTheirStep) { expect_a_round_to_time_its_step(gpu()); }

class OnGpu : public testing::TestWithParam<Setting> {};

TEST_P(OnGpu, EveryLayerAgreesWithTheFp64Reference) {
  for (const LayerCase& layer : layer_cases()) {
    SCOPED_TRACE(layer.name);
    EXPECT_NO_THROW(
        expect_agreement_with_fp64(gpu(), train_of(layer.fields, assignments(GetParam()))));
  }
}

TEST_P(OnGpu, LayersLargeEnoughForManyBlocksAgreeToo) {
  const std::string fields =
      "input: [3, 48, 40], batch: 8, layers: ["
      "{conv2d: {out: 64, kernel: 7, stride: 2, padding: 3}}, batch_norm, relu, "
      "{max_pool: {kernel: 3, stride: 2, padding: 1}}, "
      "{conv2d: {out: 272, kernel: 3, padding: 1}}, "
      "batch_norm, global_avg_pool, flatten, {linear: {out: 1000}}]";
  expect_agreement_with_fp64(gpu(), train_of(fields, assignments(GetParam())));
}

TEST_P(OnGpu, PackedWeightsWorkWhereTheyLie) {
  const std::string fields =
      "input: [3, 8, 8], replication: data_parallel, layers: ["
      "{conv2d: {out: 3, kernel: 1, bias: false}}, {conv2d: {out: 16, kernel: 3}}, "
      "{conv2d: {out: 16, kernel: 1}}, flatten, {linear: {out: 32}}]";
  expect_agreement_with_fp64(gpu(), train_of(fields, assignments(GetParam())), 1);
}

TEST_P(OnGpu, FusingChangesNoDigest) {
  expect_fusing_changes_no_digest(gpu(), assignments(GetParam()));
}

TEST_P(OnGpu, AStepRepeatsBitForBitWhereverItsTensorsLie) {
  for (const char* workload : {"cnn", "lstm"}) {
    SCOPED_TRACE(workload);
    StepRunner runner(*gpu().device, build_graph(library_train(workload, assignments(GetParam()))),
                      0, gpu().attempt);
    const auto results_of = [&](std::uint32_t step, std::uint32_t shard) {
      runner.run({1, step, shard});
      return gpu().results(runner);
    };
    const std::vector<std::uint64_t> first = results_of(0, 0);
    EXPECT_NE(results_of(1, 1), first);
    EXPECT_EQ(results_of(2, 0), first);
    EXPECT_EQ(gpu().recorder.read().stage,
              (StageMarker{2, static_cast<std::uint32_t>(runner.plan().stages.size())}.encode()));
  }
}

INSTANTIATE_TEST_SUITE_P(, OnGpu,
                         Combine(Values("cudnn", "native"),
                                 Values("fp64", "fp32", "tf32", "fp16", "bf16"),
                                 Values("nchw", "nhwc")),
                         [](const testing::TestParamInfo<Setting>& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param) + "_" +
                                  std::get<2>(test.param);
                         });

std::vector<std::uint64_t> probe_pieces(Device& device) {
  constexpr std::int64_t kWords = 3 << 20;
  std::vector<std::uint64_t> words(kWords);
  for (std::int64_t i = 0; i < kWords; ++i) words[i] = derive(1, i);
  const Memory data = device.allocate(8 * kWords);
  device.copy(data.get(), words.data(), 8 * kWords);

  const Memory results = device.allocate(4096);
  device.clear(results.get(), 4096);
  std::vector<ProbeTask> tasks;
  for (const Index offset : {0, 4, 8, 16}) {
    for (const Index bytes : {2, 4, 14, 16, 20, 4100, 70'002, 24'000'004}) {
      for (const Probe::Kind kind : {Probe::Kind::digest, Probe::Kind::checksum}) {
        tasks.push_back({data.get() + offset, bytes, kind,
                         reinterpret_cast<std::uint64_t*>(results.get()) + tasks.size()});
      }
    }
  }
  device.probe(tasks, {});
  words.resize(tasks.size());
  device.copy(words.data(), results.get(), 8 * std::ssize(words));
  return words;
}

TEST(Gpu, DigestsAndChecksumsEqualTheCpusAtAnySizeAndAlignment) {
  EXPECT_EQ(probe_pieces(*gpu().device), probe_pieces(*TestDevice().device));
}

TEST(Gpu, ReadsBackWhatAKernelHasStored) { expect_a_stray_store_to_be_read_back(gpu()); }

TEST(Gpu, GemmPassesHealthyProductsAndCatchesSpoiltOnes) {
  for (const char* sizes : {"size: 16", "m: 1104, n: 2000, k: 4112"})
    expect_gemm_checks_to_work(gpu(), sizes);
  // At the first a library likes to split the sums, and in fp8 cuBLASLt has no other way.
  for (const char* sizes : {"m: 64, n: 48, k: 65536", "m: 1001, n: 777, k: 331"})
    expect_gemm_checks_to_work(gpu(), sizes, false);
}

TEST(Gpu, MemoryReportsTheAddressAndTheBits) { expect_memory_checks_to_work(gpu()); }

TEST(Gpu, UnitsNameTheSmOfAWrongBit) { expect_units_to_name_the_sm(gpu(), false); }

// Short enough for compute-sanitizer.
TEST(Gpu, EachUnitRunsOnce) {
  gpu().device->multiprocessors().spoil_next_run({.sm = 1, .bits = 1});
  const pb::StepFacts facts = LoneDrill(gpu(), "units: {calls: 1}", false).run(0);
  ASSERT_EQ(facts.mismatches_size(), 1);
  EXPECT_EQ(facts.mismatches(0).sm(), 1);
}

TEST(Gpu, KeepsWorkToASubsetOfItsSms) {
  Multiprocessors& sms = gpu().device->multiprocessors();
  UnitMemory memory(*gpu().device);
  const auto sms_used = [&] {
    SmIds used(memory.shape().copies);
    sms.run(memory.call("shuffle", 0, {}));
    gpu().device->copy(used.data(), memory.sms(), 4 * std::ssize(used));
    return std::set(used.begin(), used.end());
  };
  const std::vector<SmGroups> splits = sms.splits();
  ASSERT_EQ(splits.size(), 2);
  EXPECT_EQ(splits[0][0].size(), 2);
  for (const int split : {0, 1}) {
    std::set<std::uint32_t> others = sms_used();
    EXPECT_EQ(others.size(), memory.shape().sms);
    for (const std::uint32_t sm : splits[split][1]) others.erase(sm);
    sms.confine(split, {1});
    EXPECT_EQ(sms_used(), others);
    sms.release();
  }
}

TEST(Gpu, RepeatsOfEveryStageAgree) {
  for (const char* setting :
       {"precision: fp32", "precision: fp16", "precision: bf16, engine: native"}) {
    for (const LayerCase& layer : layer_cases())
      expect_every_stage_to_repeat(gpu(), "train: {" + layer.fields + ", " + setting + "}");
  }
  for (const char* drill : {"gemm: {}", "units: {}", "memory: {}", "copy: {}"})
    expect_every_stage_to_repeat(gpu(), drill);
}

TEST(Gpu, AttentionIsCudnnsWhereItHasAKernelAndSaysSoElsewhere) {
  for (const std::string precision : {"bf16", "fp16", "fp32"}) {
    const pb::Train train =
        train_of("input: [200, 128], batch: 2, layers: [{attention: {heads: 2}}]",
                 {"train.precision=" + precision});
    expect_agreement_with_fp64(gpu(), train);
    const StepRunner runner(*gpu().device, build_graph(train), 0, gpu().attempt);
    EXPECT_EQ(runner.algorithms().find("cudnn attention") == std::string::npos,
              precision == "fp32");
    EXPECT_EQ(runner.gaps().size(), precision == "fp32" ? 1 : 0);
  }
}

TEST(Gpu, Fp8AgreesWithFp64AndFusesWithTheSameDigests) {
  std::vector<LayerCase> cases = fp8_cases();
  cases.push_back({"whole squares",
                   "input: [128], batch: 384, precision: fp8, layers: [{linear: {out: 256}}, "
                   "{linear: {out: 128}}]"});
  for (const LayerCase& model : cases) {
    SCOPED_TRACE(model.name);
    expect_agreement_with_fp64(gpu(), train_of(model.fields));
    expect_fusing_changes_no_digest(gpu(), train_of(model.fields));
  }
}

// Groups of several tiles and of none, in the kernel for Hopper and in the other one.
TEST(Gpu, LargeExpertsAgreeWithFp64) {
  const std::string fields =
      "input: [300, 264], batch: 2, layers: [{linear: {out: 264}}, {name: e, experts: {count: 3, "
      "top: 2, hidden: 1}}]";
  for (const std::string hidden : {"136", "70"}) {
    for (const std::string precision : {"bf16", "fp16", "fp32"}) {
      SCOPED_TRACE(testing::Message() << hidden << " " << precision);
      expect_agreement_with_fp64(gpu(), train_of(fields, {"train.layers.e.experts.hidden=" + hidden,
                                                          "train.precision=" + precision}));
    }
  }
}

TEST(Gpu, TheFastestEngineHasItsOwnAttentionGradientsOnHopper) {
  const bool on_hopper = gpu().device->identity().architecture == "9.0";
  for (const std::string layers :
       {"precision: bf16, layers: [{attention: {heads: 4, kv_heads: 2, causal: true}}]",
        "precision: fp16, layers: [{name: memory, input: {shape: [256, 8]}}, "
        "{attention: {heads: 4, scale: 0.2}, from: [input, memory]}]"}) {
    const pb::Train train = train_of("input: [384, 512], batch: 2, engine: fastest, " + layers);
    expect_agreement_with_fp64(gpu(), train);
    expect_fusing_changes_no_digest(gpu(), train);
    const StepRunner runner(*gpu().device, build_graph(train), 0, gpu().attempt);
    EXPECT_EQ(runner.algorithms().find("own backward") != std::string::npos, on_hopper);
  }
}

TEST(Gpu, TheCudnnEngineUsesCudnnAndTheNativeOneDoesNot) {
  const auto algorithms = [](const std::string& engine) {
    std::string all;
    for (const char* workload : {"cnn", "lstm"}) {
      const Graph graph = build_graph(library_train(workload, {"train.engine=" + engine}));
      all += StepRunner(*gpu().device, graph, 0, gpu().attempt).algorithms();
    }
    return all;
  };
  for (const char* part : {"engine", "cudnn batch norm", "cudnn pool", "cudnn lstm", "cublas"}) {
    EXPECT_NE(algorithms("cudnn").find(part), std::string::npos) << part;
  }
  EXPECT_EQ(algorithms("native").find("cudnn"), std::string::npos);
}

}  // namespace
}  // namespace shakedown
