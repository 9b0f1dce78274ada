// Version 8 of the interface through which NCCL, from 2.20 on, calls a network plug-in. Only the
// layout is NCCL's. A call returns an ncclResult_t, and none may block.
#pragma once

#include <cstddef>
#include <cstdint>

namespace shakedown {

enum NetworkStatus : int { kNetworkOk = 0, kNetworkSystemError = 2, kNetworkRemoteError = 6 };
inline constexpr std::size_t kNetworkHandleBytes = 128;

struct NetworkAdapter {
  const char* name = nullptr;
  const char* pci_path = nullptr;
  std::uint64_t guid = 0;
  int memory_kinds = 1;  // The host's alone.
  int registrations_are_global = 0;
  int megabits = 0;
  int port = 0;
  float latency = 0;
  int most_connections = 0;
  int most_grouped_receives = 1;
  int offload = 0;
  int offload_version = 0;
};

// A call that cannot begin yet leaves its result null, and is repeated.
struct NetworkPlugin {
  const char* name;
  int (*start)(void* logger);
  int (*count_adapters)(int* count);
  int (*describe)(int adapter, NetworkAdapter* described);
  int (*listen)(int adapter, void* handle, void** listener);
  int (*connect)(int adapter, void* handle, void** sender, void** offload);
  int (*accept)(void* listener, void** receiver, void** offload);
  int (*pin)(void* end, void* data, std::size_t bytes, int kind, void** pinned);
  void* pin_by_descriptor;
  int (*unpin)(void* end, void* pinned);
  int (*send)(void* sender, void* data, int bytes, int tag, void* pinned, void** request);
  int (*receive)(void* receiver, int count, void** data, int* bytes, int* tags, void** pinned,
                 void** request);
  void* flush;  // For a GPU's memory only.
  int (*test)(void* request, int* done, int* bytes);
  int (*close_sender)(void* sender);
  int (*close_receiver)(void* receiver);
  int (*close_listener)(void* listener);
  void* pin_for_offload;
  void* consumed_by_offload;
};

}  // namespace shakedown
