// What a launcher's variables say of this process.
#pragma once

#include <optional>
#include <string>

namespace shakedown {

struct Launch {
  bool launched = false;
  int rank = 0;
  std::optional<int> ranks = 1;
  // These two are for a rendezvous.
  std::string id;    // Tells it from other launches, where the launcher says; fit for a file name.
  std::string node;  // Slurm's name for this host.

  bool leads() const { return rank == 0; }
};

inline constexpr int kMostRanks = 65'536;

// For ranks that meet through MPI. Any other process is alone.
Launch detect_mpi_launch();

// Throws std::runtime_error if this is one of several ranks that MPI cannot join. Each would run
// alone, and pass without ever having met the others.
void reject_other_launchers();

// For ranks that meet at a rendezvous, under any launcher. The arguments are those of --rank and
// --ranks. Throws std::invalid_argument.
Launch detect_any_launch(std::optional<int> rank, std::optional<int> ranks);

}  // namespace shakedown
