#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <map>
#include <pugixml.hpp>
#include <sstream>

#include "base/text.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

// XML 1.0 has no way to write most control characters, nor U+FFFE and U+FFFF.
std::string for_xml(const std::string& any) {
  std::string result;
  for (const char byte : to_utf8(any)) {
    const bool control = static_cast<unsigned char>(byte) < 0x20 && byte != '\n' && byte != '\t';
    result += control ? fmt::format("\\x{:02x}", static_cast<int>(byte)) : std::string(1, byte);
    if (result.ends_with("\ufffe") || result.ends_with("\uffff"))
      result.replace(result.size() - 3, 3, "?");
  }
  return result;
}

void set(pugi::xml_node node, const char* name, const std::string& value) {
  node.append_attribute(name) = for_xml(value).c_str();
}

void count(pugi::xml_node node, const char* name) {
  node.attribute(name) = node.attribute(name).as_int() + 1;
}

class JunitWriter {
 public:
  explicit JunitWriter(const pb::Report& report)
      : report_(report), root_(add_counted(document_.root(), "testsuites", "shakedown")) {
    root_.append_attribute("time") = fmt::format("{:.3f}", report.seconds()).c_str();
    for (const pb::Finding& finding : report.findings()) {
      const Described one{&finding, describe_finding(report, finding, "")};
      all_.push_back(one);
      by_workload_[finding.workload()].push_back(one);
      for (const std::string& host : finding.hosts())
        by_host_[host].push_back({&finding, paragraph(finding.summary())});
    }
  }

  std::string write() && {
    begin_suite("run");
    pugi::xml_node properties = suite_.append_child("properties");
    const auto add_property = [&](const std::string& name, const std::string& value) {
      pugi::xml_node property = properties.append_child("property");
      set(property, "name", name);
      set(property, "value", value);
    };
    add_property("run_id", report_.run_id());
    add_property("seed", std::to_string(report_.seed()));
    add_property("version", report_.version());
    if (!report_.command().empty()) add_property("command", command_line_of(report_));
    for (int number = 0; const pb::Criterion& criterion : report_.criteria()) {
      add_property(fmt::format("criterion.{}", ++number),
                   fmt::format("{}  {}", pb::Verdict_Name(criterion.verdict()),
                               describe_criterion(criterion)));
    }
    judge(add_case(report_.title(), 0), report_.verdict(), all_);

    begin_suite("workloads");
    for (const pb::WorkloadResult& result : report_.workloads()) {
      pugi::xml_node test = add_case(name_of(result), result.seconds());
      judge(test, result.verdict(), by_workload_[result.name()]);
      test.append_child("system-out").text() = for_xml(describe_result(result)).c_str();
    }
    begin_suite("hosts");
    for (const pb::HostResult& host : report_.hosts())
      judge(add_case(host.host(), 0), host.verdict(), by_host_[host.host()]);
    begin_suite("not_covered");
    for (const std::string& gap : report_.not_covered())
      mark(add_case(gap, 0), "skipped", "skipped", "not covered");

    std::ostringstream text;
    pugi::xml_node declaration = document_.prepend_child(pugi::node_declaration);
    set(declaration, "version", "1.0");
    set(declaration, "encoding", "UTF-8");
    document_.save(text, "  ");
    return std::move(text).str();
  }

 private:
  struct Described {
    const pb::Finding* finding;
    std::string text;
  };

  static pugi::xml_node add_counted(pugi::xml_node parent, const char* kind, const char* name) {
    pugi::xml_node node = parent.append_child(kind);
    set(node, "name", name);
    for (const char* counter : {"tests", "failures", "errors", "skipped"})
      node.append_attribute(counter) = 0;
    return node;
  }

  void begin_suite(const char* name) {
    suite_ = add_counted(root_, "testsuite", name);
    if (report_.has_started())
      set(suite_, "timestamp",
          google::protobuf::util::TimeUtil::ToString(report_.started()).substr(0, 19));
  }

  pugi::xml_node add_case(const std::string& name, double seconds) {
    pugi::xml_node test = suite_.append_child("testcase");
    set(test, "classname", fmt::format("shakedown.{}", suite_.attribute("name").value()));
    set(test, "name", name);
    set(test, "time", fmt::format("{:.3f}", seconds));
    for (const pugi::xml_node node : {root_, suite_}) count(node, "tests");
    return test;
  }

  pugi::xml_node mark(pugi::xml_node test, const char* kind, const char* counter,
                      const std::string& message) {
    pugi::xml_node outcome = test.append_child(kind);
    set(outcome, "message", message);
    for (const pugi::xml_node node : {root_, suite_}) count(node, counter);
    return outcome;
  }

  void judge(pugi::xml_node test, pb::Verdict verdict, const std::vector<Described>& findings) {
    std::string text;
    for (const Described& one : findings) text += one.text + "\n";
    if (verdict == pb::FAIL) {
      // A workload also fails for a finding that an earlier one has shown.
      const std::vector<Described>& known = findings.empty() ? all_ : findings;
      const pb::Finding& first =
          known.empty() ? pb::Finding::default_instance() : *known[0].finding;
      pugi::xml_node failure = mark(test, "failure", "failures", first.summary());
      set(failure, "type", pb::Finding::Kind_Name(first.kind()));
      failure.text() = for_xml(text).c_str();
      return;
    }
    if (verdict != pb::PASS && report_.verdict() == pb::FAIL) {
      mark(test, "skipped", "skipped", "not tested to the end");
    } else if (verdict != pb::PASS) {
      set(mark(test, "error", "errors", fmt::format("{}", fmt::join(report_.inconclusive(), "; "))),
          "type", "INCONCLUSIVE");
    }
    if (!text.empty()) test.append_child("system-err").text() = for_xml(text).c_str();
  }

  const pb::Report& report_;
  pugi::xml_document document_;
  pugi::xml_node root_;
  pugi::xml_node suite_;
  std::vector<Described> all_;
  std::map<std::string, std::vector<Described>> by_workload_;
  std::map<std::string, std::vector<Described>> by_host_;
};

}  // namespace

std::string to_junit(const pb::Report& report) { return JunitWriter(report).write(); }

}  // namespace shakedown
