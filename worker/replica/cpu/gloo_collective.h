#pragma once

#include <memory>
#include <string>

#include "worker/replica/device/device.h"

namespace shakedown {

// Listens on `address`. Its send is synchronous: the CPU has nothing to overlap it with.
std::unique_ptr<Collective> connect_gloo(int rank, int size, const std::string& address,
                                         Rendezvous& rendezvous, Markers& markers);

std::string gloo_version();

}  // namespace shakedown
