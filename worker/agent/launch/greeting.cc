#include "worker/agent/launch/greeting.h"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/environment.h"
#include "base/text.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {
namespace {

// Which GPUs this process may use, in no form but for comparing. It loads no driver.
// With `srun --gpus-per-task` each task has GPUs of its own, by the variable or by a cgroup. In a
// cgroup they all count from 0, and only the device files differ.
std::string view_of_gpus() {
  std::set<std::string> view;
  for (const std::string& gpu : split_on(',', variable("CUDA_VISIBLE_DEVICES"))) view.insert(gpu);
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") && name.find_first_of("0123456789") == 6 &&
        access(entry.path().c_str(), R_OK | W_OK) == 0)
      view.insert(name);
  }
  return fmt::format("{}", fmt::join(view, ","));
}

}  // namespace

pb::Greeting make_greeting(const std::string& node_name, const std::string& refusal) {
  pb::Greeting greeting;
  greeting.set_host(host_name());
  greeting.set_node_name(node_name);
  greeting.set_refusal(to_utf8(refusal));
  greeting.set_gpu_view(to_utf8(view_of_gpus()));
  for (const pb::Greeting::Interface& interface : local_interfaces())
    *greeting.add_interfaces() = interface;
  return greeting;
}

std::vector<pb::Invitation> address_invitations(const std::vector<pb::Greeting>& greetings,
                                                const pb::Invitation& invitation) {
  // Ranks of one machine that have different names in the report act as different hosts.
  std::map<std::pair<std::string, std::string>, std::uint32_t> on_host;
  std::map<std::pair<std::string, std::string>, std::uint32_t> with_view;
  std::vector<pb::Invitation> invitations;
  for (const pb::Greeting& greeting : greetings) {
    pb::Invitation& own = invitations.emplace_back(invitation);
    own.set_local_rank(on_host[{greeting.host(), greeting.node_name()}]++);
    own.set_gpu_rank(with_view[{greeting.host(), greeting.gpu_view()}]++);
  }
  for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
    invitations[rank].set_gpu_ranks(
        with_view[{greetings[rank].host(), greetings[rank].gpu_view()}]);
  }
  return invitations;
}

LocalRank position_of(int rank, bool launched, const pb::Invitation& invitation) {
  return {rank, static_cast<int>(invitation.local_rank()), static_cast<int>(invitation.gpu_rank()),
          std::max(1, static_cast<int>(invitation.gpu_ranks())), launched};
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return to_utf8(system.nodename);
}

}  // namespace shakedown
