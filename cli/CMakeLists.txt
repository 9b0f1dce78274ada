shakedown_program(shakedown
  DIRECTORY "${SHAKEDOWN_BIN_DIR}"
  SOURCES check.cc command_line.cc list.cc main.cc run.cc run_console.cc run_options.cc
          run_workloads.cc show.cc
  LINKS agent control report CLI11::CLI11)

add_dependencies(shakedown shakedown-mpi shakedown-replica-cpu)
if(SHAKEDOWN_HAS_CUDA)
  add_dependencies(shakedown shakedown-replica-cuda)
endif()
