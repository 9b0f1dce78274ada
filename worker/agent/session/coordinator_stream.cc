#include "worker/agent/session/coordinator_stream.h"

#include <grpcpp/channel.h>

#include "base/clock.h"
#include "proto/grpc_setup.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

// The coordinator answers a farewell by ending the stream.
constexpr auto kLeaveTimeout = 1s;

}  // namespace

CoordinatorStream::CoordinatorStream(const Connection& connection, const std::string& run_id,
                                     std::stop_token stop, bool announces_leaving)
    : stub_(pb::Coordinator::NewStub(connection.channel())),
      announces_leaving_(announces_leaving),
      stop_(std::move(stop)) {
  connection.authorise(context_);
  if (!run_id.empty()) context_.AddMetadata(kRunKey, run_id);
  stream_ = stub_->Work(&context_);
  if (!announces_leaving_) cancel_.emplace(stop_, [this] { context_.TryCancel(); });
  timer_ = std::thread([this] { keep_time(); });
}

CoordinatorStream::~CoordinatorStream() {
  context_.TryCancel();
  stop_writing();
}

void CoordinatorStream::post(pb::WorkerEvent event) {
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

std::optional<pb::WorkerCommand> CoordinatorStream::next() {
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

void CoordinatorStream::finish() {
  stop_writing();
  const grpc::Status status = stream_->Finish();
  if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) throw WrongToken();
  if (status.ok()) return;
  const auto& metadata = context_.GetServerInitialMetadata();
  const auto host = metadata.find(kHostKey);
  const std::string place =
      host == metadata.end() ? "" : " on " + std::string(host->second.data(), host->second.size());
  throw std::runtime_error("lost the coordinator" + place + ": " + status.error_message());
}

// The caller holds `writing_`. A write fails when the stream is over, which the reader learns
// too.
void CoordinatorStream::write_if_due() {
  std::unique_lock lock(mutex_);
  if (over_ || batcher_.due() > Clock::now()) return;
  const pb::WorkerEvent message = batcher_.take();
  lock.unlock();
  stream_->Write(message);
}

void CoordinatorStream::keep_time() {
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
  if (over_ || !announces_leaving_) return;
  lock.unlock();
  pb::WorkerEvent farewell;
  farewell.set_leaving("was told to end");
  post(farewell);
  lock.lock();
  if (!changed_.wait_for(lock, kLeaveTimeout, [&] { return over_; })) context_.TryCancel();
}

void CoordinatorStream::stop_writing() {
  {
    const std::lock_guard lock(mutex_);
    over_ = true;
    changed_.notify_all();
  }
  if (timer_.joinable()) timer_.join();
}

}  // namespace shakedown
