// Preloaded, it lets no process open another's GPU memory, as between two GeForce cards.
#include <cuda_runtime_api.h>

// NOLINTNEXTLINE(readability-*): the names are CUDA's.
extern "C" cudaError_t cudaIpcOpenMemHandle(void** /*memory*/, cudaIpcMemHandle_t /*handle*/,
                                            unsigned int /*flags*/) {
  return cudaErrorPeerAccessUnsupported;
}
