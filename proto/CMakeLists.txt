set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
file(GLOB all_protos CONFIGURE_DEPENDS *.proto)

# Appends to `sources` the C++ that protoc writes for NAME.proto with a generator (cpp or grpc).
function(generate sources name generator suffix)
  set(stem "${generated}/proto/${name}.${suffix}")
  add_custom_command(
    OUTPUT "${stem}.cc" "${stem}.h"
    COMMAND protobuf::protoc --experimental_allow_proto3_optional -I "${PROJECT_SOURCE_DIR}"
            "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}" "--${generator}_out=${generated}"
            "${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto"
    DEPENDS ${all_protos}
    VERBATIM)
  set_source_files_properties("${stem}.cc" PROPERTIES COMPILE_OPTIONS -w)
  set(${sources} ${${sources}} "${stem}.cc" PARENT_SCOPE)
endfunction()

foreach(name workload health report fault replica control)
  generate(messages ${name} cpp pb)
endforeach()
shakedown_library(messages SOURCES ${messages} LINKS protobuf::libprotobuf fmt::fmt)
target_include_directories(messages SYSTEM PUBLIC "${generated}")

# Apart from the messages, so that the replica programs do not link gRPC.
generate(service control grpc grpc.pb)
shakedown_library(service SOURCES ${service} LINKS messages PkgConfig::GRPC)

file(CONFIGURE OUTPUT "${generated}/proto/version.h" CONTENT [[
#pragma once
namespace shakedown {
inline constexpr const char* kVersion = "@PROJECT_VERSION@";
}
]] @ONLY)
