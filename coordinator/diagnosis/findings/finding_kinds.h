// What the rest of the coordinator needs to know about each kind of finding. A new kind is its
// value in report.proto, one row in finding_kinds.cc, and the rule that raises it.
#pragma once

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

using F = pb::Finding;

struct FindingKind {
  enum Trait : unsigned {
    kVoted = 1U << 0,           // Replicas were compared with each other, and the culprit lost.
    kCollective = 1U << 1,      // Data was changed or lost between replicas.
    kSpeed = 1U << 2,           // The results are right, but they come too slowly.
    kSlowsDown = 1U << 3,       // It explains a finding with kSpeed, and no other.
    kHardware = 1U << 4,        // The device itself reports it, so software is never the cause.
    kWholeHost = 1U << 5,       // It concerns a host, and not one of its devices.
    kFindCause = 1U << 6,       // Experiments can find its cause.
    kFindWorkaround = 1U << 7,  // They can find a workaround if a library is known to be the cause.
  };

  pb::Finding::Kind kind;
  unsigned traits;
  // The cause if a health rule raises it. A replica's error alone settles only ENVIRONMENT.
  pb::Finding::Cause cause;
  // A rule that knows more replaces these three.
  pb::Finding::Disposition disposition;
  const char* summary;
  const char* action;

  // Whether it has any of these traits.
  bool is(unsigned wanted) const { return (traits & wanted) != 0; }
};

// A kind from a newer release has the row of UNCLASSIFIED.
const FindingKind& about(pb::Finding::Kind kind);
inline const FindingKind& about(const pb::Finding& finding) { return about(finding.kind()); }

}  // namespace shakedown
