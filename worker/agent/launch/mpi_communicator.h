#pragma once

#include <string>
#include <vector>

namespace shakedown {

// The processes that were launched together. Each puts one question to rank 0, and gets one answer.
// Destroying it finalises MPI.
class MpiCommunicator {
 public:
  virtual ~MpiCommunicator() = default;
  virtual int rank() const = 0;

  // Rank 0 calls these two, whose vectors are by rank.
  virtual std::vector<std::string> gather(const std::string& own) = 0;
  virtual void answer(const std::vector<std::string>& answers) = 0;

  // Every other rank calls this.
  virtual std::string ask(const std::string& question) = 0;
};

// The MPI plug-in's entry point initialises MPI; the caller owns the result.
using OpenCommunicator = MpiCommunicator* (*)();
inline constexpr const char* kOpenWorldSymbol = "shakedown_open_world";

// Another gives the library's own description, and leaves MPI as it is.
using DescribeMpi = const char* (*)();
inline constexpr const char* kDescribeMpiSymbol = "shakedown_describe_mpi";

}  // namespace shakedown
