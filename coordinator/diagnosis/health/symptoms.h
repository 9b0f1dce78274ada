// Gathers the symptoms of trouble that the health rules see, and makes one finding of each fault.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/diagnosis/hardware/survey.h"

namespace shakedown {

// Where a symptom is seen. Those with one key make one finding of each kind.
struct SymptomPlace {
  std::string key;
  std::string host;
  const Members* members = nullptr;  // To accuse.
  std::vector<std::string> parts;
};

SymptomPlace spot_of(const SurveyedGpu& gpu);

// "node3 `part`", for which the whole host answers.
SymptomPlace spot_of(const SurveyedHost& host, const std::string& part);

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
  void add(const SymptomPlace& spot, const Symptom& symptom) { seen_.push_back({spot, symptom}); }

  // The NVLink symptoms of a GPU belong to the finding with that key. If that has its cause
  // already, they do not make the GPU one of its parts.
  void join_nvlinks(const SurveyedGpu& gpu, const std::string& key, bool has_its_cause = false) {
    nvlink_keys_[spot_of(gpu).key] = {key, has_its_cause};
  }

  // For what a rule could not judge.
  void add_gap(const std::string& host, const std::string& gap) { gaps_[gap].insert(host); }

  Findings findings() const;
  const std::map<std::string, std::set<std::string>>& gaps() const { return gaps_; }

 private:
  struct Seen {
    SymptomPlace spot;
    Symptom symptom;
  };

  // The key of the first GPU that a host has lost, if any.
  std::map<std::string, std::string> losses() const;

  std::vector<Seen> seen_;
  std::map<std::string, std::pair<std::string, bool>> nvlink_keys_;
  std::map<std::string, std::set<std::string>> gaps_;  // The hosts of each.
};

}  // namespace shakedown
