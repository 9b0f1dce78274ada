// The gRPC services for clients, and what they share with that for workers.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <string>

#include "coordinator/queries/access.h"
#include "proto/protocol.h"

namespace shakedown {

inline std::string metadata(const grpc::CallbackServerContext& call, const char* key) {
  const auto found = call.client_metadata().find(key);
  if (found == call.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

inline bool is_authorised(const grpc::CallbackServerContext& call, const std::string& token) {
  return is_authorised(metadata(call, kTokenKey), token);
}

inline grpc::Status wrong_token() {
  return {grpc::StatusCode::UNAUTHENTICATED, "a wrong or missing token"};
}

// Ends a stream at once.
template <class Reactor>
class Refusal : public Reactor {
 public:
  explicit Refusal(const grpc::Status& status) { this->Finish(status); }
  void OnDone() override { delete this; }
};

class RunQueries;

// The services Runs and Hosts. It takes the calls untyped, so that it can check a token
// before it reads a request: the typed service would first receive and parse whatever anyone sends.
std::unique_ptr<grpc::CallbackGenericService> make_client_service(std::string token,
                                                                  RunQueries& queries);

// gRPC's reflection service, for clients with the token. The library's own cannot be guarded.
std::unique_ptr<grpc::Service> make_reflection(std::string token);

}  // namespace shakedown
