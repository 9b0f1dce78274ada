shakedown_program(shakedown
  DIRECTORY "${SHAKEDOWN_BIN_DIR}"
  SOURCES cancel.cc check.cc client.cc command_line.cc follow.cc list.cc log.cc main.cc
          network_options.cc
          own_coordinator.cc ranks.cc report.cc run.cc run_console.cc serve.cc show.cc signals.cc
          spec_options.cc status.cc submit.cc worker.cc worker_options.cc
  LINKS allocator agent service CLI11::CLI11)

add_dependencies(shakedown shakedown-mpi shakedown-replica-cpu)
if(SHAKEDOWN_HAS_CUDA)
  add_dependencies(shakedown shakedown-replica-cuda)
endif()
