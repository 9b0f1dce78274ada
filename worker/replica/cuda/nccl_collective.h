#pragma once

#include <memory>

#include "worker/replica/cuda/gpu.h"

namespace shakedown {

// All-reduces on a stream of its own, beside the backward pass. `markers` is the device's address.
std::unique_ptr<Collective> connect_nccl(Gpu& gpu, int rank, int size, Rendezvous& rendezvous,
                                         Markers* markers);

}  // namespace shakedown
