// A network for NCCL_NET_PLUGIN, over loopback, that mistreats what one replica sends to another.
// It knows a replica by the number in its NCCL_HOSTID, so a fault stays with the pair in any group.
//
//   BAD_NETWORK        corrupt: flips a bit of each message    delay: holds each back for 20 ms
//                      cut: loses them without a word          reset: fails, as after its retries
//   BAD_NETWORK_PATHS  From whom to whom, as in "1>2 2>1"
//   BAD_NETWORK_AFTER  So many bytes of each connection pass first
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <list>
#include <string>

#include "base/file_descriptor.h"
#include "tests/gpu/network_plugin.h"

namespace shakedown {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kDelay{20};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

long own_replica() {
  const std::string id = variable("NCCL_HOSTID");
  return std::strtol(id.substr(id.find('-') + 1).c_str(), nullptr, 10);
}

struct Handle {
  sockaddr_in address;
  long replica;
};
static_assert(sizeof(Handle) <= kNetworkHandleBytes);

struct End;

// On the wire it is its size and then its bytes.
struct Message {
  End* end = nullptr;
  char* data = nullptr;
  int room = 0;
  int bytes = 0;
  std::size_t moved = 0;
  std::string fault;
  std::string spoilt;  // A copy, for the sender's memory must stay as it is.
  Clock::time_point due;

  bool is_done() const { return moved == sizeof bytes + bytes; }
};

struct End {
  FileDescriptor socket;
  bool sends = false;
  std::string fault;
  long spared_bytes = 0;
  std::list<Message> messages;

  int advance(Message& message) const {
    if (message.fault == "reset") return kNetworkRemoteError;
    if (message.fault == "cut" || Clock::now() < message.due) return kNetworkOk;
    while (!message.is_done()) {
      constexpr std::size_t kHead = sizeof message.bytes;
      const bool in_head = message.moved < kHead;
      if (!in_head && message.bytes > message.room) return kNetworkSystemError;
      char* at = in_head ? reinterpret_cast<char*>(&message.bytes) + message.moved
                         : message.data + (message.moved - kHead);
      const std::size_t left = kHead + (in_head ? 0 : message.bytes) - message.moved;
      const ssize_t count = sends ? ::send(socket.get(), at, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(socket.get(), at, left, MSG_DONTWAIT);
      if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
      if (count <= 0) return kNetworkRemoteError;
      message.moved += count;
    }
    return kNetworkOk;
  }
};

int describe(int /*adapter*/, NetworkAdapter* described) {
  *described = {.name = "loopback", .megabits = 10'000, .most_connections = 65'536};
  return kNetworkOk;
}

int listen(int /*adapter*/, void* handle, void** listener) {
  FileDescriptor own(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  Handle told{{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}, own_replica()};
  auto* address = reinterpret_cast<sockaddr*>(&told.address);
  socklen_t length = sizeof told.address;
  if (bind(own.get(), address, length) != 0 || ::listen(own.get(), 1) != 0 ||
      getsockname(own.get(), address, &length) != 0)
    return kNetworkSystemError;
  std::memcpy(handle, &told, sizeof told);
  *listener = new End{std::move(own)};
  return kNetworkOk;
}

// On loopback the kernel answers at once, whether or not the listener is accepting.
int connect(int /*adapter*/, void* handle, void** sender, void** /*offload*/) {
  Handle told{};
  std::memcpy(&told, handle, sizeof told);
  FileDescriptor own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      ::connect(own.get(), reinterpret_cast<sockaddr*>(&told.address), sizeof told.address) != 0)
    return kNetworkRemoteError;
  const std::string path =
      " " + std::to_string(own_replica()) + ">" + std::to_string(told.replica) + " ";
  const bool struck = (" " + variable("BAD_NETWORK_PATHS") + " ").find(path) != std::string::npos;
  *sender = new End{std::move(own), true, struck ? variable("BAD_NETWORK") : "",
                    std::strtol(variable("BAD_NETWORK_AFTER").c_str(), nullptr, 10)};
  return kNetworkOk;
}

int accept(void* listener, void** receiver, void** /*offload*/) {
  FileDescriptor own(
      accept4(static_cast<End*>(listener)->socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!own && errno != EAGAIN && errno != EINTR) return kNetworkSystemError;
  *receiver = own ? new End{std::move(own)} : nullptr;
  return kNetworkOk;
}

int send(void* sender, void* data, int bytes, int /*tag*/, void* /*pinned*/, void** request) {
  auto* end = static_cast<End*>(sender);
  Message& message =
      end->messages.emplace_back(Message{end, static_cast<char*>(data), bytes, bytes});
  *request = &message;
  end->spared_bytes -= bytes;
  if (end->spared_bytes >= 0) return kNetworkOk;
  message.fault = end->fault;
  if (message.fault == "delay") message.due = Clock::now() + kDelay;
  // The first four bytes are data in each of NCCL's protocols, and no sum rounds this bit away.
  if (message.fault == "corrupt" && bytes >= 4) {
    message.data = message.spoilt.assign(message.data, bytes).data();
    message.data[2] ^= 0x40;
  }
  return kNetworkOk;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the types are NCCL's.
int receive(void* receiver, int /*count*/, void** data, int* bytes, int* /*tags*/,
            void** /*pinned*/, void** request) {
  auto* end = static_cast<End*>(receiver);
  *request = &end->messages.emplace_back(Message{end, static_cast<char*>(data[0]), bytes[0]});
  return kNetworkOk;
}

int test(void* request, int* done, int* bytes) {
  const auto* asked = static_cast<Message*>(request);
  End& end = *asked->end;
  *done = 0;
  for (Message& message : end.messages) {
    if (const int status = end.advance(message); status != kNetworkOk) return status;
    if (!message.is_done()) return kNetworkOk;
    if (&message == asked) break;
  }
  *done = 1;
  if (bytes != nullptr) *bytes = asked->bytes;
  end.messages.remove_if([&](const Message& message) { return &message == asked; });
  return kNetworkOk;
}

int close(void* end) {
  delete static_cast<End*>(end);
  return kNetworkOk;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NCCL looks for this name.
extern "C" const NetworkPlugin ncclNetPlugin_v8 = {
    .name = "Bad",
    .start = [](void*) -> int { return kNetworkOk; },
    .count_adapters = [](int* count) -> int {
      *count = 1;
      return kNetworkOk;
    },
    .describe = describe,
    .listen = listen,
    .connect = connect,
    .accept = accept,
    .pin = [](void*, void*, std::size_t, int, void**) -> int { return kNetworkOk; },
    .unpin = [](void*, void*) -> int { return kNetworkOk; },
    .send = send,
    .receive = receive,
    .test = test,
    .close_sender = close,
    .close_receiver = close,
    .close_listener = close};

}  // namespace shakedown
