#pragma once

#include <memory>
#include <string>

namespace grpc {
class CallbackGenericService;
}

namespace shakedown {

class RunQueries;

// The service Runs of service.proto. It takes the calls untyped, so that it can check a token
// before it reads a request: the typed service would first receive and parse whatever anyone sends.
std::unique_ptr<grpc::CallbackGenericService> make_client_service(std::string token,
                                                                  RunQueries& queries);

}  // namespace shakedown
