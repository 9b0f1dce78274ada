// Reads the kernel's small files. Any of them may be missing, or refuse to be read.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>

#include "base/text.h"

namespace shakedown {

inline std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return to_utf8(line);
}

template <class Number>
std::optional<Number> first_number(const std::filesystem::path& file) {
  Number number{};
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

// As many as it could list before an `error`.
inline std::set<std::filesystem::path> entries_of(const std::filesystem::path& directory,
                                                  std::error_code& error) {
  std::set<std::filesystem::path> entries;
  for (std::filesystem::directory_iterator at(directory, error); !error && at != end(at);
       at.increment(error))
    entries.insert(at->path());
  return entries;
}

inline std::set<std::filesystem::path> entries_of(const std::filesystem::path& directory) {
  std::error_code ignored;
  return entries_of(directory, ignored);
}

}  // namespace shakedown
