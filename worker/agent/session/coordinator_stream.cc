#include "worker/agent/session/coordinator_stream.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "proto/control.grpc.pb.h"
#include "proto/grpc_setup.h"
#include "proto/protocol.h"
#include "worker/agent/session/event_batcher.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The coordinator answers a farewell by ending the stream.
constexpr auto kLeaveTimeout = 1s;

}  // namespace

class CoordinatorStream::Stream {
 public:
  Stream(const Connection& connection, const std::string& run_id, std::stop_token stop,
         bool announces_leaving)
      : stub_(pb::Coordinator::NewStub(connection.channel())),
        says_farewell_(announces_leaving),
        stop_(std::move(stop)) {
    connection.authorise(context_);
    if (!run_id.empty()) context_.AddMetadata(kRunKey, run_id);
    stream_ = stub_->Work(&context_);
    if (!says_farewell_) cancel_.emplace(stop_, [this] { context_.TryCancel(); });
    timer_ = std::thread([this] { keep_time(); });
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  ~Stream() {
    context_.TryCancel();
    stop_writing();
  }

  void post(pb::WorkerEvent event) {
    const std::lock_guard lock(writing_);
    {
      const std::lock_guard inner(mutex_);
      const Clock::time_point before = batcher_.due();
      const Clock::time_point now = Clock::now();
      batcher_.post(std::move(event), now);
      if (batcher_.due() > now && batcher_.due() < before) changed_.notify_all();
    }
    write_if_due();
  }

  std::optional<pb::WorkerCommand> next() {
    while (taken_ == batch_.commands_size()) {
      pb::WorkerCommand message;
      if (!stream_->Read(&message)) return std::nullopt;
      taken_ = 0;
      batch_.Clear();
      if (message.command_case() != pb::WorkerCommand::kBatch) {
        batch_.add_commands()->Swap(&message);
      } else if (!batch_.ParseFromString(message.batch())) {
        throw std::runtime_error("the coordinator sent a damaged message");
      }
    }
    pb::WorkerCommand command = std::move(*batch_.mutable_commands(taken_++));
    const std::lock_guard lock(mutex_);
    batcher_.note(command);
    return command;
  }

  void finish() {
    stop_writing();
    const grpc::Status status = stream_->Finish();
    if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) throw WrongToken();
    if (status.ok()) return;
    const auto& metadata = context_.GetServerInitialMetadata();
    const auto host = metadata.find(kHostKey);
    const std::string place = host == metadata.end()
                                  ? ""
                                  : " on " + std::string(host->second.data(), host->second.size());
    throw std::runtime_error("lost the coordinator" + place + ": " + status.error_message());
  }

 private:
  // The caller holds `writing_`. A write fails when the stream is over, which the reader learns
  // too.
  void write_if_due() {
    std::unique_lock lock(mutex_);
    if (over_ || batcher_.due() > Clock::now()) return;
    const pb::WorkerEvent message = batcher_.take();
    lock.unlock();
    stream_->Write(message);
  }

  void keep_time() {
    std::unique_lock lock(mutex_);
    while (!over_ && !stop_.stop_requested()) {
      const Clock::time_point due = std::min(batcher_.due(), Clock::now() + 1h);
      changed_.wait_until(lock, stop_, due, [&] { return over_ || batcher_.due() < due; });
      lock.unlock();
      {
        const std::lock_guard outer(writing_);
        write_if_due();
      }
      lock.lock();
    }
    if (over_ || !says_farewell_) return;
    lock.unlock();
    pb::WorkerEvent farewell;
    farewell.set_leaving("was told to end");
    post(farewell);
    lock.lock();
    if (!changed_.wait_for(lock, kLeaveTimeout, [&] { return over_; })) context_.TryCancel();
  }

  void stop_writing() {
    {
      const std::lock_guard lock(mutex_);
      over_ = true;
      changed_.notify_all();
    }
    if (timer_.joinable()) timer_.join();
  }

  std::unique_ptr<pb::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<pb::WorkerEvent, pb::WorkerCommand>> stream_;
  bool says_farewell_;
  std::stop_token stop_;
  std::optional<std::stop_callback<std::function<void()>>> cancel_;
  pb::Commands batch_;  // The reader's, with how many of them it has passed on.
  int taken_ = 0;
  std::mutex writing_;  // Keeps messages in order. It is taken before the next.
  std::mutex mutex_;    // Guards the next two; a slow write must not hold up the reader.
  EventBatcher batcher_;
  bool over_ = false;
  std::condition_variable_any changed_;
  std::thread timer_;
};

CoordinatorStream::CoordinatorStream(const Connection& connection, const std::string& run_id,
                                     const std::stop_token& stop, bool announces_leaving)
    : stream_(std::make_unique<Stream>(connection, run_id, stop, announces_leaving)) {}

CoordinatorStream::~CoordinatorStream() = default;

void CoordinatorStream::post(pb::WorkerEvent event) { stream_->post(std::move(event)); }

std::optional<pb::WorkerCommand> CoordinatorStream::next() { return stream_->next(); }

void CoordinatorStream::finish() { stream_->finish(); }

}  // namespace shakedown
