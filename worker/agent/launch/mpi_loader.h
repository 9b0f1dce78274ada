// This side of the MPI plug-in. Both throw std::runtime_error if it or Open MPI cannot be loaded.
#pragma once

#include <memory>
#include <string>

#include "worker/agent/launch/mpi_communicator.h"

namespace shakedown {

// MPI's calls have no deadline, and cannot be interrupted.
std::unique_ptr<MpiCommunicator> open_mpi();

// It does not start MPI.
std::string mpi_version();

}  // namespace shakedown
