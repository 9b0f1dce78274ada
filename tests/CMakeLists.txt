find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

shakedown_library(test_support
  SOURCES support/models.cc support/reference.cc
  LINKS replica_cpu workload_files GTest::gtest)

# unit_tests(NAME SOURCES file... LINKS target...)
function(unit_tests name)
  shakedown_program(${name} DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" ${ARGN}
    test_support rapidcheck GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 240 ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

unit_tests(workloads_tests SOURCES unit/model_test.cc unit/yaml_test.cc LINKS workload_files)
unit_tests(worker_tests SOURCES unit/agent_test.cc unit/layers_test.cc unit/step_test.cc LINKS agent)
unit_tests(coordinator_tests
  SOURCES unit/control_test.cc unit/failures_test.cc unit/round_test.cc
  LINKS control report)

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
