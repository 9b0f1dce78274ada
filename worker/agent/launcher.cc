#include "worker/agent/launcher.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/utsname.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <map>

#include "proto/utf8.h"
#include "worker/agent/addresses.h"
#include "worker/agent/private_files.h"

namespace shakedown {
namespace {

class Alone : public World {
 public:
  int rank() const override { return 0; }
  std::vector<std::string> gather(const std::string& own) override { return {own}; }
  void answer(const std::vector<std::string>& /*answers*/) override {}
  std::string ask(const std::string& /*question*/) override { return {}; }
};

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

void keep_watch(const std::stop_token& stop, const std::function<void()>& watch) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(50),
                           [&] { return stop.stop_requested(); })) {
    watch();
  }
}

}  // namespace

Launch detect_launch() {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (rank == nullptr) rank = std::getenv("PMIX_RANK");
  if (rank == nullptr) {
    reject_other_launchers();
    return {};
  }
  const char* size = std::getenv("OMPI_COMM_WORLD_SIZE");
  return {true, std::strcmp(rank, "0") == 0,
          size == nullptr ? std::nullopt
                          : std::optional(static_cast<int>(std::strtol(size, nullptr, 10)))};
}

Launcher::Launcher(const Launch& launch, const std::function<void()>& watch) {
  seat_.launched = launch.launched;
  if (launch.launched) {
    watchdog_ = std::jthread(keep_watch, watch);
    world_ = open_mpi();
    widen_affinity();
  } else {
    world_ = std::make_unique<Alone>();
  }
  seat_.rank = world_->rank();
  if ((seat_.rank == 0) != launch.leads)
    throw std::runtime_error("MPI and the launcher disagree about the ranks; are both Open MPI's?");
}

const std::vector<pb::Greeting>& Launcher::gather(const pb::Greeting& own) {
  for (const std::string& bytes : world_->gather(own.SerializeAsString())) {
    pb::Greeting& greeting = greetings_.emplace_back();
    if (!greeting.ParseFromString(bytes)) greeting.set_refusal("this is another program");
  }
  return greetings_;
}

void Launcher::invite(const pb::Invitation& invitation) {
  std::map<std::string, std::uint32_t> on_host;
  std::vector<pb::Invitation> invitations;
  for (const pb::Greeting& greeting : greetings_)
    invitations.emplace_back(invitation).set_local_rank(on_host[greeting.host()]++);
  std::vector<std::string> answers(invitations.size());
  for (std::size_t rank = 0; rank < answers.size(); ++rank) {
    invitations[rank].set_local_size(on_host[greetings_[rank].host()]);
    answers[rank] = invitations[rank].SerializeAsString();
  }
  world_->answer(answers);
  take_seat(invitations.front());
}

pb::Invitation Launcher::greet(const pb::Greeting& own) {
  pb::Invitation invitation;
  const bool understood = invitation.ParseFromString(world_->ask(own.SerializeAsString()));
  take_seat(invitation);
  if (!understood) throw std::runtime_error("rank 0 is not this program");
  return invitation;
}

void Launcher::take_seat(const pb::Invitation& invitation) {
  seat_.local_rank = static_cast<int>(invitation.local_rank());
  seat_.local_size = static_cast<int>(invitation.local_size());
  world_.reset();
  watchdog_ = {};
}

pb::Greeting make_greeting(const std::string& node_name, const std::string& refusal) {
  pb::Greeting greeting;
  greeting.set_host(host_name());
  greeting.set_node_name(node_name);
  greeting.set_refusal(to_utf8(refusal));
  for (const pb::Greeting::Interface& interface : local_interfaces())
    *greeting.add_interfaces() = interface;
  return greeting;
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return to_utf8(system.nodename);
}

}  // namespace shakedown
