// Gathers the symptoms of trouble that the health rules see, and makes one finding of each fault.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/diagnosis/hardware/host_view.h"

namespace shakedown {

// Where a symptom is seen. Those with one key make one finding of each kind.
struct SymptomPlace {
  std::string key;
  std::string host;
  const Members* members = nullptr;  // To accuse.
  std::vector<std::string> parts;
};

SymptomPlace at_gpu(const GpuView& gpu);

// "node3 `part`", for which the whole host answers.
SymptomPlace at_host(const HostView& host, const std::string& part);

// A GPU that is not in the run, by its address.
inline SymptomPlace at_absent_gpu(const HostView& host, const std::string& address) {
  SymptomPlace place = at_host(host, "GPU " + address);
  place.members = nullptr;
  return place;
}

// All of a host's NVSwitches have one key. The address may be empty.
inline SymptomPlace at_nvswitch(const HostView& host, const std::string& address) {
  SymptomPlace place = at_host(host, address.empty() ? "NVSwitch" : "NVSwitch " + address);
  place.key = host.name + " NVSwitch";
  return place;
}

// A bridge above a GPU. The one next to it is its own link's other end.
inline SymptomPlace at_bridge(const GpuView& gpu, const std::string& address) {
  const std::string part = gpu.info().host() + " PCIe bridge " + address;
  return {part, gpu.info().host(), &gpu.members, {part}};
}

struct Symptom {
  enum class Follows {
    nothing,
    a_lost_gpu,  // A GPU that leaves its host raises it elsewhere too.
    any_error,   // And so does any other error of its own GPU.
  };

  pb::Finding::Kind kind;
  pb::Finding::Severity severity;
  pb::Finding::Disposition disposition;
  std::string what;
  std::string action;
  Follows follows = Follows::nothing;
};

class Symptoms {
 public:
  void add(const SymptomPlace& place, const Symptom& symptom) {
    seen_.emplace_back(place, symptom);
  }

  // The NVLink symptoms of a GPU belong to the finding with that key. If that has its cause
  // already, they do not make the GPU one of its parts.
  void join_nvlinks(const GpuView& gpu, const std::string& key, bool has_its_cause = false) {
    nvlink_keys_[at_gpu(gpu).key] = {key, has_its_cause};
  }

  // For what a rule could not judge.
  void add_gap(const std::string& host, const std::string& gap) { gaps_[gap].insert(host); }

  Findings findings() const;
  const std::map<std::string, std::set<std::string>>& gaps() const { return gaps_; }

 private:
  std::vector<std::pair<SymptomPlace, Symptom>> seen_;
  std::map<std::string, std::pair<std::string, bool>> nvlink_keys_;
  std::map<std::string, std::set<std::string>> gaps_;  // The hosts of each.
};

}  // namespace shakedown
