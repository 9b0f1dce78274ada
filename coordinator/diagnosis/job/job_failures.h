// The first exception or death of a watched job, apart from those that follow from it.
#pragma once

#include <optional>

#include "coordinator/diagnosis/job/job_hangs.h"

namespace shakedown {

// The ranks that have given up waiting for the others.
ReplicaIds find_timed_out(const JobView& job);

// Those, and the ranks that have lost their connection to another.
ReplicaIds find_witnesses(const JobView& job);

// Whether a rank has failed or died, and not because the job was told to end.
bool is_in_trouble(const JobView& job);

// An exception or a death that no other rank's failure explains.
std::optional<pb::Finding> find_first_failure(const JobView& job, bool hangs);

// For a job in trouble in which every error only says that a peer has gone.
pb::Finding describe_broken_connection(const JobView& job);

// DDP has waited for gradients that some ranks did not compute.
std::optional<pb::Finding> find_unused_parameters(const JobView& job);

}  // namespace shakedown
