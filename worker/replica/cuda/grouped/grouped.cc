#include "worker/replica/cuda/grouped/grouped.h"

#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

class GroupedGemm : public Gemm {
 public:
  GroupedGemm(Gpu& gpu, const GemmSpec& spec)
      : gpu_(gpu), spec_(spec), on_hopper_(fits_hopper_kernel(spec)) {}

  void multiply(const void* a, const void* b, void* c, const GemmExtras& extras) override {
    const GroupedCall call{a, b, c, extras.starts, gpu_.multiprocessors(), gpu_.stream()};
    on_hopper_ ? launch_hopper_kernel(spec_, call) : launch_portable_kernel(spec_, call);
  }

  std::string algorithm() const override { return on_hopper_ ? "grouped wgmma" : "grouped"; }

 private:
  Gpu& gpu_;
  GemmSpec spec_;
  bool on_hopper_;
};

}  // namespace

std::unique_ptr<Gemm> plan_grouped_gemm(Gpu& gpu, const GemmSpec& spec) {
  return std::make_unique<GroupedGemm>(gpu, spec);
}

}  // namespace shakedown
