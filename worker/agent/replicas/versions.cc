#include "worker/agent/replicas/versions.h"

#include "base/clock.h"
#include "worker/agent/launch/private_files.h"
#include "worker/agent/replicas/child.h"
#include "worker/ipc/handover.h"

namespace shakedown {

std::string ask_for_gpu_libraries() {
  if (!std::filesystem::exists(replica_program("cuda")))
    throw std::runtime_error("this build has no GPU support");
  Child child({replica_program("cuda"), kVersionsFlag}, replica_environment());
  const bool ended = child.wait_for_exit(20s).has_value();
  const std::string answer = child.read_output();
  const std::optional<pb::ReplicaError> ending = child.wait_for_exit(0s);
  if (!ended || !ending) throw std::runtime_error("the GPU replica did not answer within 20 s");
  if (ending->code() == 0) return answer;
  // The loader begins with the program's path.
  const std::string prefix = replica_program("cuda").string() + ": ";
  const std::string& words = ending->message();
  throw std::runtime_error(words.empty()
                               ? ending->status()
                               : words.substr(words.starts_with(prefix) ? prefix.size() : 0));
}

}  // namespace shakedown
