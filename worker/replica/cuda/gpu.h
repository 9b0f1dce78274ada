#pragma once

#include <array>
#include <map>
#include <memory>

#include "worker/replica/cuda/status.h"
#include "worker/replica/device/scratch.h"

namespace shakedown {

// The libraries take alpha and beta by pointer: doubles for fp64, integers for int8, else floats.
struct Factors {
  explicit Factors(DType type) {
    static constexpr std::array<double, 2> kDoubles = {0, 1};
    static constexpr std::array<float, 2> kFloats = {0, 1};
    static constexpr std::array<std::int32_t, 2> kIntegers = {0, 1};
    const auto pick = [&](int value) -> const void* {
      if (type == DType::f64) return &kDoubles.at(value);
      if (type == DType::i8) return &kIntegers.at(value);
      return &kFloats.at(value);
    };
    zero = pick(0);
    one = pick(1);
  }

  const void* zero;
  const void* one;
};

// What all work on the current GPU shares. But for the all-reduce, it runs on stream().
class Gpu {
 public:
  explicit Gpu(Device& device);

  cudaStream_t stream() const {
    return confined_ != nullptr ? confined_ : (is_beside_ ? side_ : stream_).get();
  }
  // Waits for the earlier work, and takes a green context's stream for the later. Null undoes it.
  void confine_to(cudaStream_t confined);
  // See Device. Neither is for a library's calls.
  void beside(const std::function<void()>& enqueue);
  void await_beside();

  int multiprocessors() const { return multiprocessors_; }

  AlgorithmChoices& algorithms() { return device_.algorithms; }
  // All that a choice of algorithm depends on, but for the product.
  const std::string& kind() const { return kind_; }

  // Made on first use, so that the native engine never touches cuDNN.
  cudnnHandle_t cudnn();
  cublasLtHandle_t cublas();

  // A layer's own temporaries, and those of one library call or reduction within the layer.
  void* scratch(std::int64_t bytes) { return scratch_.get(bytes); }
  void* workspace(std::int64_t bytes) { return workspace_.get(bytes); }

  Memory allocate(std::int64_t bytes) { return device_.allocate(bytes); }

  // One Plans(*this, spec, more...) for all the layers that have this key, for as long as any holds
  // it.
  template <class Plans, class... More>
  std::shared_ptr<Plans> shared(const std::string& key, const OpSpec& spec, More... more) {
    std::shared_ptr<void> plans = plans_[key].lock();
    if (!plans) plans_[key] = plans = std::make_shared<Plans>(*this, spec, more...);
    return std::static_pointer_cast<Plans>(plans);
  }

 private:
  Device& device_;
  Stream stream_;
  Stream side_;
  cudaStream_t confined_ = nullptr;
  bool is_beside_ = false;
  Event forked_ = make_event();
  Event joined_ = make_event();
  int multiprocessors_ = 0;
  std::string kind_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  Owned<cublasLtHandle_t, cublasLtDestroy> cublas_;
  Scratch scratch_;
  Scratch workspace_;
  std::map<std::string, std::weak_ptr<void>> plans_;
};

}  // namespace shakedown
