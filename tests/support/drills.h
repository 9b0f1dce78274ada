#pragma once

#include "tests/support/reference.h"
#include "worker/replica/drills/drill.h"

namespace shakedown {

// A drill from its YAML, alone on a device.
class LoneDrill {
 public:
  LoneDrill(TestDevice& subject, const std::string& yaml, bool as_for_a_cpu = true);

  // `spoil` is called with the result of each stage.
  pb::StepFacts run(std::uint32_t step, const std::function<void(int, TensorView)>& spoil = {});
  std::uint64_t first_digest() const { return results_.at(0); }

 private:
  pb::Workload workload_;
  std::unique_ptr<Drill> drill_;
  std::vector<std::uint64_t> results_;
};

// In every precision and on every kind of data, healthy products pass and spoilt ones do not.
void expect_gemm_checks_to_work(TestDevice& subject, const std::string& sizes,
                                bool in_8_bits = true);

void expect_memory_checks_to_work(TestDevice& subject);

}  // namespace shakedown
