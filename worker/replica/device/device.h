// What a back end gives the step loop. One thread uses it; failures throw DeviceError.
// Work runs in the order of the calls, but on a GPU after they return.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "worker/ipc/flight_recorder.h"
#include "worker/replica/device/drill_engine.h"
#include "worker/replica/device/multiprocessors.h"
#include "worker/replica/host/routes.h"
#include "worker/replica/ops/digest.h"
#include "worker/replica/ops/engine.h"

namespace shakedown {

// A library's failure, in the library's own terms. what() holds its words.
struct DeviceError : std::runtime_error {
  DeviceError(std::string from, int number, std::string name, const std::string& words,
              std::string in_call)
      : std::runtime_error(words),
        library(std::move(from)),
        code(number),
        status(std::move(name)),
        call(std::move(in_call)) {}

  std::string library;
  int code;
  std::string status;
  std::string call;
};

struct Range {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

// See pb::MemoryUse.
struct MemoryUse {
  std::int64_t total = 0;
  std::int64_t free = 0;
  std::int64_t own = 0;
};

// See pb::GpuLimits.
struct DeviceLimits {
  int multiprocessors = 0;  // Reductions are split by it, so it decides the rounding.
  int sm_mhz = 0;
  int memory_mhz = 0;
  int memory_bus_bits = 0;
  bool gpudirect_rdma = false;
  bool is_slice = false;
};

struct DeviceIdentity {
  std::string id;
  std::string model;
  std::string pci;
  std::optional<std::uint32_t> index;
  std::map<std::string, std::string> libraries;
  std::string architecture;
  std::optional<bool> display_watchdog;
  std::map<std::string, std::string> made_for;
  std::map<std::string, std::string> library_files;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<DeviceLimits> limits;
  SmIds cores;
};

// How long a device is held up: a fixed time, and a multiple of that since its clock was last read.
struct Delay {
  std::uint64_t nanoseconds = 0;
  double share = 0;

  SHAKEDOWN_KERNEL std::uint64_t end(std::uint64_t last, std::uint64_t now) const {
    return now + nanoseconds + static_cast<std::uint64_t>(share * static_cast<double>(now - last));
  }
};

// Values that the replicas of a trial leave for each other while they connect.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  virtual void publish(const std::string& key, const std::string& value) = 0;
  virtual std::string await(const std::string& key) = 0;
  // Ends the trial for a transport that has failed. Any thread may call it, while the trial lasts.
  virtual void break_off(const std::exception& /*error*/) {}
};

// One call of a collective. Integers are summed modulo 2^32.
struct Exchange {
  // Numbered as the workload's operations.
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_receive };

  Kind kind = Kind::all_reduce;
  TensorView input;
  TensorView output;
  int other = 0;  // A broadcast's root, or the partner, which may be this replica itself.
  std::optional<RankGroup> group;  // By default all replicas.
  // An uneven all-to-all has a part of the input and of the output for each replica of the group.
  std::vector<Range> sent;
  std::vector<Range> received;
};

// Memory that other replicas of the host can open by its handle.
struct SharedMemory {
  Memory memory;
  std::string handle;  // Empty if none can.
};

class Collective {
 public:
  virtual ~Collective() = default;
  // Before its first use. All replicas make the same calls, in the same order.
  virtual void add_group(RankGroup /*group*/, Rendezvous& /*rendezvous*/) {}
  // It starts once the work so far and all earlier buckets are done, and runs beside later work.
  virtual void start(int bucket, const Exchange& call) = 0;
  // Holds later work back until the bucket's output is there.
  virtual void receive(int bucket) = 0;
  // In order with all other work.
  virtual void exchange(const Exchange& call) = 0;
  // So far: a connection may be made only when it is first used.
  virtual Routes routes() const { return {}; }
  // Throws if the transport has failed.
  virtual void check() = 0;
  // Parts from the peers, who must all do the same.
  virtual void close() = 0;
};

// A copy of some device words on the host.
class Download {
 public:
  virtual ~Download() = default;
  virtual void start(const std::uint64_t* words) = 0;
  virtual bool ready() = 0;
  virtual std::span<const std::uint64_t> words() const = 0;
};

// Which of a library's algorithms the large products use. See pb::Prepare and pb::AlgorithmTimes.
struct AlgorithmChoices {
  std::map<std::string, std::uint32_t> chosen;
  bool timing = false;  // Meanwhile a product without a choice times its candidates, and waits.
  std::map<std::string, std::vector<double>> times;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceIdentity identity() const = 0;
  virtual Engine& engine() = 0;
  virtual DrillEngine& drill_engine() = 0;
  virtual Multiprocessors& multiprocessors() = 0;
  // The engine's op, unless the back end has a library for that layer.
  virtual std::unique_ptr<Op> make_op(const OpSpec& spec) { return engine().make_op(spec); }

  virtual Memory allocate(std::int64_t bytes) = 0;
  // On the host, where kernels can reach it too.
  virtual Memory allocate_on_host(std::int64_t bytes) = 0;
  virtual SharedMemory allocate_shared(std::int64_t bytes) = 0;
  // Null if this device has no direct way to it.
  virtual Memory open_shared(const std::string& handle, std::int64_t bytes) = 0;
  // Addresses of which only those ranges, of whole pages, have memory. Touching the rest faults.
  virtual Memory map(std::int64_t bytes, std::span<const Range> backed) = 0;
  virtual std::int64_t page_bytes() const = 0;
  virtual std::optional<MemoryUse> memory_use() const = 0;
  // Takes all but so many bytes of the memory that is left, for good.
  virtual void exhaust_memory(std::int64_t leave) = 0;
  virtual void clear(void* memory, std::int64_t bytes) = 0;
  // In either direction. It waits for all earlier work, so a step never calls it.
  virtual void copy(void* to, const void* from, std::int64_t bytes) = 0;
  // The same without the wait.
  virtual void enqueue_copy(void* to, const void* from, std::int64_t bytes) = 0;
  virtual std::unique_ptr<Download> make_download(std::size_t words) = 0;

  // Takes the probes, and writes `reached` to the flight recorder once the earlier work is done.
  virtual void probe(std::span<const ProbeTask> tasks, StageMarker reached) = 0;

  // Once the earlier work is done, waits out `delay` and writes the device's clock, in nanoseconds,
  // to the device word `time`.
  virtual void read_clock(std::uint64_t* time, Delay delay) = 0;
  // The same with no delay, by a clock that also runs while the device waits.
  virtual void read_wall_clock(std::uint64_t* time) = 0;
  // Idles for that long if that long has passed since it last did, which `woke` keeps. It starts as
  // 0.
  virtual void rest(std::uint64_t* woke, std::uint64_t nanoseconds) = 0;

  // What `enqueue` asks for starts once the work so far is done, and runs in the gaps of later
  // work.
  virtual void beside(const std::function<void()>& enqueue) { enqueue(); }
  // Holds later work back until all of that is done.
  virtual void await_beside() {}

  virtual std::unique_ptr<Collective> connect(int rank, int size, Rendezvous& rendezvous) = 0;

  // The error that has made the device unusable, if there is one. It does not wait.
  virtual std::optional<DeviceError> fault() { return std::nullopt; }

  AlgorithmChoices algorithms;
};

}  // namespace shakedown
