// The layers that the `cudnn` engine takes over from the native one.
#pragma once

#include <memory>

#include "worker/replica/cuda/gpu.h"

namespace shakedown {

std::unique_ptr<Op> make_cudnn_conv2d(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_batch_norm(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_pool(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_lstm(Gpu& gpu, const OpSpec& spec);

}  // namespace shakedown
