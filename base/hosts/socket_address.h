#pragma once

#include <sys/socket.h>

#include <string>

#include "base/file_descriptor.h"

namespace shakedown {

// An address of either family and a port, as the system's calls take them.
class SocketAddress {
 public:
  // The address is in numbers. Throws std::runtime_error if it is not.
  SocketAddress(const std::string& address, int port);
  // Of the family AF_INET or AF_INET6.
  explicit SocketAddress(const sockaddr& given);
  // A socket's own end. Throws std::system_error.
  static SocketAddress of(const FileDescriptor& socket);

  // A socket of its family; or none, and errno says why.
  FileDescriptor open(int type) const;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const;
  std::string address() const;  // Canonical.
  int port() const;

 private:
  sockaddr_storage storage_{};
};

}  // namespace shakedown
