shakedown_library(cli
  FOLDERS flags about console launch watch commands
  LINKS agent logs service)
shakedown_program(shakedown
  DIRECTORY "${SHAKEDOWN_BIN_DIR}" SOURCES main.cc LINKS allocator cli CLI11::CLI11)
optimise_for_size(cli shakedown)

add_dependencies(shakedown shakedown-mpi shakedown-replica-cpu)
if(SHAKEDOWN_HAS_CUDA)
  add_dependencies(shakedown shakedown-replica-cuda)
endif()

# With the program, so that whatever has built that can be installed.
add_custom_command(TARGET shakedown POST_BUILD
  COMMAND sh -c "\"$0\" --manual >\"$1\"" $<TARGET_FILE:shakedown> "${PROJECT_BINARY_DIR}/shakedown.1"
  BYPRODUCTS "${PROJECT_BINARY_DIR}/shakedown.1" VERBATIM)

# `import` and `watch` find their Python packages where those will be installed.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/shakedown")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python" "${PROJECT_BINARY_DIR}/share/shakedown/python" SYMBOLIC)

# For --version.
set(built_with "compiler\\t${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(SHAKEDOWN_HAS_CUDA)
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "([0-9]+).*" "sm_\\1" OUTPUT_VARIABLE gpus)
  list(JOIN gpus " " gpus)
  list(APPEND built_with "CUDA\\t${CUDAToolkit_VERSION}, for ${gpus}"
    "cuDNN\\t${CUDNN_VERSION}" "NCCL\\t${NCCL_VERSION}")
endif()
list(APPEND built_with "protobuf\\t${Protobuf_VERSION}" "Gloo\\t${Gloo_VERSION}"
  "Eigen\\t${Eigen3_VERSION}" "yaml-cpp\\t${YAML_CPP_VERSION}")
list(JOIN built_with "\\n" built_with)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/cli/about/built_with.h" CONTENT [[
#pragma once
namespace shakedown {
inline constexpr const char* kBuiltWith = "@built_with@";
}
]] @ONLY)
