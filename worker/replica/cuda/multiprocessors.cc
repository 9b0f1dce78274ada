// A GPU's SMs. A stream of a green context keeps any kernel, a library's too, to that context's
// SMs.
//
// Pairs of SMs cannot run clusters of more than two blocks, so a library may refuse them. What was
// enqueued before the refusal still runs, and slowly. It would overwrite the next subset's results
// on a healthy GPU, so every change of the stream waits for the old one.
#include <algorithm>
#include <map>

#include "base/ranges.h"
#include "worker/replica/cuda/device_parts.h"
#include "worker/replica/cuda/driver.h"
#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

constexpr unsigned kGreenContextVersion = 12050;
#define GREEN(function, ...) \
  check_driver(DRIVER(function, kGreenContextVersion)(__VA_ARGS__), #function)

struct GreenStream {
  GreenStream(CUdevice device, std::vector<CUdevResource> groups) {
    CUdevResourceDesc description = nullptr;
    CUgreenCtx made = nullptr;
    CUstream made_stream = nullptr;
    GREEN(cuDevResourceGenerateDesc, &description, groups.data(), groups.size());
    GREEN(cuGreenCtxCreate, &made, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    context.reset(made);
    GREEN(cuGreenCtxStreamCreate, &made_stream, made, CU_STREAM_NON_BLOCKING, 0);
    stream.reset(made_stream);
  }

  std::unique_ptr<std::remove_pointer_t<CUgreenCtx>, decltype(&cuGreenCtxDestroy)> context{
      nullptr, DRIVER(cuGreenCtxDestroy, kGreenContextVersion)};
  Stream stream;
  SmIds sms;
};

class GpuMultiprocessors : public Multiprocessors {
 public:
  explicit GpuMultiprocessors(Gpu& gpu) : gpu_(gpu) {
    int index = 0;
    cudaDeviceProp properties{};
    CHECKED(cudaGetDevice(&index));
    CHECKED(cudaGetDeviceProperties(&properties, index));
    check_driver(DRIVER(cuDeviceGet)(&device_, index), "cuDeviceGet");
    kernels_ = prepare_unit_kernels(properties);
    // Half of the L2 cache is as much as one SM can reach without copies.
    const int sms = gpu.multiprocessors();
    const Index rows = std::max(properties.l2CacheSize / 2 / 8 / sms / kUnitThreads, kLeastResults);
    shape_ = {sms, sms, kUnitThreads, rows * kUnitThreads};
  }

  UnitShape shape() const override { return shape_; }
  bool has(std::string_view unit) const override { return kernels_.at(unit).exists; }

  std::vector<SmGroups> splits() override {
    if (!has_split_) {
      has_split_ = true;
      add_split(CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING);
      add_split(0);
    }
    return mapped(splits_, &Split::sms);
  }

  // The contexts are kept, since a library may still have streams and events in them.
  void confine(int split, const std::vector<std::uint32_t>& without) override {
    const Split& groups = splits_.at(split);
    std::vector<CUdevResource> resources;
    SmIds sms;
    for (std::uint32_t group = 0; group < groups.sms.size(); ++group) {
      if (contains(without, group)) continue;
      resources.push_back(groups.resources[group]);
      append(sms, groups.sms[group]);
    }
    std::ranges::sort(sms);
    const auto [entry, fresh] = subsets_.try_emplace({split, without}, device_, resources);
    GreenStream& subset = entry->second;
    if (fresh) subset.sms = find_sms(subset.stream.get());
    if (subset.sms != sms) throw DeviceError("shakedown", 0, "OTHER_SMS", "", "cuGreenCtxCreate");
    confined_ = &subset;
    gpu_.confine_to(subset.stream.get());
  }

  void release() override {
    cudaGetLastError();  // Of a launch that was refused.
    confined_ = nullptr;
    gpu_.confine_to(nullptr);
  }

  bool can_use(std::uint32_t sm) const override {
    return confined_ == nullptr || contains(confined_->sms, sm);
  }

 private:
  struct Split {
    std::vector<CUdevResource> resources;
    SmGroups sms;
  };

  void launch(const UnitCall& call, const SmDefect& defect) override {
    launch_unit(kernels_.at(call.unit), call, shape_, defect, gpu_.stream());
  }

  // An old driver, and some kinds of slice, cannot split. The caller then reports that there is
  // none.
  void add_split(unsigned flags) {
    try {
      CUdevResource all{};
      CUdevResource rest{};
      auto count = static_cast<unsigned>(shape_.sms);
      Split split{std::vector<CUdevResource>(count)};
      GREEN(cuDeviceGetDevResource, device_, &all, CU_DEV_RESOURCE_TYPE_SM);
      GREEN(cuDevSmResourceSplitByCount, split.resources.data(), &count, &all, &rest, flags, 1);
      split.resources.resize(count);
      if (rest.sm.smCount > 0) split.resources.push_back(rest);
      for (const CUdevResource& group : split.resources) {
        split.sms.push_back(find_sms(GreenStream(device_, {group}).stream.get()));
        if (split.sms.back().size() != group.sm.smCount) return;
      }
      if (split.sms.size() > 1) splits_.push_back(std::move(split));
    } catch (const DeviceError&) {
      cudaGetLastError();
    }
  }

  // From %smid.
  SmIds find_sms(cudaStream_t stream) {
    std::vector<std::uint32_t> seen(kMostSms);
    if (!census_) census_ = gpu_.allocate(4 * kMostSms);
    CHECKED(cudaMemsetAsync(census_.get(), 0, 4 * kMostSms, stream));
    launch_sm_census(reinterpret_cast<std::uint32_t*>(census_.get()), shape_.sms, stream);
    CHECKED(cudaMemcpyAsync(seen.data(), census_.get(), 4 * kMostSms, cudaMemcpyDefault, stream));
    CHECKED(cudaStreamSynchronize(stream));
    SmIds sms;
    for (std::uint32_t sm = 0; sm < kMostSms; ++sm) {
      if (seen[sm] != 0) sms.push_back(sm);
    }
    return sms;
  }

  Gpu& gpu_;
  CUdevice device_ = 0;
  UnitKernels kernels_;
  UnitShape shape_;
  Memory census_;
  bool has_split_ = false;
  std::vector<Split> splits_;
  std::map<std::pair<int, std::vector<std::uint32_t>>, GreenStream> subsets_;
  const GreenStream* confined_ = nullptr;
};

#undef GREEN

}  // namespace

std::unique_ptr<Multiprocessors> make_multiprocessors(Gpu& gpu) {
  return std::make_unique<GpuMultiprocessors>(gpu);
}

}  // namespace shakedown
