#pragma once

#include <filesystem>
#include <string>

namespace shakedown {

// A program or plug-in that is installed beside this one.
inline std::filesystem::path private_file(const std::string& name) {
  const std::filesystem::path bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return bin.parent_path() / "libexec" / "shakedown" / name;
}

inline std::filesystem::path replica_program(const std::string& backend) {
  return private_file("shakedown-replica-" + backend);
}

}  // namespace shakedown
