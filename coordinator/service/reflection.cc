#include <google/protobuf/descriptor.pb.h>
#include <grpc/health/v1/health.pb.h>
#include <grpc/reflection/v1alpha/reflection.grpc.pb.h>

#include <algorithm>
#include <vector>

#include "coordinator/service/calls.h"

namespace shakedown {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
using Response = grpc::reflection::v1alpha::ServerReflectionResponse;
using ReflectionReactor = grpc::ServerBidiReactor<Request, Response>;

// With all that it imports.
void describe(const FileDescriptor* file, Response& response) {
  if (file == nullptr) {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("not found");
    return;
  }
  std::vector<const FileDescriptor*> files = {file};
  for (std::size_t next = 0; next < files.size(); ++next) {
    google::protobuf::FileDescriptorProto description;
    files[next]->CopyTo(&description);
    files[next]->CopyJsonNameTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const FileDescriptor* imported = files[next]->dependency(i);
      if (std::ranges::count(files, imported) == 0) files.push_back(imported);
    }
  }
}

Response answer(const Request& request) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  Response response;
  *response.mutable_original_request() = request;
  switch (request.message_request_case()) {
    case Request::kListServices:
      // Naming the health service by its descriptor is what links that into the program.
      for (const std::string& name :
           {std::string("shakedown.v1.Coordinator"), std::string("shakedown.v1.Runs"),
            std::string("shakedown.v1.Hosts"),
            std::string(grpc::health::v1::HealthCheckRequest::descriptor()
                            ->file()
                            ->service(0)
                            ->full_name()),
            std::string(Request::descriptor()->file()->service(0)->full_name())})
        response.mutable_list_services_response()->add_service()->set_name(name);
      break;
    case Request::kFileByFilename:
      describe(pool.FindFileByName(request.file_by_filename()), response);
      break;
    case Request::kFileContainingSymbol:
      describe(pool.FindFileContainingSymbol(request.file_containing_symbol()), response);
      break;
    case Request::kAllExtensionNumbersOfType:  // There are none.
      response.mutable_all_extension_numbers_response()->set_base_type_name(
          request.all_extension_numbers_of_type());
      break;
    default: describe(nullptr, response);
  }
  return response;
}

class ReflectionStream : public ReflectionReactor {
 public:
  ReflectionStream() { StartRead(&request_); }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    response_ = answer(request_);
    StartWrite(&response_);
  }
  void OnWriteDone(bool ok) override {
    ok ? StartRead(&request_) : Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

 private:
  Request request_;
  Response response_;
};

class Reflection : public grpc::reflection::v1alpha::ServerReflection::CallbackService {
 public:
  explicit Reflection(std::string token) : token_(std::move(token)) {}

  ReflectionReactor* ServerReflectionInfo(grpc::CallbackServerContext* call) override {
    if (!is_authorised(*call, token_)) return new Refusal<ReflectionReactor>(wrong_token());
    return new ReflectionStream;
  }

 private:
  std::string token_;
};

}  // namespace

std::unique_ptr<grpc::Service> make_reflection(std::string token) {
  return std::make_unique<Reflection>(std::move(token));
}

}  // namespace shakedown
