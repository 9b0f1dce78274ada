#include "worker/ipc/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>

#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr timeval kStallLimit{.tv_sec = 5, .tv_usec = 0};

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

Channel::Pair Channel::open_pair() {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  Pair pair{Channel(FileDescriptor(ends[0])), FileDescriptor(ends[1])};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    check_system(setsockopt(ends[0], SOL_SOCKET, option, &kStallLimit, sizeof kStallLimit),
                 "setsockopt");
  }
  return pair;
}

bool Channel::send(const google::protobuf::MessageLite& message) const {
  const std::string bytes = message.SerializeAsString();
  const auto size = static_cast<std::uint32_t>(bytes.size());
  return send_all(socket_.get(), &size, sizeof size) && send_all(socket_.get(), bytes.data(), size);
}

bool Channel::receive(google::protobuf::MessageLite& message) const {
  std::uint32_t size = 0;
  if (!receive_all(socket_.get(), &size, sizeof size) || size > kMaxMessageBytes) return false;
  std::string bytes(size, '\0');
  return receive_all(socket_.get(), bytes.data(), size) && message.ParseFromString(bytes);
}

bool Channel::readable(int within_ms) const {
  pollfd waiting{socket_.get(), POLLIN, 0};
  return poll(&waiting, 1, within_ms) > 0;
}

}  // namespace shakedown
