#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "worker/replica/cuda/device_parts.h"
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/host/error_poller.h"
#include "worker/replica/host/nccl_log.h"

namespace shakedown {
namespace {

constexpr std::chrono::milliseconds kLookoutGrace{300};

ncclUniqueId agree_on_id(int rank, Rendezvous& rendezvous) {
  ncclUniqueId id{};
  if (rank == 0) {
    CHECKED(ncclGetUniqueId(&id));
    rendezvous.publish("nccl", {id.internal, sizeof id.internal});
  }
  rendezvous.await("nccl").copy(id.internal, sizeof id.internal);
  return id;
}

Stream urgent_stream() {
  int lowest = 0;
  int highest = 0;
  CHECKED(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  return CREATED(Stream, cudaStreamCreateWithPriority, cudaStreamNonBlocking, highest);
}

ncclDataType_t nccl_type(DType type) {
  switch (type) {
    case DType::f64: return ncclFloat64;
    case DType::f16: return ncclFloat16;
    case DType::bf16: return ncclBfloat16;
    case DType::i32: return ncclUint32;
    default: return ncclFloat32;
  }
}

// What any collective does in a group of one.
void copy_within(const Exchange& call, cudaStream_t stream) {
  const Range whole{0, call.input.elements * size_of(call.input.type)};
  const Range from = call.sent.empty() ? whole : call.sent[0];
  const Range to = call.sent.empty() ? whole : call.received[0];
  if (from.bytes == 0) return;
  CHECKED(cudaMemcpyAsync(call.output.as<std::byte>() + to.offset,
                          call.input.as<std::byte>() + from.offset, std::min(from.bytes, to.bytes),
                          cudaMemcpyDeviceToDevice, stream));
}

// The buckets of all groups share one stream, in the same order on every replica. NCCL's kernels
// of two communicators could otherwise wait for each other.
//
// Only close() releases the communicator. With a peer gone that could hang, as can ncclCommAbort;
// a replica in that state is killed instead.
class NcclCollective : public Collective {
 public:
  NcclCollective(Gpu& gpu, int rank, int size, Rendezvous& rendezvous, Markers* markers)
      : gpu_(gpu), rank_(rank), size_(size), markers_(markers), stream_(urgent_stream()) {
    NcclLog::instance().begin_communicator();
    error_poller_.emplace(
        [this] { look_out(); },
        [&rendezvous](const std::exception& error) { rendezvous.break_off(error); }, kLookoutGrace);
    CHECKED(ncclCommInitRank(&communicator_, size, agree_on_id(rank, rendezvous), rank));
    connected_ = true;
  }

  void add_group(RankGroup group, Rendezvous& /*rendezvous*/) override {
    if (group.size == 1 || static_cast<int>(group.size) == size_) return;
    ncclComm_t part = nullptr;
    CHECKED(ncclCommSplit(communicator_, static_cast<int>(group.member(rank_, 0)), rank_, &part,
                          nullptr));
    const std::lock_guard lock(groups_mutex_);
    groups_[group] = part;
  }

  void start(int bucket, const Exchange& call) override {
    while (std::ssize(summed_) <= bucket) summed_.push_back(make_event());
    CHECKED(cudaEventRecord(filled_.get(), gpu_.stream()));
    CHECKED(cudaStreamWaitEvent(stream_.get(), filled_.get()));
    run(call, stream_.get());
    CHECKED(cudaEventRecord(summed_[bucket].get(), stream_.get()));
  }

  void receive(int bucket) override {
    CHECKED(cudaStreamWaitEvent(gpu_.stream(), summed_[bucket].get()));
  }

  void exchange(const Exchange& call) override { run(call, gpu_.stream()); }

  Routes routes() const override { return NcclLog::instance().routes(); }

  void check() override { poll_error(); }

  void close() override {
    error_poller_.reset();
    for (const auto& [group, part] : groups_) CHECKED(ncclCommDestroy(part));
    CHECKED(ncclCommDestroy(communicator_));
  }

 private:
  // Of a blocking communicator this only reads a word, so it may run beside another call.
  void poll_error() const {
    const auto poll = [](ncclComm_t communicator) {
      ncclResult_t status = ncclSuccess;
      CHECKED(ncclCommGetAsyncError(communicator, &status));
      if (status != ncclInProgress) shakedown::check(status, "ncclCommGetAsyncError");
    };
    poll(communicator_);
    const std::lock_guard lock(groups_mutex_);
    for (const auto& [group, part] : groups_) poll(part);
  }

  // A thread of NCCL that cannot take a connection only warns, and its peers wait for ever.
  void look_out() const {
    for (const std::string& warning : NcclLog::instance().warnings()) {
      if (warning.find("Too many open files") != std::string::npos)
        shakedown::check(ncclSystemError, "connecting");
    }
    if (connected_) poll_error();
  }

  void run(const Exchange& call, cudaStream_t stream) {
    launch_probes({}, {&markers_->collectives_begun, ++count_}, stream);
    if (call.group && call.group->size == 1) {
      copy_within(call, stream);
    } else {
      const auto part = call.group ? groups_.find(*call.group) : groups_.end();
      perform(call, part == groups_.end() ? communicator_ : part->second, stream);
    }
    launch_probes({}, {&markers_->collectives_finished, count_}, stream);
  }

  void perform(const Exchange& call, ncclComm_t peers, cudaStream_t stream) const {
    const TensorView input = call.input;
    const TensorView output = call.output;
    const ncclDataType_t type = nccl_type(input.type);
    switch (call.kind) {
      case Exchange::Kind::all_reduce:
        return CHECKED(
            ncclAllReduce(input.data, output.data, input.elements, type, ncclSum, peers, stream));
      case Exchange::Kind::all_gather:
        return CHECKED(ncclAllGather(input.data, output.data, input.elements, type, peers, stream));
      case Exchange::Kind::reduce_scatter:
        return CHECKED(ncclReduceScatter(input.data, output.data, output.elements, type, ncclSum,
                                         peers, stream));
      case Exchange::Kind::broadcast:
        return CHECKED(ncclBroadcast(input.data, output.data, input.elements, type, call.other,
                                     peers, stream));
      case Exchange::Kind::all_to_all:
        return swap_parts(call, 0, call.group ? static_cast<int>(call.group->size) : size_, peers,
                          stream);
      case Exchange::Kind::send_receive:
        return call.other == rank_ ? copy_within(call, stream)
                                   : swap_parts(call, call.other, 1, peers, stream);
    }
  }

  // One part with each of so many ranks.
  static void swap_parts(const Exchange& call, int first, int ranks, ncclComm_t peers,
                         cudaStream_t stream) {
    const Index size = size_of(call.input.type);
    const Index even = call.input.elements / ranks * size;
    const ncclDataType_t type = nccl_type(call.input.type);
    CHECKED(ncclGroupStart());
    for (int i = 0; i < ranks; ++i) {
      const Range sent = call.sent.empty() ? Range{i * even, even} : call.sent[i];
      const Range received = call.sent.empty() ? sent : call.received[i];
      CHECKED(ncclSend(call.input.as<std::byte>() + sent.offset, sent.bytes / size, type, first + i,
                       peers, stream));
      CHECKED(ncclRecv(call.output.as<std::byte>() + received.offset, received.bytes / size, type,
                       first + i, peers, stream));
    }
    CHECKED(ncclGroupEnd());
  }

  Gpu& gpu_;
  int rank_;
  int size_;
  Markers* markers_;
  Stream stream_;
  ncclComm_t communicator_ = nullptr;
  std::map<RankGroup, ncclComm_t> groups_;  // Only this thread changes it.
  mutable std::mutex groups_mutex_;
  Event filled_ = make_event();
  std::vector<Event> summed_;  // For each bucket.
  std::uint64_t count_ = 0;
  std::atomic<bool> connected_ = false;
  std::optional<ErrorPoller> error_poller_;
};

// The sum over one replica is a copy, which is not worth loading NCCL's kernels for.
class LoneCollective : public Collective {
 public:
  explicit LoneCollective(Gpu& gpu) : gpu_(gpu) {}

  void start(int /*bucket*/, const Exchange& call) override { exchange(call); }
  void exchange(const Exchange& call) override { copy_within(call, gpu_.stream()); }
  void receive(int /*bucket*/) override {}
  void check() override {}
  void close() override {}

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Collective> connect_nccl(Gpu& gpu, int rank, int size, Rendezvous& rendezvous,
                                         Markers* markers) {
  if (size == 1) return std::make_unique<LoneCollective>(gpu);
  return std::make_unique<NcclCollective>(gpu, rank, size, rendezvous, markers);
}

}  // namespace shakedown
