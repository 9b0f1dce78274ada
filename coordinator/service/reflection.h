#pragma once

#include <memory>
#include <string>

namespace grpc {
class Service;
}

namespace shakedown {

// gRPC's reflection service, for clients with the token. The library's own cannot be guarded.
std::unique_ptr<grpc::Service> make_reflection(std::string token);

}  // namespace shakedown
