#include "coordinator/handoff/slurm.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <zlib.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/handoff/program.h"

namespace shakedown {
namespace {

constexpr std::size_t kLongestSlurmReason = 200;

std::string slurm_field(const std::string& text, const RE2& pattern) {
  std::string value;
  RE2::PartialMatch(text, pattern, &value);
  return value;
}

std::string with_checksum(const std::string& node, const std::string& text) {
  const std::string both = node + " " + text;
  return fmt::format("{} #{:08x}", text,
                     crc32_z(0, reinterpret_cast<const Bytef*>(both.data()), both.size()));
}

// Slurm adds notes of its own to a reason. Only those of a reboot or an outage leave it ours.
bool is_our_reason(const std::string& node, const std::string& reason) {
  static const RE2 form(
      "((shakedown: .*) #[0-9a-f]{8})(?: : (?i:not responding|reboot (?:asap|issued|requested)))*");
  std::string whole;
  std::string text;
  return RE2::FullMatch(reason, form, &whole, &text) && whole == with_checksum(node, text);
}

// scontrol would take "ALL", "a,b" and "n[1-9]" for several nodes.
std::string one_slurm_node(const std::string& node) {
  static const RE2 plain(R"(\w[\w.-]*)");
  if (!RE2::FullMatch(node, plain) || lower_case(node) == "all")
    throw std::runtime_error(quote(node) + " is not the name of one node");
  return node;
}

class Slurm : public NodeScheduler {
 public:
  std::vector<NodeNames> nodes(const std::stop_token& stop) override {
    return read_slurm_names(output_of(run_program({"scontrol", "show", "node"}, "", stop)));
  }

  NodeView look(const std::string& node, const std::stop_token& stop) override {
    const ProgramResult result =
        run_program({"scontrol", "show", "node", one_slurm_node(node)}, "", stop);
    if ((result.out + result.err).find("Node " + node + " not found") != std::string::npos)
      return {.node = node};
    return read_slurm_node(node, output_of(result));
  }

  void take_out(const NodeView& view, const std::string& reason,
                const std::stop_token& stop) override {
    if (view.hold != NodeView::Hold::kInService) return;
    output_of(run_program({"scontrol", "update", "NodeName=" + one_slurm_node(view.node),
                           "State=DRAIN", "Reason=" + slurm_reason(view.node, reason)},
                          "", stop));
  }

  // RESUME would also return a node that has gone down since we looked.
  void withdraw(const NodeView& view, const std::stop_token& stop) override {
    if (view.hold != NodeView::Hold::kOurs) return;
    output_of(run_program(
        {"scontrol", "update", "NodeName=" + one_slurm_node(view.node), "State=UNDRAIN"}, "",
        stop));
  }

 private:
  static std::string output_of(const ProgramResult& result) {
    if (result.code != 0) throw std::runtime_error("scontrol failed: " + result.complaint());
    return result.out;
  }
};

}  // namespace

std::string slurm_reason(const std::string& node, const std::string& reason) {
  // Plain ASCII, because Slurm's accounting puts it in SQL and in fields between bars.
  static const RE2 others(R"([^\w.,:;%/()+=-]+)");
  std::string text = one_short_line(reason, kLongestSlurmReason);
  RE2::GlobalReplace(&text, others, " ");
  return with_checksum(node, "shakedown: " + std::string(trim(text)));
}

std::vector<NodeNames> read_slurm_names(const std::string& shown) {
  static const RE2 name(R"(^NodeName=(\S+))");
  static const RE2 address(R"(\sNodeAddr=(\S+))");
  static const RE2 host(R"(\sNodeHostName=(\S+))");
  std::vector<NodeNames> nodes;
  for (const std::string& line : split_on('\n', shown)) {
    if (line.starts_with("NodeName=")) nodes.push_back({slurm_field(line, name), {}});
    if (nodes.empty() || !nodes.back().aliases.empty()) continue;
    for (const RE2* pattern : {&host, &address}) {
      if (std::string alias = slurm_field(line, *pattern); !alias.empty())
        nodes.back().aliases.push_back(std::move(alias));
    }
  }
  return nodes;
}

NodeView read_slurm_node(const std::string& node, const std::string& shown) {
  static const RE2 state_field(R"(\sState=(\S+))");
  // The author and the time follow the first line, and further lines are indented.
  static const RE2 reason_field(R"(\sReason=(.*(?:\n {8}.*)*))");
  static const RE2 author(R"((?m) \[[^\[\]]*@[^\[\]]*\] *$)");
  static const RE2 drained("DRAIN");
  static const RE2 down("DOWN([*+]|$)|FAIL|FUTURE|INVAL");
  static const RE2 power_saving("POWER(ED|ING)?_DOWN");

  const std::vector<NodeNames> names = read_slurm_names(shown);
  std::string state = slurm_field(to_utf8(shown), state_field);
  if (names.size() != 1 || names[0].name != node || state.empty())
    throw std::runtime_error("scontrol did not show the state of the one node " + quote(node));
  std::string reason = slurm_field(to_utf8(shown), reason_field);
  RE2::Replace(&reason, author, "");
  NodeView view{.node = node,
                .said = one_short_line(reason.empty() ? state : state + ", " + reason, 300)};

  RE2::GlobalReplace(&state, power_saving, "");
  const bool is_down = RE2::PartialMatch(state, down);
  const bool is_drained = RE2::PartialMatch(state, drained);
  const bool reboots = state.find("REBOOT") != std::string::npos;
  view.marked = is_drained && is_our_reason(node, reason);
  using enum NodeView::Hold;
  if (view.marked) {
    view.hold = is_down || reboots ? kOursButDown : kOurs;
  } else {
    view.hold = is_down || is_drained || (reboots && !reason.empty()) ? kOthers : kInService;
  }
  return view;
}

std::unique_ptr<NodeScheduler> make_slurm() { return std::make_unique<Slurm>(); }

}  // namespace shakedown
