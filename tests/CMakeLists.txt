find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

shakedown_library(test_support
  FOLDERS support LINKS replica_cpu workload_files GTest::gtest)

# The tests' own code takes far longer to optimise than to run.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" unit/*)
shakedown_program(unit_tests
  DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" FOLDERS ${folders} SOURCES gpu/bad_network.cc
  LINKS cli test_support rapidcheck GTest::gmock GTest::gtest_main)
target_compile_options(unit_tests PRIVATE -O0)
target_compile_definitions(unit_tests
  PRIVATE SHAKEDOWN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
foreach(shard RANGE 3)
  add_test(NAME unit_tests_${shard} COMMAND unit_tests --gtest_brief=1)
  set_tests_properties(unit_tests_${shard} PROPERTIES TIMEOUT 240 ENVIRONMENT
    "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard};RC_PARAMS=seed=1;TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan.supp")
endforeach()

if(SHAKEDOWN_HAS_CUDA)
  # Beside the replica programs, so that scripts/bundle takes them to a GPU host.
  shakedown_program(shakedown-gpu-tests
    DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}"
    SOURCES gpu/dump_step.cc gpu/gpu_test.cc gpu/main.cc ../bench/step_cost.cc
    LINKS test_support replica_cuda)
  optimise_for_size(shakedown-gpu-tests)
  add_library(bad-cublas SHARED gpu/bad_cublas.cc)
  add_library(bad-sm SHARED gpu/bad_sm.cu)
  add_library(no-peer-access SHARED gpu/no_peer_access.cc)
  add_library(bad-network SHARED gpu/bad_network.cc)
  target_link_libraries(bad-cublas PRIVATE shakedown_options CUDA::cudart)
  target_link_libraries(bad-sm PRIVATE shakedown_options CUDA::cudart)
  target_link_libraries(no-peer-access PRIVATE shakedown_options CUDA::cudart)
  target_link_libraries(bad-network PRIVATE shakedown_options)
  set_target_properties(bad-cublas bad-sm bad-network no-peer-access
    PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}")
  # For bench/fsdp.py.
  if(TARGET CUDA::cupti)
    add_library(kernel-trace SHARED ../bench/kernel_trace.cc)
    target_link_libraries(kernel-trace PRIVATE shakedown_options CUDA::cupti)
  endif()
endif()

# What the end-to-end tests put in the place of a GPU, of NVML and of parts of the C library.
set(stand_ins "${CMAKE_CURRENT_BINARY_DIR}/stand_ins")
shakedown_program(stand-in-gpu-replica
  DIRECTORY "${stand_ins}" SOURCES stand_ins/gpu_replica.cc LINKS replica_cpu)
shakedown_program(simulated-workers
  DIRECTORY "${stand_ins}" SOURCES ../bench/simulated_replica.cc ../bench/simulated_workers.cc
  LINKS allocator agent workload_files)
shakedown_program(simulated-gpu
  DIRECTORY "${stand_ins}"
  SOURCES ../bench/simulated_replica.cc stand_ins/simulated_cluster.cc stand_ins/simulated_gpu.cc
  LINKS ipc workload_model nlohmann_json::nlohmann_json)
function(stand_in_library name source)
  add_library(${name} SHARED ${source})
  target_link_libraries(${name} PRIVATE shakedown_options)
  # A sanitizer's runtime must be the first library, and these may be preloaded.
  target_compile_options(${name} PRIVATE -fno-sanitize=all -fno-builtin)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${stand_ins}" ${ARGN})
endfunction()
stand_in_library(bad-library stand_ins/bad_library.cc)
stand_in_library(kill-at-write stand_ins/kill_at_write.cc)
if(NVML_INCLUDE_DIR)
  stand_in_library(nvidia-ml stand_ins/nvml.cc SOVERSION 1)
  target_include_directories(nvidia-ml SYSTEM PRIVATE "${NVML_INCLUDE_DIR}")
endif()

if(SHAKEDOWN_SANITIZERS MATCHES thread)
  target_sources(stubs INTERFACE stand_ins/grpc_for_tsan.cc)
endif()
