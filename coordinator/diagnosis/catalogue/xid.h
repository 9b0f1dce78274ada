// The driver's Xid events, after NVIDIA's catalogue.
#pragma once

#include <cstdint>
#include <span>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

struct XidRule {
  std::uint32_t xid;
  pb::Finding::Kind kind;
  pb::Finding::Severity severity;
  pb::Finding::Disposition disposition;
  const char* meaning;
  const char* action;

  // A program's own fault, or its being killed, raises these on healthy hardware.
  bool is_an_applications() const { return kind == pb::Finding::LIBRARY_EXECUTION; }

  // Each of NVLink 5's numbers stands for many events, of which about half need no action.
  bool has_harmless_cases() const { return xid >= 144 && xid <= 150; }

  // It counts against a GPU even once that works again: it left the bus, or lost data.
  bool outlasts_a_reset() const { return xid == 79 || (kind == pb::Finding::ECC && xid != 156); }
};

// The driver only informs by these.
bool is_harmless_xid(std::uint32_t xid);

std::span<const XidRule> xid_catalogue();

XidRule look_up_xid(std::uint32_t xid);

}  // namespace shakedown
