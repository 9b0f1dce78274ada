// A cordon, an annotation that says whose it is, and a node condition.
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>
#include <re2/re2.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "coordinator/handoff/http.h"
#include "coordinator/handoff/program.h"
#include "coordinator/handoff/scheduler.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;

constexpr const char* kCordonAnnotation = "shakedown/cordon";
constexpr const char* kNodeCondition = "ShakedownBadHost";
constexpr const char* kFieldManager = "shakedown";
constexpr std::size_t kLongestCordonReason = 500;

// Null if it is not there.
const Json& member_at(const Json& object, std::initializer_list<const char*> path) {
  static const Json none;
  const Json* at = &object;
  for (const char* key : path) {
    const auto found = at->find(key);
    if (found == at->end()) return none;
    at = &*found;
  }
  return *at;
}

std::string text_at(const Json& object, std::initializer_list<const char*> path) {
  const Json& value = member_at(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string one_kubernetes_node(const std::string& node) {
  static const RE2 plain("[a-z0-9][a-z0-9.-]*");
  if (!RE2::FullMatch(node, plain))
    throw std::runtime_error(quote(node) + " is not the name of a node");
  return node;
}

NodeView read_kubernetes_node(const Json& node) {
  NodeView view{.node = text_at(node, {"metadata", "name"}),
                .version = text_at(node, {"metadata", "resourceVersion"})};
  if (view.node.empty() || view.version.empty())
    throw std::runtime_error("the API server's answer is not a node");
  const bool annotated = !member_at(node, {"metadata", "annotations", kCordonAnnotation}).is_null();
  view.marked = annotated;
  for (const Json& condition : member_at(node, {"status", "conditions"}))
    view.marked = view.marked || text_at(condition, {"type"}) == kNodeCondition;

  // Our annotation outlasts another's uncordon and cordon, but the field then has another manager.
  std::string other;
  for (const Json& entry : member_at(node, {"metadata", "managedFields"})) {
    const std::string manager = text_at(entry, {"manager"});
    if (manager != kFieldManager &&
        !member_at(entry, {"fieldsV1", "f:spec", "f:unschedulable"}).is_null())
      other = " by " + one_short_line(manager, 100);
  }
  using enum NodeView::Hold;
  const bool cordoned = member_at(node, {"spec", "unschedulable"}) == true;
  view.hold = !cordoned ? kInService : annotated && other.empty() ? kOurs : kOthers;
  if (cordoned) view.said = "cordoned" + other;
  return view;
}

class Kubernetes : public NodeScheduler {
 public:
  explicit Kubernetes(KubernetesAccess access) : access_(std::move(access)) {}

  std::vector<NodeNames> nodes(const std::stop_token& stop) override {
    std::vector<NodeNames> names;
    std::string next;
    const auto deadline = Clock::now() + 6 * kHandoffCallTimeout;
    do {
      if (Clock::now() > deadline) throw std::runtime_error("the list of nodes does not end");
      const std::string path =
          "/api/v1/nodes?limit=250" + (next.empty() ? "" : "&continue=" + next);
      const Json page =
          access_.url.empty() ? kubectl({"get", "nodes"}, stop) : request(path, "", stop);
      if (!page.contains("items"))
        throw std::runtime_error("the API server's answer is not a list of nodes");
      for (const Json& node : page["items"]) {
        NodeNames& one = names.emplace_back(NodeNames{text_at(node, {"metadata", "name"}), {}});
        one.aliases.push_back(text_at(node, {"metadata", "labels", "kubernetes.io/hostname"}));
        for (const Json& address : member_at(node, {"status", "addresses"}))
          one.aliases.push_back(text_at(address, {"address"}));
      }
      next = text_at(page, {"metadata", "continue"});  // In the base64 of URLs.
    } while (!next.empty());
    return names;
  }

  NodeView look(const std::string& node, const std::stop_token& stop) override {
    const std::string name = one_kubernetes_node(node);
    const Json found = access_.url.empty()
                           ? kubectl({"get", "node", name, "--show-managed-fields"}, stop)
                           : request("/api/v1/nodes/" + name, "", stop);
    return found.is_null() ? NodeView{.node = node} : read_kubernetes_node(found);
  }

  void take_out(const NodeView& view, const std::string& reason,
                const std::stop_token& stop) override {
    using google::protobuf::util::TimeUtil;
    const std::string text = one_short_line(reason, kLongestCordonReason);
    Json cordon;
    cordon["metadata"]["annotations"][kCordonAnnotation] = text;
    cordon["spec"]["unschedulable"] = true;
    const NodeView cordoned = patch(view, false, std::move(cordon), stop);
    const std::string now = TimeUtil::ToString(TimeUtil::TimeTToTimestamp(std::time(nullptr)));
    patch_condition(cordoned,
                    {{"status", "True"},
                     {"reason", "BadHost"},
                     {"message", text},
                     {"lastHeartbeatTime", now},
                     {"lastTransitionTime", now}},
                    stop);
  }

  // The annotation goes last, so that an attempt that was cut short is still known as ours.
  void withdraw(const NodeView& view, const std::stop_token& stop) override {
    if (!view.marked) return;
    const NodeView cleared = patch_condition(view, {{"$patch", "delete"}}, stop);
    Json change;
    change["metadata"]["annotations"][kCordonAnnotation] = nullptr;
    if (view.hold == NodeView::Hold::kOurs) change["spec"]["unschedulable"] = nullptr;
    patch(cleared, false, std::move(change), stop);
  }

 private:
  NodeView patch_condition(const NodeView& view, Json condition,
                           const std::stop_token& stop) const {
    condition["type"] = kNodeCondition;
    Json change;
    change["status"]["conditions"].push_back(std::move(condition));
    return patch(view, true, std::move(change), stop);
  }

  NodeView patch(const NodeView& view, bool of_status, Json change,
                 const std::stop_token& stop) const {
    change["metadata"]["resourceVersion"] = view.version;
    const std::string node = one_kubernetes_node(view.node);
    Json changed;
    if (access_.url.empty()) {
      std::vector<std::string> words = {"patch", "node", node,
                                        fmt::format("--field-manager={}", kFieldManager),
                                        "--patch=" + change.dump()};
      if (of_status) words.emplace_back("--subresource=status");
      changed = kubectl(std::move(words), stop);
    } else {
      changed = request(fmt::format("/api/v1/nodes/{}{}?fieldManager={}", node,
                                    of_status ? "/status" : "", kFieldManager),
                        change.dump(), stop);
    }
    if (changed.is_null()) throw NodeChanged("the node was deleted");
    return read_kubernetes_node(changed);
  }

  // This and the next give null for a node that does not exist.
  Json kubectl(std::vector<std::string> words, const std::stop_token& stop) const {
    words.insert(words.begin(), "kubectl");
    words.emplace_back("--output=json");
    if (!access_.kubeconfig.empty()) words.push_back("--kubeconfig=" + access_.kubeconfig);
    const ProgramResult result = run_program(std::move(words), "", stop);
    if (result.code == 0) return Json::parse(result.out, nullptr, false);
    const auto says = [&](const char* text) { return result.err.find(text) != std::string::npos; };
    if (says("(NotFound): nodes ")) return nullptr;
    if (says("(Conflict)")) throw NodeChanged(result.complaint());
    throw std::runtime_error("kubectl failed: " + result.complaint());
  }

  Json request(const std::string& path, const std::string& change,
               const std::stop_token& stop) const {
    HttpCall call{.method = change.empty() ? "GET" : "PATCH",
                  .url = access_.url + path,
                  .headers = {"Accept: application/json"},
                  .body = change,
                  .ca_file = access_.ca_file};
    if (!change.empty())
      call.headers.emplace_back("Content-Type: application/strategic-merge-patch+json");
    if (!access_.token_file.empty()) call.headers.push_back("Authorization: Bearer " + token());
    const HttpAnswer answer = call_http(call, stop);
    Json body = Json::parse(answer.body, nullptr, false);
    if (answer.succeeded()) return body;
    // A proxy's 404 does not mean that the node is gone.
    if (answer.status == 404 && text_at(body, {"reason"}) == "NotFound") return nullptr;
    const std::string said = one_short_line(text_at(body, {"message"}), 300);
    if (answer.status == 409) throw NodeChanged(said);
    throw std::runtime_error(fmt::format("the API server answered with status {}{}", answer.status,
                                         said.empty() ? "" : ": " + said));
  }

  std::string token() const {
    std::ifstream file(access_.token_file);
    std::string word;
    if (!(file >> word))
      throw std::runtime_error("cannot read a token from " + printable(access_.token_file));
    return word.starts_with("\xef\xbb\xbf") ? word.substr(3) : word;
  }

  KubernetesAccess access_;
};

}  // namespace

std::unique_ptr<NodeScheduler> make_kubernetes(KubernetesAccess access) {
  return std::make_unique<Kubernetes>(std::move(access));
}

}  // namespace shakedown
