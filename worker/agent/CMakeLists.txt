if(NVML_INCLUDE_DIR)
  shakedown_library(gpu_sensors FOLDERS nvml LINKS messages ${CMAKE_DL_LIBS})
  target_include_directories(gpu_sensors SYSTEM PRIVATE "${NVML_INCLUDE_DIR}")
else()
  shakedown_library(gpu_sensors SOURCES no_nvml.cc LINKS messages)
endif()
shakedown_library(agent
  FOLDERS launch sensors replicas session job
  LINKS gpu_sensors ipc stubs PkgConfig::RE2 Threads::Threads ${CMAKE_DL_LIBS})

# Loaded only under a launcher, so that `shakedown` runs where there is no MPI.
add_library(shakedown-mpi MODULE mpi/mpi_plugin.cc)
target_compile_definitions(shakedown-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(shakedown-mpi PRIVATE shakedown_options MPI::MPI_C)
set_target_properties(shakedown-mpi PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}")
