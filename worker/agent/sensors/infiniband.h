#pragma once

#include <filesystem>
#include <string>

#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Whether NCCL leaves a port out when NCCL_IB_HCA is `choice`, as in "^=mlx5_0:1,mlx5_3".
bool is_excluded(std::string choice, const std::string& adapter, const std::string& port);

// Adds each port of each InfiniBand, RoCE and EFA adapter. `root` has sys/ and dev/.
void read_infiniband(pb::Readings& readings, const std::filesystem::path& root,
                     const std::string& nccl_ib_hca);

}  // namespace shakedown
