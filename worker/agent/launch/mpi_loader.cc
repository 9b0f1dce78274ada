#include "worker/agent/launch/mpi_loader.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "worker/agent/launch/private_files.h"

namespace shakedown {
namespace {

void* find_entry(const char* symbol) {
  // Open MPI's own plug-ins need its symbols to be global, and it cannot be unloaded.
  void* plugin = dlopen(private_file("shakedown-mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, symbol);
  if (entry == nullptr)
    throw std::runtime_error(
        fmt::format("cannot load Open MPI (give --rendezvous to start without it): {}", dlerror()));
  return entry;
}

}  // namespace

std::unique_ptr<MpiCommunicator> open_mpi() {
  return std::unique_ptr<MpiCommunicator>(
      reinterpret_cast<OpenCommunicator>(find_entry(kOpenWorldSymbol))());
}

std::string mpi_version() {
  const std::string text = reinterpret_cast<DescribeMpi>(find_entry(kDescribeMpiSymbol))();
  return text.substr(0, text.find_first_of(",\n"));
}

}  // namespace shakedown
