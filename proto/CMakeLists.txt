set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
file(GLOB all_protos CONFIGURE_DEPENDS *.proto)

# Appends to `sources` the C++ that protoc writes for ROOT/NAME.proto with a generator (cpp or grpc).
function(generate sources root name generator suffix)
  set(stem "${generated}/${name}.${suffix}")
  add_custom_command(
    OUTPUT "${stem}.cc" "${stem}.h"
    COMMAND protobuf::protoc --experimental_allow_proto3_optional -I "${root}"
            "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}" "--${generator}_out=${generated}"
            "${root}/${name}.proto"
    DEPENDS ${all_protos}
    VERBATIM)
  set_source_files_properties("${stem}.cc" PROPERTIES COMPILE_OPTIONS -w)
  set(${sources} ${${sources}} "${stem}.cc" PARENT_SCOPE)
endfunction()

foreach(name workload gpu_models topology health report fault replica control service fleet job)
  generate(messages "${PROJECT_SOURCE_DIR}" proto/${name} cpp pb)
endforeach()
shakedown_library(messages SOURCES ${messages} LINKS base protobuf::libprotobuf)
target_include_directories(messages SYSTEM PUBLIC "${generated}")

# Apart from the messages, so that the replica programs do not link gRPC.
foreach(name control service fleet)
  generate(stubs "${PROJECT_SOURCE_DIR}" proto/${name} grpc grpc.pb)
endforeach()
generate(stubs "${GRPC_PROTO_DIR}" grpc/health/v1/health cpp pb)
generate(stubs "${GRPC_PROTO_DIR}" grpc/reflection/v1alpha/reflection cpp pb)
generate(stubs "${GRPC_PROTO_DIR}" grpc/reflection/v1alpha/reflection grpc grpc.pb)
shakedown_library(stubs SOURCES ${stubs} LINKS messages PkgConfig::GRPC)
optimise_for_size(stubs)

file(CONFIGURE OUTPUT "${generated}/proto/version.h" CONTENT [[
#pragma once
namespace shakedown {
inline constexpr const char* kVersion = "@PROJECT_VERSION@";
}
]] @ONLY)
