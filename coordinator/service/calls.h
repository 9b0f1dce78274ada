// What the gRPC services share.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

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

}  // namespace shakedown
