#pragma once

#include <map>
#include <string>

#include "cli/flags/command_line.h"

namespace shakedown {

// What the ranks of one launch have in common, by the way that they were started. It tells
// launches apart where no launcher does.
class LaunchMarks {
 public:
  LaunchMarks() = default;
  explicit LaunchMarks(const Arguments& arguments);

  struct Comparison {
    int lacking = 0;       // Own marks that the other lacks, or has with another value.
    int extra = 0;         // Those that only the other has, as rank 0 often does.
    std::string conflict;  // A part of what is to run that both were given, and that differs.
  };

  std::string text() const;
  // With another's text.
  Comparison compare(const std::string& text) const;

 private:
  std::map<std::string, std::string> hashes_;  // By the name of a flag or another part.
};

}  // namespace shakedown
