#include "coordinator/fleet/worker_streams.h"

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "proto/grpc_setup.h"

namespace shakedown {
namespace {

// A worker that is this far ahead of the reader is not read from until the reader has caught up.
constexpr int kMostUnread = 64;

}  // namespace

// What gRPC's threads share with the reader's.
struct WorkerStreams::Shared {
  // Calls `work` with the session of that stream, unless it has ended.
  template <class Work>
  void with(int stream, Work work) {
    if (const auto found = sessions.find(stream); found != sessions.end()) work(*found->second);
  }

  std::mutex mutex;  // Guards the rest, and every session.
  std::condition_variable arrived;
  std::deque<Event> events;
  std::unordered_map<int, Session*> sessions;
  std::vector<int> paused;
  std::uint64_t takes = 0;
  std::string host;
  int streams = 0;
  bool closed = false;
};

// One worker's stream. It deletes itself when gRPC is done with it. The caller holds the mutex,
// except of the On... methods.
class WorkerStreams::Session : public Reactor {
 public:
  Session(std::shared_ptr<Shared> shared, grpc::CallbackServerContext& context)
      : shared_(std::move(shared)), context_(context), stream_(shared_->streams++) {
    shared_->sessions[stream_] = this;
    if (!shared_->host.empty()) {
      context_.AddInitialMetadata(kHostKey, shared_->host);
      StartSendInitialMetadata();
    }
    read();
  }

  void read() {
    if (!ending_) StartRead(&incoming_);
  }

  // It writes without the lock, which that write's completion needs. With a command queued, the
  // session cannot end meanwhile.
  void send(pb::WorkerCommand command, std::unique_lock<std::mutex>& lock) {
    if (ending_) return;
    const pb::WorkerCommand& queued = outgoing_.emplace_back(std::move(command));
    if (outgoing_.size() > 1) return;
    lock.unlock();
    StartWrite(&queued);
  }

  // After the commands that are still queued.
  void end() {
    if (!std::exchange(ending_, true) && outgoing_.empty()) Finish(grpc::Status::OK);
  }

  void cancel() { context_.TryCancel(); }

  void OnReadDone(bool ok) override {
    const std::lock_guard lock(shared_->mutex);
    shared_->events.push_back({stream_, ok ? std::optional(std::move(incoming_)) : std::nullopt});
    shared_->arrived.notify_one();
    if (!ok) return end();
    if (std::exchange(take_, shared_->takes) != shared_->takes) unread_ = 0;
    ++unread_ < kMostUnread ? read() : shared_->paused.push_back(stream_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(shared_->mutex);
    outgoing_.pop_front();
    if (!ok) outgoing_.clear();
    if (!outgoing_.empty()) return StartWrite(&outgoing_.front());
    if (ending_) Finish(grpc::Status::OK);
  }

  void OnDone() override {
    {
      const std::lock_guard lock(shared_->mutex);
      shared_->sessions.erase(stream_);
    }
    delete this;
  }

 private:
  std::shared_ptr<Shared> shared_;
  grpc::CallbackServerContext& context_;
  int stream_;
  pb::WorkerEvent incoming_;
  std::deque<pb::WorkerCommand> outgoing_;  // The first is being written.
  std::uint64_t take_ = 0;                  // Since this one, so many events have come.
  int unread_ = 0;
  bool ending_ = false;
};

WorkerStreams::WorkerStreams(int port) : port_(port), shared_(std::make_shared<Shared>()) {}

void WorkerStreams::introduce_as(const std::string& host) {
  constexpr std::size_t kLongestHostName = 255;  // gRPC refuses long metadata.
  const std::lock_guard lock(shared_->mutex);
  shared_->host = host.substr(0, kLongestHostName);
}

WorkerStreams::Reactor* WorkerStreams::adopt(grpc::CallbackServerContext& context) {
  const std::lock_guard lock(shared_->mutex);
  return shared_->closed ? nullptr : new Session(shared_, context);
}

void WorkerStreams::close() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  for (const auto& [stream, session] : shared_->sessions) session->end();
}

void WorkerStreams::break_off() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  for (const auto& [stream, session] : shared_->sessions) session->cancel();
}

void WorkerStreams::send(int stream, pb::WorkerCommand command) {
  std::unique_lock lock(shared_->mutex);
  shared_->with(stream, [&](Session& session) { session.send(std::move(command), lock); });
}

void WorkerStreams::end(int stream) {
  const std::lock_guard lock(shared_->mutex);
  shared_->with(stream, [](Session& session) { session.end(); });
}

void WorkerStreams::cancel(int stream) {
  const std::lock_guard lock(shared_->mutex);
  shared_->with(stream, [](Session& session) { session.cancel(); });
}

std::deque<WorkerStreams::Event> WorkerStreams::take(std::chrono::milliseconds most) {
  std::unique_lock lock(shared_->mutex);
  shared_->arrived.wait_for(lock, most, [&] { return !shared_->events.empty(); });
  ++shared_->takes;
  for (const int stream : std::exchange(shared_->paused, {}))
    shared_->with(stream, [](Session& session) { session.read(); });
  return std::exchange(shared_->events, {});
}

}  // namespace shakedown
