// The cuDNN, cuBLAS and NCCL of a Python environment, for --libs-from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

struct PythonLibraries {
  std::string python;
  std::vector<std::string> directories;  // Each has one of the three at least.
};

// `python` is an interpreter, by path or on the PATH, or an environment's directory. It is asked
// only where it keeps its packages. Throws std::runtime_error, also if it has none of the three.
PythonLibraries find_python_libraries(const std::string& python);

// Puts them first on the loader's path.
void prefer(const PythonLibraries& libraries, std::map<std::string, std::string>& environment);

// Adds to the readings each of the three that the replicas took from elsewhere.
void note_other_libraries(const PythonLibraries& libraries, pb::Hello& hello);

}  // namespace shakedown
