// Which rank ran on which host and GPU, as far as the logs tell.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/logs/scan/log_match.h"

namespace shakedown::logs {

// For a PatternSet: the lines that may say where a rank runs.
const std::vector<std::string>& placement_patterns();

class Placement {
 public:
  // Takes a line that placement_patterns()[form] matches.
  void read(std::size_t form, std::string_view line, std::string_view before);

  // Adds what the errors' own lines say. Call it once, after the last line.
  void finish(const std::vector<LogMatch>& log_matches);

  // These are empty unless all that the logs say agrees on one answer. A rank that no line places
  // has a host if the others lie in blocks of one size, and that leaves only one host for it.
  std::string host_of(std::uint32_t rank) const;
  std::string host_at(const std::string& address) const;
  Number rank_on(const std::string& host, const std::string& device) const;

  bool knows(std::string_view host) const;
  std::size_t hosts() const { return hosts_.size(); }
  std::uint32_t ranks() const { return ranks_; }  // 0 if unknown.

 private:
  struct Place {
    std::string host;
    Number local;
    std::string index;    // As "GPU 2".
    std::string address;  // As "0000:3b:00".

    auto operator<=>(const Place&) const = default;
  };
  using Places = std::map<std::uint32_t, std::set<Place>>;

  static void add(Places& places, std::uint32_t rank, Place place);
  void read_lists(std::string_view line);
  void adopt_communicator(const std::vector<LogMatch>& log_matches);
  void find_blocks();

  Places places_;
  std::uint32_t ranks_ = 0;
  // The largest of NCCL's communicators. In a smaller one a rank has another number.
  Places communicator_;
  std::uint32_t communicator_size_ = 0;
  std::map<std::string, std::set<std::string>> addresses_;
  std::set<std::string, std::less<>> hosts_;
  // For each number of ranks to a host that fits the logs: the known hosts, by their block.
  std::map<std::uint32_t, std::map<std::uint32_t, std::string>> blocks_;
};

}  // namespace shakedown::logs
