shakedown_library(replica_step
  FOLDERS host step reference drills session
  LINKS ipc workload_model Threads::Threads)

# The list of kernels. As a system header it would hide the warnings of the files that it includes.
target_include_directories(replica_step PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/include")
file(GLOB kernels CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
  "${PROJECT_SOURCE_DIR}/layers/kernels/*.h")
list(JOIN kernels "\"\n#include \"" includes)
list(TRANSFORM kernels REPLACE ".*/(.*)\\.h" "\\1_kernels<Exec, T>()")
list(JOIN kernels ", " calls)
file(CONFIGURE OUTPUT include/layers/kernels/all.h CONTENT [[
#pragma once
#include "@includes@"

namespace shakedown {
template <class Exec, class T>
Kernels<Exec> all_kernels() {
  Kernels<Exec> all;
  for (const Kernels<Exec>& some : {@calls@}) all.insert(all.end(), some.begin(), some.end());
  return all;
}
}
]] @ONLY)

set(arithmetic cpu/cpu_drill_engine.cc cpu/cpu_engine.cc cpu/cores.cc cpu/eigen_gemm.cc)
shakedown_library(replica_cpu
  FOLDERS cpu SOURCES ${arithmetic}
  LINKS replica_step gloo Eigen3::Eigen)
if(NOT SHAKEDOWN_SANITIZERS MATCHES address)
  # The arithmetic has one thread, and ThreadSanitizer would make it thirty times slower.
  set_source_files_properties(${arithmetic} PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=thread")
endif()
shakedown_program(shakedown-replica-cpu
  DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}" SOURCES cpu/main.cc LINKS replica_cpu)

if(SHAKEDOWN_HAS_CUDA)
  file(GLOB kernels CONFIGURE_DEPENDS cuda/*.cu cuda/units/*.cu cuda/grouped/*.cu cuda/hopper/*.cu)
  # Shared, so that the replica and the GPU's tests need one copy of the kernels. It calls the code
  # of replica_step in the program that loads it.
  add_library(replica_cuda SHARED)
  add_code(replica_cuda PRIVATE
    FOLDERS cuda cuda/grouped SOURCES ${kernels} cuda/cudnn_attention.cc LINKS nvidia_libraries fmt::fmt)
  add_dependencies(replica_cuda messages)
  target_include_directories(replica_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include")
  target_include_directories(replica_cuda SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/generated")
  target_link_libraries(replica_cuda INTERFACE replica_step nvidia_libraries)
  target_link_options(replica_cuda
    PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cuda/exports.map"
    # conda's NCCL needs conda's newer libstdc++. The program finds that by its run path, the linker does not.
    INTERFACE LINKER:--allow-shlib-undefined)
  set_target_properties(replica_cuda PROPERTIES
    OUTPUT_NAME shakedown-cuda LIBRARY_OUTPUT_DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}")
  # wgmma exists only in code for Hopper alone, which the driver prefers to that for sm_90.
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)90")
    set_source_files_properties(cuda/units/units.cu cuda/grouped/hopper.cu cuda/hopper/attention.cu
      PROPERTIES COMPILE_OPTIONS "--generate-code=arch=compute_90a,code=sm_90a")
  endif()
  # This is mostly cudnn-frontend, which runs once for a layer and is very slow to optimise.
  set_source_files_properties(cuda/cudnn_attention.cc PROPERTIES COMPILE_OPTIONS -Os)
  shakedown_program(shakedown-replica-cuda
    DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}" SOURCES cuda/main.cc LINKS replica_cuda)
endif()
