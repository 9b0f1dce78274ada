// What one rank's exception and its end mean, whatever the other ranks did.
#pragma once

#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/diagnosis/job/watched_ranks.h"

namespace shakedown {

// Null if no rule knows the message.
const Rule* rule_for(const pb::RankFailure& failure);

// Whether it may leave the process unable to use its GPU.
bool is_gpu_error(const pb::RankFailure& failure);

// Whether a collective has given up waiting.
bool is_timeout(const pb::RankFailure& failure);

// Whether it only says that another rank is late or gone.
bool is_echo(const pb::RankFailure& failure);

// The exception that has ended the rank, or null. A job may handle an exception and go on.
const pb::RankFailure* fatal_failure(const WatchedRank& rank);

// Whether it has ended badly, and not because the job was told to end.
bool has_died(const WatchedRank& rank);

}  // namespace shakedown
