#include "worker/ipc/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "proto/protocol.h"

namespace shakedown {
namespace {

using Size = std::uint32_t;  // Of a message, and sent before it.

std::string frame(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<Size>(message.ByteSizeLong());
  std::string bytes(reinterpret_cast<const char*>(&size), sizeof size);
  message.AppendToString(&bytes);
  return bytes;
}

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

// Repeats `transfer(bytes done)` until `size` bytes have moved.
template <class Transfer>
bool transfer_all(std::size_t size, Transfer transfer) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = transfer(done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

bool send_all(int socket, const void* data, std::size_t size) {
  return transfer_all(size, [&](std::size_t done) {
    return ::send(socket, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, void* data, std::size_t size) {
  return transfer_all(size, [&](std::size_t done) {
    return recv(socket, static_cast<char*>(data) + done, size - done, 0);
  });
}

}  // namespace

bool Channel::send(const google::protobuf::MessageLite& message) const {
  const std::string bytes = frame(message);
  return send_all(socket_.get(), bytes.data(), bytes.size());
}

bool Channel::receive(google::protobuf::MessageLite& message) const {
  Size size = 0;
  if (!receive_all(socket_.get(), &size, sizeof size) || size > kMaxMessageBytes) return false;
  std::string bytes(size, '\0');
  return receive_all(socket_.get(), bytes.data(), size) && message.ParseFromString(bytes);
}

bool Channel::readable(int within_ms) const {
  pollfd waiting{socket_.get(), POLLIN, 0};
  return poll(&waiting, 1, within_ms) > 0;
}

WorkerChannel::WorkerChannel() {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  socket_ = FileDescriptor(ends[0]);
  replica_end_ = FileDescriptor(ends[1]);
}

void WorkerChannel::send(const google::protobuf::MessageLite& message) {
  {
    const std::lock_guard lock(mutex_);
    outgoing_ += frame(message);
  }
  flush();
}

bool WorkerChannel::flush() {
  const std::lock_guard lock(mutex_);
  if (outgoing_.empty()) return true;
  const ssize_t count =
      ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (count >= 0) outgoing_.erase(0, count);
  // A replica that is gone is found by its exit.
  if (count < 0 && !must_wait()) outgoing_.clear();
  return outgoing_.empty();
}

void WorkerChannel::close_for_sending() const { shutdown(socket_.get(), SHUT_WR); }

bool WorkerChannel::receive(google::protobuf::MessageLite& message) {
  while (!ended_) {
    Size size = 0;
    if (incoming_.size() >= sizeof size) std::memcpy(&size, incoming_.data(), sizeof size);
    if (incoming_.size() >= sizeof size + size) {
      ended_ = !message.ParseFromArray(incoming_.data() + sizeof size, static_cast<int>(size));
      incoming_.erase(0, sizeof size + size);
      return !ended_;
    }
    std::array<char, 65536> buffer;  // NOLINT(*-member-init): recv fills it.
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && must_wait()) break;
    ended_ = count <= 0 || size > kMaxMessageBytes;
    if (!ended_) incoming_.append(buffer.data(), count);
  }
  return false;
}

}  // namespace shakedown
