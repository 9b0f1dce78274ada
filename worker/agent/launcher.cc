#include "worker/agent/launcher.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/utsname.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>

#include "proto/exit_code.h"
#include "proto/utf8.h"
#include "worker/agent/addresses.h"
#include "worker/agent/private_files.h"

namespace shakedown {
namespace {

class Alone : public World {
 public:
  int rank() const override { return 0; }
  std::vector<std::string> all_gather(const std::string& bytes) override { return {bytes}; }
  std::string broadcast(std::string bytes) override { return bytes; }
};

bool started_by_mpi() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr;
}

// Each of its processes would run alone, and pass without ever having met the others.
void reject_other_launchers() {
  for (const char* name : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* size = std::getenv(name);
    if (size == nullptr || std::strcmp(size, "1") == 0) continue;
    throw std::runtime_error(fmt::format(
        "{}={}: the ranks of this launcher cannot meet; use Open MPI's mpirun, or srun --mpi=pmix",
        name, size));
  }
}

std::unique_ptr<World> open_mpi() {
  // Open MPI's own plug-ins need its symbols to be global, and it cannot be unloaded.
  void* plugin = dlopen(private_file("shakedown-mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, kOpenWorldSymbol);
  if (entry == nullptr)
    throw std::runtime_error(fmt::format("cannot load Open MPI: {}", dlerror()));
  return std::unique_ptr<World>(reinterpret_cast<OpenWorld>(entry)());
}

// mpirun binds a rank to one core, and threads and children inherit that. A cgroup's limit stays.
void widen_affinity() {
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
}

// MPI's calls have no deadline and cannot be interrupted.
void exit_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds patience) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  if (std::condition_variable_any().wait_for(lock, stop, patience,
                                             [&] { return stop.stop_requested(); }))
    return;
  fmt::print(stderr, "INCONCLUSIVE  on {}, MPI's start-up did not end within {} s\n", host_name(),
             std::chrono::duration<double>(patience).count());
  std::_Exit(kExitInconclusive);
}

}  // namespace

Launcher::Launcher(const std::string& refusal, std::chrono::milliseconds patience) {
  seat_.launched = started_by_mpi();
  if (seat_.launched) {
    watchdog_ = std::jthread(exit_unless_stopped, patience);
    world_ = open_mpi();
    widen_affinity();
  } else {
    reject_other_launchers();
    world_ = std::make_unique<Alone>();
  }

  pb::Greeting own;
  own.set_host(host_name());
  own.set_refusal(to_utf8(refusal));
  for (const pb::Greeting::Interface& interface : local_interfaces())
    *own.add_interfaces() = interface;

  seat_.rank = world_->rank();
  seat_.local_size = 0;
  for (const std::string& bytes : world_->all_gather(own.SerializeAsString())) {
    pb::Greeting greeting;
    if (!greeting.ParseFromString(bytes))
      throw std::runtime_error("another rank is not this program");
    if (std::ssize(greetings_) == seat_.rank) seat_.local_rank = seat_.local_size;
    if (greeting.host() == own.host()) ++seat_.local_size;
    greetings_.push_back(greeting);
  }
}

pb::Invitation Launcher::invite(const pb::Invitation& invitation) {
  pb::Invitation received;
  const bool understood =
      received.ParseFromString(world_->broadcast(invitation.SerializeAsString()));
  world_.reset();
  watchdog_ = {};
  if (!understood) throw std::runtime_error("rank 0 is not this program");
  return received;
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return to_utf8(system.nodename);
}

}  // namespace shakedown
