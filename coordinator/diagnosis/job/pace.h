// A rank that the others wait for in step after step, and a network that all wait for.
#pragma once

#include <cstdint>
#include <limits>
#include <map>

#include "coordinator/diagnosis/job/not_finite.h"

namespace shakedown {

class PaceCheck {
 public:
  struct Setting {
    bool on_gpus = false;
    bool spans_hosts = false;
    std::uint64_t bytes = 0;  // Of the weights whose gradients are all-reduced.
  };

  // In the order of the steps. Only ranks that do the same work can be compared.
  void add(const StepRow& row, const Setting& setting);

  Findings findings() const;
  std::uint64_t judged_steps() const { return judged_; }

 private:
  // The steps in which one rank, or the network, was slow.
  struct SlowSteps {
    std::uint64_t count = 0;
    std::uint64_t streak = 0;
    std::uint64_t longest = 0;
    std::uint32_t began = 0;  // The streak's first step,
    std::uint32_t first = 0;  // and that of the first long one.
    double usual = 0;         // Sums: of what those steps would have taken,
    double data = 0;          // and of what was lost in each part.
    double compute = 0;
    double network = 0;
    std::string line;

    void note(bool is_slow, std::uint32_t step);
    double lost() const { return data + compute + network; }
  };

  void add_to_network(const StepRow& row, const Setting& setting);
  bool stands_out(const SlowSteps& slow) const;
  bool is_lasting(const SlowSteps& slow) const;

  std::map<std::uint32_t, SlowSteps> ranks_;
  SlowSteps network_;
  double shortest_wait_ = std::numeric_limits<double>::infinity();
  std::uint64_t judged_ = 0;
  double judged_seconds_ = 0;
};

}  // namespace shakedown
