# Finds nvcc, cuDNN and NCCL, picks the GPU architectures, and sets SHAKEDOWN_HAS_CUDA.

set(SHAKEDOWN_HAS_CUDA OFF)
if(SHAKEDOWN_CUDA STREQUAL "OFF")
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc
  HINTS ENV CUDA_HOME ENV CONDA_PREFIX PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  include(NvidiaLibraries)
  file(REAL_PATH "${CMAKE_CUDA_COMPILER}" nvcc)
  cmake_path(GET nvcc PARENT_PATH cuda_bin)
  cmake_path(GET cuda_bin PARENT_PATH toolkit)
  find_nvidia_library(CUDNN cudnn 9 cudnn_graph.h "${toolkit}")
  find_nvidia_library(NCCL nccl 2 nccl.h "${toolkit}")
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
    HINTS ENV CUDNN_FRONTEND_ROOT "${PROJECT_SOURCE_DIR}/build/cudnn-frontend" "${toolkit}"
    PATH_SUFFIXES include)
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(missing "nvcc (set CUDA_HOME)")
elseif(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  set(missing "cuDNN 9 (set CUDNN_ROOT)")
elseif(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  set(missing "the headers of cudnn-frontend (set CUDNN_FRONTEND_ROOT)")
elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  set(missing "NCCL (set NCCL_ROOT)")
endif()
if(missing AND SHAKEDOWN_CUDA STREQUAL "AUTO")
  message(STATUS "Building for the CPU only. Not found: ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "Cannot build for the GPU. Not found: ${missing}")
endif()

set(architectures ${SHAKEDOWN_CUDA_ARCHITECTURES})
if(architectures STREQUAL "common")
  execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code OUTPUT_VARIABLE supported)
  set(architectures "")
  foreach(candidate 60 70 75 80 86 89 90 100 120)
    if(supported MATCHES "sm_${candidate}\n")
      list(APPEND architectures ${candidate})
    endif()
  endforeach()
elseif(architectures STREQUAL "one")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capability ERROR_QUIET TIMEOUT 20)
  set(architectures 90)
  if(capability MATCHES "^([0-9]+)\\.([0-9])")
    set(architectures ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  endif()
endif()
# Machine code for each, and PTX of the oldest, which the driver can compile for any later GPU.
list(POP_FRONT architectures oldest)
list(TRANSFORM architectures APPEND -real)
set(CMAKE_CUDA_ARCHITECTURES ${oldest} ${architectures})
message(STATUS "CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
# CUDA 12.8 and 12.9 warn of the very GPUs that they are used for.
string(APPEND CMAKE_CUDA_FLAGS_INIT " -Wno-deprecated-gpu-targets")
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Older versions do not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit 12.5 REQUIRED)
if(CUDAToolkit_VERSION_MAJOR GREATER_EQUAL 13)  # Not every driver for CUDA 12 can unpack it.
  string(APPEND CMAKE_CUDA_FLAGS " --compress-mode=size")
endif()
read_version(CUDNN cudnn_version.h)
read_version(NCCL nccl.h)
message(STATUS "CUDA ${CUDAToolkit_VERSION}, ${CUDNN_LIBRARY}, ${NCCL_LIBRARY}")

set(headers "${PROJECT_BINARY_DIR}/nvidia-include")
link_headers("${headers}" "${CUDNN_INCLUDE_DIR}/cudnn*.h" "${NCCL_INCLUDE_DIR}/nccl.h")
add_library(nvidia_libraries INTERFACE)
target_include_directories(nvidia_libraries SYSTEM INTERFACE
  "${CUDNN_FRONTEND_INCLUDE_DIR}" "${headers}")
target_compile_definitions(nvidia_libraries INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(nvidia_libraries INTERFACE
  CUDA::cudart CUDA::cublasLt CUDA::nvrtc "${CUDNN_LIBRARY}" "${NCCL_LIBRARY}")
set(SHAKEDOWN_HAS_CUDA ON)
