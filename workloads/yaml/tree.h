// YAML as a tree that remembers its lines, read within fixed limits.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace shakedown {

inline constexpr std::size_t kMaxYamlBytes = 1 << 20;
inline constexpr std::size_t kMaxYamlDepth = 32;
inline constexpr std::size_t kMaxYamlAliases = 10'000;
inline constexpr std::size_t kMaxYamlNodes = 200'000;  // With every alias counted at its full size.

// Where a piece of YAML comes from: a file, or a flag, which has no lines.
struct Source {
  std::string name;
  bool has_lines = true;

  std::string at(int line) const;
};

struct YamlNode {
  enum class Kind { null, scalar, list, map };
  using Pointer = std::shared_ptr<const YamlNode>;
  struct Entry {
    std::string key;
    int line = 0;
    Pointer value;
  };

  Kind kind = Kind::null;
  int line = 1;
  std::string text;
  std::vector<Pointer> items;
  std::vector<Entry> entries;  // Keys are distinct, and `<<` is already merged.
};

// Reads one document in UTF-8, UTF-16 or UTF-32. Throws InputError.
YamlNode::Pointer parse_yaml(const std::string& text, const Source& source);

}  // namespace shakedown
