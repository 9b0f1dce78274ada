#pragma once

#include <set>

#include "coordinator/diagnosis/causes/causes.h"

namespace shakedown {

// One reading of a case's outcomes, from the top. It enters in the finding each that is looked up,
// and notes as wanted each that is missing.
class CauseSearch {
 public:
  CauseSearch(const Case& examined, const Outcomes& outcomes);

  const Outcome* look_up(const Experiment& experiment);

  Experiment vary(const std::string& change) const;
  std::optional<Remedy> remedy(Remedy::Kind kind, std::int64_t batch = 0) const;
  Experiment apply(const Remedy& change) const;

  // Holds the finding against its culprits' hosts.
  void accuse_hosts();

  std::uint32_t replicas() const { return of.members.size(); }
  std::size_t first_failing() const;
  std::size_t devices_of(const std::set<std::uint32_t>& ids) const;
  bool shares_a_gpu() const;

  const Case& of;
  const Graph graph;  // Of role 0.
  Diagnosis result;
  Experiment base;                  // How the failure is brought about,
  std::set<std::uint32_t> failing;  // and on which replicas.

 private:
  const Outcomes& outcomes_;
  std::set<std::string> listed_;
};

// For a finding whose cause is settled; in workarounds.cc.
void find_workarounds(CauseSearch& notes);

}  // namespace shakedown
