# From a spec to a graph and a step plan. The replicas need this half only.
shakedown_library(workload_model FOLDERS graph plan kinds ../layers/definitions LINKS messages)

# library/*.yaml, compiled in.
file(GLOB library CONFIGURE_DEPENDS library/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
foreach(path ${library})
  cmake_path(GET path STEM name)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT library.cc CONTENT [[
#include "workloads/spec/load.h"

const std::map<std::string, std::string>& shakedown::library() {
  static const std::map<std::string, std::string> files = {
@entries@  };
  return files;
}
]] @ONLY)

# From what users type to a spec.
shakedown_library(workload_files
  FOLDERS yaml spec SOURCES "${CMAKE_CURRENT_BINARY_DIR}/library.cc"
  LINKS workload_model PkgConfig::YAML_CPP)
