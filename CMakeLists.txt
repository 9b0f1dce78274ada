cmake_minimum_required(VERSION 3.22)
project(shakedown VERSION 0.1.0 LANGUAGES C CXX)

set(SHAKEDOWN_CUDA AUTO CACHE STRING "Build the GPU replica: AUTO, ON or OFF")
set(SHAKEDOWN_CUDA_ARCHITECTURES common CACHE STRING
    "GPU machine code: common, one (this machine's GPU, else 90), or a list such as 80;90")
set(SHAKEDOWN_SANITIZERS "" CACHE STRING "Value for -fsanitize=")
option(SHAKEDOWN_TESTS "Build the tests" ON)
option(SHAKEDOWN_UNITY "Compile each folder as one unit" ON)
option(SHAKEDOWN_WERROR "Treat compiler warnings as errors" ON)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Toolchain)
include(Targets)
include(Lists)
include(Dependencies)
include(Cuda)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(workloads)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(cli)
include(Packaging)

if(SHAKEDOWN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# What scripts/bundle takes: the product, and the tests that need a GPU.
add_custom_target(bundled_programs DEPENDS shakedown)
if(TARGET shakedown-gpu-tests)
  add_dependencies(bundled_programs shakedown-gpu-tests bad-cublas bad-sm bad-network no-peer-access)
  set_target_properties(shakedown-gpu-tests PROPERTIES INSTALL_RPATH "$ORIGIN/.")
  install(TARGETS shakedown-gpu-tests bad-cublas bad-sm bad-network no-peer-access
    DESTINATION libexec/shakedown COMPONENT gpu_tests EXCLUDE_FROM_ALL)
endif()
