#include "worker/replica/cuda/nccl_collective.h"

#include <vector>

#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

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

// Only close() releases the communicator. With a peer gone that could hang, as can ncclCommAbort;
// a replica in that state is killed instead.
class NcclCollective : public Collective {
 public:
  NcclCollective(Gpu& gpu, int rank, int size, Rendezvous& rendezvous, Markers* markers)
      : gpu_(gpu), markers_(markers), stream_(urgent_stream()) {
    CHECKED(ncclCommInitRank(&communicator_, size, agree_on_id(rank, rendezvous), rank));
  }

  void send(int bucket, TensorView input, TensorView output) override {
    while (std::ssize(summed_) <= bucket) summed_.push_back(make_event());
    CHECKED(cudaEventRecord(filled_.get(), gpu_.stream()));
    CHECKED(cudaStreamWaitEvent(stream_.get(), filled_.get()));
    mark({&markers_->collectives_begun, ++count_});
    CHECKED(ncclAllReduce(input.data, output.data, input.elements, ncclUint32, ncclSum,
                          communicator_, stream_.get()));
    mark({&markers_->collectives_finished, count_});
    CHECKED(cudaEventRecord(summed_[bucket].get(), stream_.get()));
  }

  void receive(int bucket) override {
    CHECKED(cudaStreamWaitEvent(gpu_.stream(), summed_[bucket].get()));
  }

  void check() override {
    ncclResult_t status = ncclSuccess;
    CHECKED(ncclCommGetAsyncError(communicator_, &status));
    shakedown::check(status, "ncclCommGetAsyncError");
  }

  void close() override { CHECKED(ncclCommDestroy(communicator_)); }

 private:
  void mark(MarkerWrite write) { launch_probes({}, write, gpu_.multiprocessors(), stream_.get()); }

  Gpu& gpu_;
  Markers* markers_;
  Stream stream_;
  ncclComm_t communicator_ = nullptr;
  Event filled_ = make_event();
  std::vector<Event> summed_;  // For each bucket.
  std::uint64_t count_ = 0;
};

// The sum over one replica is a copy, which is not worth loading NCCL's kernels for.
class LoneCollective : public Collective {
 public:
  explicit LoneCollective(Gpu& gpu) : gpu_(gpu) {}

  void send(int /*bucket*/, TensorView input, TensorView output) override {
    CHECKED(cudaMemcpyAsync(output.data, input.data, input.elements * size_of(input.type),
                            cudaMemcpyDeviceToDevice, gpu_.stream()));
  }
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
