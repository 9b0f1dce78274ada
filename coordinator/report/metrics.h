#pragma once

#include <prometheus/metric_family.h>

#include <string>
#include <utility>
#include <vector>

#include "proto/fleet.pb.h"
#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// Gauges in Prometheus's text format.
class Metrics {
 public:
  void add_run(const pb::RunStatus& status);
  // `list` has every run that has not ended.
  void add_service(const pb::RunList& list);
  void add_fleet(const pb::FleetStatus& fleet);

  std::string text() const;

 private:
  using Labels = std::vector<std::pair<const char*, std::string>>;

  void add_schedule(const pb::RunSummary& summary);
  void add_device(const pb::FleetDevice& device);
  void add_findings(const pb::RunStatus& status);
  void add_workloads(const pb::RunStatus& status);
  void add_replicas(const pb::RunStatus& status);
  void add(const char* name, const char* help, const Labels& labels, double value);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace shakedown
