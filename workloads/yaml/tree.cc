#include "workloads/yaml/tree.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

using Kind = YamlNode::Kind;

// yaml-cpp's own tree accepts duplicate keys and has no limits, so this builds one from its events.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const Source& source) : source_(source) {}

  YamlNode::Pointer root() const { return root_ ? root_ : std::make_shared<YamlNode>(); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp starts empty documents for ever at a token that it cannot place, such as a comma.
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      fail(mark.line + 1, "this is not valid YAML: unexpected character");
    }
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(Kind::null, mark, anchor);
    close();
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    if (to_utf8(text) != text || text.find('\0') != std::string::npos) {
      fail(mark.line + 1, "this is not text; save the file as UTF-8");
    }
    open(Kind::scalar, mark, anchor).text = text;
    close();
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      fail(mark.line + 1, "an alias cannot be used inside its own anchor");
    if (++aliases_ > kMaxYamlAliases) {
      fail(mark.line + 1, fmt::format("more than {} aliases", kMaxYamlAliases));
    }
    count(found->second.nodes, mark);
    attach(found->second.node, mark.line + 1);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::map, mark, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    std::shared_ptr<YamlNode> node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::size_t nodes_before = 0;
    std::map<std::string, int> key_lines;
  };
  struct Anchored {
    YamlNode::Pointer node;
    std::size_t nodes = 0;
  };

  [[noreturn]] void fail(int line, const std::string& problem) const {
    throw InputError(fmt::format("{}: {}", source_.at(line), problem));
  }

  void count(std::size_t nodes, const YAML::Mark& mark) {
    nodes_ += nodes;
    if (nodes_ > kMaxYamlNodes) {
      fail(mark.line + 1,
           fmt::format("more than {} values once aliases are expanded", kMaxYamlNodes));
    }
  }

  YamlNode& open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() > kMaxYamlDepth) {
      fail(mark.line + 1, fmt::format("nesting is deeper than {} levels", kMaxYamlDepth));
    }
    open_.push_back({std::make_shared<YamlNode>(YamlNode{kind, mark.line + 1}), anchor, nodes_});
    count(1, mark);
    return *open_.back().node;
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (done.key_lines.contains("<<")) merge(done);
    if (done.anchor != YAML::NullAnchor)
      anchors_[done.anchor] = {done.node, nodes_ - done.nodes_before};
    attach(done.node, done.node->line);
  }

  void attach(const YamlNode::Pointer& node, int line) {
    if (open_.empty()) {
      if (node->kind == Kind::null) return;
      if (root_) fail(line, "a second YAML document starts here; a file holds one");
      root_ = node;
      return;
    }
    Open& parent = open_.back();
    std::vector<YamlNode::Entry>& entries = parent.node->entries;
    if (parent.node->kind == Kind::list) {
      parent.node->items.push_back(node);
    } else if (!entries.empty() && !entries.back().value) {
      entries.back().value = node;
    } else if (node->kind != Kind::scalar) {
      fail(line, "a key must be a plain name");
    } else if (const auto [first, fresh] = parent.key_lines.emplace(node->text, line); !fresh) {
      fail(line, fmt::format("duplicate key {}, first given on line {}", quote(node->text),
                             first->second));
    } else {
      entries.push_back({node->text, line, nullptr});
    }
  }

  // `<<: *defaults` supplies the keys that the map does not have itself.
  void merge(Open& map) const {
    std::vector<YamlNode::Entry>& entries = map.node->entries;
    const auto position = std::ranges::find(entries, "<<", &YamlNode::Entry::key);
    const YamlNode::Entry merged = std::move(*position);
    entries.erase(position);
    const bool several = merged.value->kind == Kind::list;
    for (const auto& other : several ? merged.value->items : std::vector{merged.value}) {
      if (other->kind != Kind::map) fail(merged.line, "<< needs a map or a list of maps");
      for (const YamlNode::Entry& entry : other->entries) {
        if (map.key_lines.emplace(entry.key, entry.line).second) entries.push_back(entry);
      }
    }
  }

  const Source& source_;
  YamlNode::Pointer root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Anchored> anchors_;
  std::size_t nodes_ = 0;
  std::size_t aliases_ = 0;
  int document_start_ = -1;
};

// Names what is hard to see in a file that does not parse, on the line of the error or the one
// before.
std::string hint(const std::string& text, int error_line) {
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; number <= error_line && std::getline(lines, line); ++number) {
    const char* trouble = nullptr;
    if (line.find('\t') < line.find_first_not_of(" \t")) trouble = "is indented with a tab";
    if (line.find("\xc2\xa0") != std::string::npos) trouble = "holds a no-break space";
    if (line.starts_with("```")) trouble = "is a Markdown fence";
    if (trouble != nullptr && number + 1 >= error_line)
      return fmt::format(" (line {} {})", number, trouble);
  }
  return {};
}

}  // namespace

std::string Source::at(int line) const {
  return has_lines ? fmt::format("{}:{}", printable(name), line) : printable(name);
}

YamlNode::Pointer parse_yaml(const std::string& text, const Source& source) {
  // yaml-cpp knows LF and CRLF, but YAML lets a lone CR end a line too.
  std::string lines = text;
  if (lines.find_first_of(std::string_view("\n\0", 2)) == std::string::npos)
    std::ranges::replace(lines, '\r', '\n');
  std::istringstream stream(lines);
  TreeBuilder builder(source);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const int line = error.mark.line + 1;
    throw InputError(fmt::format("{}: this is not valid YAML: {}{}", source.at(line),
                                 printable(error.msg), hint(lines, line)));
  }
  return builder.root();
}

}  // namespace shakedown
