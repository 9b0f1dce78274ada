#include "worker/replica/ops/fp8.h"

#include <gtest/gtest.h>

#include "tests/support/fusing.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"
#include "worker/replica/reference/comparison.h"

namespace shakedown {
namespace {

template <DType kType>
void expect_rounding_to_the_nearest(int largest_bits) {
  using Format = Fp8Format<kType>;
  const auto value_of = [](int bits) { return static_cast<float>(decode(kType, bits)); };
  for (int bits = 0; bits < largest_bits; ++bits) {
    const float middle = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(Format::encode(-value_of(bits)), bits | 0x80);
    ASSERT_EQ(Format::encode(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(Format::encode(middle), bits + bits % 2);
    ASSERT_EQ(Format::encode(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_EQ(value_of(largest_bits), Format::kLargest);
  EXPECT_EQ(Format::encode(HUGE_VALF), largest_bits);
  EXPECT_TRUE(std::isnan(value_of(Format::encode(std::nanf("")))));
}

TEST(Fp8, RoundsToTheNearestWithTiesToEvenAndSaturates) {
  expect_rounding_to_the_nearest<DType::f8>(0x7e);
  expect_rounding_to_the_nearest<DType::f8_e5m2>(0x7b);
}

TEST(Fp8, AgreesWithFp64AndFusesWithTheSameDigests) {
  TestDevice cpu;
  for (const LayerCase& model : fp8_cases()) {
    SCOPED_TRACE(model.name);
    expect_agreement_with_fp64(cpu, train_of(model.fields));
    expect_fusing_changes_no_digest(cpu, train_of(model.fields));
  }
}

TEST(Fp8, HasE4m3ForwardAndE5m2GradientsAndTheReferenceRejectsAWrongCopyOrScale) {
  TestDevice cpu;
  StepRunner runner(*cpu.device, build_graph(train_of(fp8_cases()[0].fields)), 0, cpu.attempt);
  const StepPlan& plan = runner.plan();
  ASSERT_EQ(plan.layers[2].saved.size(), 9);
  for (const TensorId id : plan.layers[2].saved) {
    const Tensor& tensor = plan.tensors[id];
    const bool of_gradient = tensor.name.find("output_grad") != std::string::npos;
    EXPECT_EQ(tensor.type, tensor.name.ends_with(".scale") ? DType::f32
                           : of_gradient                   ? DType::f8_e5m2
                                                           : DType::f8);
    Reference reference(runner, 1);
    runner.run({}, {}, [&](const Stage& stage) {
      for (int probe = stage.first_probe; probe < stage.end_probe; ++probe) {
        if (plan.probes[probe].tensor != id) continue;
        cpu.device->engine().alter(runner.view(id), 0, 0, 1ULL << (8 * size_of(tensor.type) - 2));
        reference.compare_element(probe, 0);
      }
    });
    EXPECT_GT(reference.result().error(), 1) << tensor.name;
  }
  EXPECT_EQ(runner.gaps().size(), 1);
}

}  // namespace
}  // namespace shakedown
