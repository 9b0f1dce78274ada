// The flags that `run` and `submit` share. Everything here throws InputError.
#pragma once

#include <vector>

#include "cli/flags/command_line.h"
#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

std::vector<Flag> spec_flags();

// All but what is in files.
pb::RunSpec read_spec(const Arguments& arguments);

// Only rank 0 reads files, so that they need not be on the other hosts. `own` is this host's
// name.
void read_files(const Arguments& arguments, const std::string& own, pb::RunSpec& spec);

inline Flag set_flag() {
  return {"set", "FIELD=VALUE", "Change a field of every workload, as in train.batch=8", true};
}

}  // namespace shakedown
