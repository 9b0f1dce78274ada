#pragma once

#include <fmt/format.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

template <class Message>
Message parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// One replica, with a device of its own, for each letter, which is its host.
inline Members members_on(const std::string& hosts) {
  Members members;
  for (std::uint32_t id = 0; id < hosts.size(); ++id)
    members.push_back({id, {hosts[id]}, std::to_string(id)});
  return members;
}

inline Hardware hardware_of(const Members& members, const std::string& readings = "") {
  Hardware hardware;
  for (const Member& member : members) {
    hardware.add_worker(parse<pb::Hello>(
        fmt::format("rank: {0} host: '{1}' slots {{device: '{2}' host: '{1}'}} readings {{{3}}}",
                    member.id, member.host, member.device, readings)));
  }
  return hardware;
}

// "HANG 1 on a", "warning STRAGGLER 2 on b", "NETWORK maybe 0,1".
inline std::vector<std::string> in_short(const Findings& findings) {
  std::vector<std::string> lines;
  for (const pb::Finding& finding : findings) {
    std::string& line =
        lines.emplace_back(finding.severity() == pb::Finding::WARNING ? "warning " : "");
    line += pb::Finding::Kind_Name(finding.kind());
    if (!finding.replicas().empty()) line += fmt::format(" {}", fmt::join(finding.replicas(), ","));
    if (!finding.suspects().empty())
      line += fmt::format(" maybe {}", fmt::join(finding.suspects(), ","));
    if (!finding.hosts().empty()) line += fmt::format(" on {}", fmt::join(finding.hosts(), ","));
  }
  return lines;
}

}  // namespace shakedown
