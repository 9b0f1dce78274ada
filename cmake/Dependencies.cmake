# Everything but CUDA, cuDNN and NCCL. scripts/lib/packages.sh lists the Debian packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
# Debian's gRPC CMake package insists on plugins for other languages; pkg-config does not.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

find_package(MPI REQUIRED COMPONENTS C)

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(Gloo REQUIRED)
pkg_check_modules(YAML_CPP REQUIRED IMPORTED_TARGET yaml-cpp)

# Only NVML's header: the library comes with the driver, and is loaded when a worker starts.
file(GLOB from_pip "${PROJECT_SOURCE_DIR}/build/nvml/nvidia/*/include")
find_path(NVML_INCLUDE_DIR nvml.h
  HINTS ${from_pip} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
