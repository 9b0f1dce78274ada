#include "worker/replica/session/program.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "worker/ipc/handover.h"
#include "worker/replica/session/session.h"

namespace shakedown {
namespace {

pb::GpuLimits describe(const DeviceLimits& limits) {
  pb::GpuLimits described;
  described.set_multiprocessors(limits.multiprocessors);
  described.set_sm_mhz(limits.sm_mhz);
  described.set_memory_mhz(limits.memory_mhz);
  described.set_memory_bus_bits(limits.memory_bus_bits);
  described.set_gpudirect_rdma(limits.gpudirect_rdma);
  described.set_is_slice(limits.is_slice);
  return described;
}

pb::ReplicaEvent list_devices(const Backend& backend) {
  pb::ReplicaEvent event;
  try {
    pb::DeviceList& list = *event.mutable_devices();
    for (const DeviceIdentity& identity : backend.list()) {
      pb::DeviceInfo& info = *list.add_devices();
      info.set_device(identity.id);
      info.set_model(identity.model);
      if (!identity.pci.empty()) info.set_pci(identity.pci);
      if (identity.index) info.set_index(*identity.index);
      info.mutable_libraries()->insert(identity.libraries.begin(), identity.libraries.end());
      info.mutable_made_for()->insert(identity.made_for.begin(), identity.made_for.end());
      info.mutable_library_files()->insert(identity.library_files.begin(),
                                           identity.library_files.end());
      if (!identity.architecture.empty()) info.set_architecture(identity.architecture);
      if (identity.memory_bytes) info.set_memory_bytes(*identity.memory_bytes);
      if (identity.display_watchdog) info.set_display_watchdog(*identity.display_watchdog);
      info.mutable_cores()->Add(identity.cores.begin(), identity.cores.end());
      if (identity.limits) *info.mutable_limits() = describe(*identity.limits);
    }
  } catch (const std::exception& error) {
    *event.mutable_failure()->add_errors() = describe_error(error);
  }
  return event;
}

// Returns whether one of kDeferredSignals is waiting, and lets it through if `release`.
bool look_for_signals(bool release) {
  sigset_t pending;
  sigpending(&pending);
  if (release) pthread_sigmask(SIG_UNBLOCK, &pending, nullptr);
  return std::ranges::any_of(kDeferredSignals,
                             [&](int number) { return sigismember(&pending, number) == 1; });
}

[[noreturn]] void beat(Markers& markers) {
  constexpr std::uint64_t kBeatsOfGrace = 30;
  for (std::uint64_t count = 1, signalled = 0;; ++count) {
    store_marker(markers.pulse, count);
    signalled = look_for_signals(signalled >= kBeatsOfGrace) ? signalled + 1 : 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

// It never runs destructors: after a fault they could wait for ever on the GPU or on a peer.
void run_replica_program(std::span<char*> arguments, const Backend& backend) {
  const bool listing = arguments.size() == 2 && std::string_view(arguments[1]) == kListDevicesFlag;
  if ((!listing && arguments.size() != 4) || fcntl(kChannelDescriptor, F_GETFD) < 0) {
    fmt::print(stderr, "This program is private to `shakedown`, which starts it.\n");
    std::_Exit(2);
  }
  // If the worker died before this call, the channel is already closed, which ends the session.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  // The reference takes and frees many large vectors, and fresh pages are slow.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);

  const Channel channel{FileDescriptor(kChannelDescriptor)};
  const FlightRecorder recorder{FileDescriptor(kRecorderDescriptor)};
  std::thread(beat, std::ref(recorder.markers())).detach();
  if (listing) {
    channel.send(list_devices(backend));
    std::_Exit(0);
  }
  const DeviceRequest request{arguments[1], arguments[2], std::stoi(arguments[3])};
  Session session(channel, recorder, [&] { return backend.open(request, recorder.markers()); });
  session.serve();
  std::_Exit(0);
}

}  // namespace shakedown
