#include <atomic>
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
    default: return ncclFloat32;
  }
}

void copy_within(Gpu& gpu, TensorView input, TensorView output) {
  if (input.elements == 0) return;
  CHECKED(cudaMemcpyAsync(output.data, input.data, input.elements * size_of(input.type),
                          cudaMemcpyDeviceToDevice, gpu.stream()));
}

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

  void all_reduce(int bucket, TensorView input, TensorView output) override {
    while (std::ssize(summed_) <= bucket) summed_.push_back(make_event());
    CHECKED(cudaEventRecord(filled_.get(), gpu_.stream()));
    CHECKED(cudaStreamWaitEvent(stream_.get(), filled_.get()));
    mark({&markers_->collectives_begun, ++count_}, stream_.get());
    CHECKED(ncclAllReduce(input.data, output.data, input.elements, ncclUint32, ncclSum,
                          communicator_, stream_.get()));
    mark({&markers_->collectives_finished, count_}, stream_.get());
    CHECKED(cudaEventRecord(summed_[bucket].get(), stream_.get()));
  }

  void receive(int bucket) override {
    CHECKED(cudaStreamWaitEvent(gpu_.stream(), summed_[bucket].get()));
  }

  void exchange(const Exchange& call) override {
    mark({&markers_->collectives_begun, ++count_}, gpu_.stream());
    perform(call);
    mark({&markers_->collectives_finished, count_}, gpu_.stream());
  }

  Routes routes() const override { return NcclLog::instance().routes(); }

  void check() override { poll_error(); }

  void close() override {
    error_poller_.reset();
    CHECKED(ncclCommDestroy(communicator_));
  }

 private:
  // Of a blocking communicator this only reads a word, so it may run beside another call.
  void poll_error() const {
    ncclResult_t status = ncclSuccess;
    CHECKED(ncclCommGetAsyncError(communicator_, &status));
    if (status != ncclInProgress) shakedown::check(status, "ncclCommGetAsyncError");
  }

  // A thread of NCCL that cannot take a connection only warns, and its peers wait for ever.
  void look_out() const {
    for (const std::string& warning : NcclLog::instance().warnings()) {
      if (warning.find("Too many open files") != std::string::npos)
        shakedown::check(ncclSystemError, "connecting");
    }
    if (connected_) poll_error();
  }

  void mark(MarkerWrite write, cudaStream_t stream) { launch_probes({}, write, stream); }

  void perform(const Exchange& call) {
    const auto& [kind, input, output, other] = call;
    const ncclDataType_t type = nccl_type(input.type);
    cudaStream_t stream = gpu_.stream();
    switch (kind) {
      case Exchange::Kind::all_reduce:
        return CHECKED(ncclAllReduce(input.data, output.data, input.elements, type, ncclSum,
                                     communicator_, stream));
      case Exchange::Kind::all_gather:
        return CHECKED(
            ncclAllGather(input.data, output.data, input.elements, type, communicator_, stream));
      case Exchange::Kind::reduce_scatter:
        return CHECKED(ncclReduceScatter(input.data, output.data, output.elements, type, ncclSum,
                                         communicator_, stream));
      case Exchange::Kind::broadcast:
        return CHECKED(ncclBroadcast(input.data, output.data, input.elements, type, other,
                                     communicator_, stream));
      case Exchange::Kind::all_to_all: return swap_parts(call, 0, size_);
      case Exchange::Kind::send_receive:
        return other == rank_ ? copy_within(gpu_, input, output) : swap_parts(call, other, 1);
    }
  }

  // One part with each of so many ranks.
  void swap_parts(const Exchange& call, int first, int ranks) {
    const Index part = call.input.elements / ranks;
    const ncclDataType_t type = nccl_type(call.input.type);
    CHECKED(ncclGroupStart());
    for (int i = 0; i < ranks; ++i) {
      const Index offset = i * part * size_of(call.input.type);
      CHECKED(ncclSend(call.input.as<std::byte>() + offset, part, type, first + i, communicator_,
                       gpu_.stream()));
      CHECKED(ncclRecv(call.output.as<std::byte>() + offset, part, type, first + i, communicator_,
                       gpu_.stream()));
    }
    CHECKED(ncclGroupEnd());
  }

  Gpu& gpu_;
  int rank_;
  int size_;
  Markers* markers_;
  Stream stream_;
  ncclComm_t communicator_ = nullptr;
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

  void all_reduce(int /*bucket*/, TensorView input, TensorView output) override {
    copy_within(gpu_, input, output);
  }
  void exchange(const Exchange& call) override { copy_within(gpu_, call.input, call.output); }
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
