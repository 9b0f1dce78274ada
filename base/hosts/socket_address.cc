#include "base/hosts/socket_address.h"

#include <arpa/inet.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "base/hosts/ip_address.h"
#include "base/text.h"

namespace shakedown {
namespace {

template <class Form>
Form read_as(const sockaddr_storage& storage) {
  Form form{};
  std::memcpy(&form, &storage, sizeof form);
  return form;
}

}  // namespace

SocketAddress::SocketAddress(const std::string& address, int port) {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (inet_pton(AF_INET, address.c_str(), &four.sin_addr) == 1) {
    std::memcpy(&storage_, &four, sizeof four);
  } else if (inet_pton(AF_INET6, address.c_str(), &six.sin6_addr) == 1) {
    std::memcpy(&storage_, &six, sizeof six);
  } else {
    throw std::runtime_error(quote(address) + " is not an IP address");
  }
}

SocketAddress::SocketAddress(const sockaddr& given) {
  storage_.ss_family = given.sa_family;
  std::memcpy(&storage_, &given, size());
}

SocketAddress SocketAddress::of(const FileDescriptor& socket) {
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  check_system(getsockname(socket.get(), own, &size), "getsockname");
  return SocketAddress(*own);
}

FileDescriptor SocketAddress::open(int type) const {
  return FileDescriptor(socket(storage_.ss_family, type | SOCK_CLOEXEC, 0));
}

socklen_t SocketAddress::size() const {
  return storage_.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::string SocketAddress::address() const {
  const auto four = read_as<sockaddr_in>(storage_);
  const auto six = read_as<sockaddr_in6>(storage_);
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (storage_.ss_family == AF_INET)
    return inet_ntop(AF_INET, &four.sin_addr, text.data(), text.size());
  inet_ntop(AF_INET6, &six.sin6_addr, text.data(), text.size());
  return canonical_address(text.data()).value_or("");
}

int SocketAddress::port() const {
  return ntohs(storage_.ss_family == AF_INET ? read_as<sockaddr_in>(storage_).sin_port
                                             : read_as<sockaddr_in6>(storage_).sin6_port);
}

}  // namespace shakedown
