// What the CPU device takes from Gloo and from the kernel.
#pragma once

#include <memory>
#include <string>

#include "worker/replica/device/device.h"

namespace shakedown {

// Listens on `address`. Its send is synchronous: the CPU has nothing to overlap it with.
std::unique_ptr<Collective> connect_gloo(int rank, int size, const std::string& address,
                                         Rendezvous& rendezvous, Markers& markers);

std::string gloo_version();

// Of the calling thread. Linux may refuse the change, as when a cpuset has shrunk.
SmIds allowed_cores();
bool keep_to_cores(const SmIds& cores);

// Those that the calling thread may use now.
std::unique_ptr<Multiprocessors> make_cores();

// Memory without a name, which another process of the same user and host can open.
// See Device::allocate_shared and Device::open_shared.
SharedMemory allocate_shared_pages(std::int64_t bytes);
Memory open_shared_pages(const std::string& handle, std::int64_t bytes);

}  // namespace shakedown
