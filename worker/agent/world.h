#pragma once

#include <string>
#include <vector>

namespace shakedown {

// The processes that were launched together. Every one of them makes the same calls in the same
// order. Destroying it finalises MPI.
class World {
 public:
  virtual ~World() = default;
  virtual int rank() const = 0;
  // Everyone's bytes, by rank.
  virtual std::vector<std::string> all_gather(const std::string& bytes) = 0;
  // Rank 0's bytes.
  virtual std::string broadcast(std::string bytes) = 0;
};

// The MPI plug-in's entry point initialises MPI; the caller owns the result.
using OpenWorld = World* (*)();
inline constexpr const char* kOpenWorldSymbol = "shakedown_open_world";

}  // namespace shakedown
