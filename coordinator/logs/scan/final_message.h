// A job that stops has often said why in words that no rule knows, or was last seen waiting.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown::logs {

struct FinalMessage {
  const Rule* rule;
  std::string_view line;
  std::string message;  // The line, with the next one if it was broken.
  std::uint64_t lines_after = 0;
};

// In the end of a log, as LogText gives it.
std::optional<FinalMessage> find_final_message(std::string_view text);

}  // namespace shakedown::logs
