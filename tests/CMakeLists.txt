find_package(GTest REQUIRED)
include(GoogleTest)

shakedown_library(test_support
  SOURCES support/models.cc support/reference.cc
  LINKS replica_cpu workload_files GTest::gtest)

if(SHAKEDOWN_HAS_CUDA)
  # Beside the replica programs, so that scripts/bundle takes them to a GPU host.
  shakedown_program(shakedown-gpu-tests
    DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}"
    SOURCES gpu/gpu_test.cc
    LINKS test_support replica_cuda GTest::gtest_main)
  shakedown_program(shakedown-dump-step
    DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}"
    SOURCES gpu/dump_step.cc
    LINKS replica_cuda workload_files)
endif()
