#pragma once

#include <filesystem>
#include <string>

namespace shakedown {

// The folder that holds this program's bin/.
inline std::filesystem::path installation() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

// A program or plug-in that is installed beside this one.
inline std::filesystem::path private_file(const std::string& name) {
  return installation() / "libexec" / "shakedown" / name;
}

inline std::filesystem::path replica_program(const std::string& backend) {
  return private_file("shakedown-replica-" + backend);
}

}  // namespace shakedown
