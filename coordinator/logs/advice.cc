#include "coordinator/logs/advice.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <stdexcept>

namespace shakedown {
extern const char* const kAdviceText;  // The build compiles it in.
}

namespace shakedown::logs {

namespace {

using Names = std::vector<std::string>;
using Topics = std::map<std::string, Advice, std::less<>>;

constexpr std::size_t kMostCauses = 5;

template <class Enum>
Enum read_enum(const YAML::Node& node) {
  const auto* value = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByName(node.Scalar());
  if (value == nullptr) throw std::logic_error("the advice has an unknown name: " + node.Scalar());
  return static_cast<Enum>(value->number());
}

NextStep read_next(const YAML::Node& node) {
  return {"shakedown " + node["command"].as<std::string>(), node["outcome"].as<std::string>()};
}

// yaml-cpp does not merge: a mapping's "<<" gives the fields that it lacks itself.
YAML::Node merged(const YAML::Node& node) {
  if (!node["<<"]) return node;
  YAML::Node whole = YAML::Clone(node["<<"]);
  for (const auto& field : node) whole[field.first.Scalar()] = field.second;
  return whole;
}

LikelyCause read_cause(const YAML::Node& node) {
  const auto list = [&](const char* key) { return node[key].as<Names>(Names()); };
  const bool needs_clue = !list("only_with").empty();
  LikelyCause cause{.cause = read_enum<F::Cause>(node.begin()->first),
                    .text = node.begin()->second.as<std::string>(),
                    .action = node["do"].as<std::string>(),
                    .clues = list(needs_clue ? "only_with" : "first_with"),
                    .needs_clue = needs_clue,
                    .decides = node["decides"].as<bool>(false)};
  if (node["kind"]) cause.kind = read_enum<F::Kind>(node["kind"]);
  if (node["next"]) cause.next = read_next(node["next"]);
  return cause;
}

Topics load_topics() {
  Topics topics;
  for (const auto& entry : YAML::Load(kAdviceText)) {
    if (entry.first.Scalar().starts_with('.')) continue;  // It only holds anchors.
    const YAML::Node& node = entry.second;
    Advice advice = node["like"] ? topics.at(node["like"].Scalar()) : Advice();
    if (node["cause"]) advice.cause = read_enum<F::Cause>(node["cause"]);
    if (node["disposition"]) advice.disposition = read_enum<F::Disposition>(node["disposition"]);
    if (node["next"]) advice.next = read_next(node["next"]);
    advice.in_the_job = node["in_the_job"].as<std::string>(advice.in_the_job);
    advice.needs_model = node["needs_model"].as<bool>(false);
    advice.causes.clear();
    for (const YAML::Node& cause : node["causes"])
      advice.causes.push_back(read_cause(merged(cause)));
    topics[entry.first.Scalar()] = advice;
  }
  return topics;
}

std::string evidence_for(const LikelyCause& cause, const Clues& clues) {
  for (const std::string& all_of : cause.clues) {
    std::vector<std::string> parts;
    for (const auto name : std::views::split(all_of, '+')) {
      const auto clue = clues.find(std::string_view(name.begin(), name.end()));
      parts.push_back(clue == clues.end() ? "" : clue->second);
    }
    if (std::ranges::any_of(parts, &std::string::empty)) continue;
    parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
    return fmt::format("{}", fmt::join(parts, ", and "));
  }
  return {};
}

void settle(Advice& advice, F::Cause cause) {
  advice.cause = cause;
  if (cause == F::ENVIRONMENT) advice.disposition = F::FIX_CONFIG;
  if (cause == F::WORKLOAD || cause == F::DATA_PARALLEL) advice.disposition = F::FIX_MODEL;
}

// A mistake in the set-up or the program that has one remedy is its own cause.
void use_remedy(const Rule& rule, Advice& advice) {
  const bool of_the_model = rule.is(kOfTheModel);
  if (of_the_model || rule.kind == F::CONFIGURATION || rule.kind == F::VERSION_MISMATCH)
    advice.causes = {{of_the_model ? F::WORKLOAD : F::ENVIRONMENT, rule.meaning + "."}};
  std::ranges::find(advice.causes, false, &LikelyCause::needs_clue)->action = rule.remedy;
}

}  // namespace

const Topics& advice_topics() {
  static const Topics kTopics = load_topics();
  return kTopics;
}

std::string topic_of(const Rule& rule) {
  if (!rule.topic.empty()) return std::string(rule.topic);
  return rule.is(kOfTheModel) && rule.kind == F::CONFIGURATION ? "program"
                                                               : F::Kind_Name(rule.kind);
}

Advice advise(const Rule& rule, const Clues& clues) {
  const F::Kind kind = rule.is(kException) ? F::CRASH : rule.kind;
  Advice advice = advice_topics().at(topic_of(rule));
  advice.kind = kind;
  std::vector<LikelyCause>& causes = advice.causes;
  if (rule.topic.empty() && !rule.remedy.empty()) use_remedy(rule, advice);
  if (rule.is(kOfTheModel)) settle(advice, F::WORKLOAD);
  for (LikelyCause& cause : causes) cause.evidence = evidence_for(cause, clues);
  std::erase_if(causes,
                [](const LikelyCause& one) { return one.needs_clue && one.evidence.empty(); });
  std::ranges::stable_partition(causes,
                                [](const LikelyCause& one) { return !one.evidence.empty(); });
  // A topic lists a cause twice to give it two places, for different clues.
  std::set<std::string> offered;
  std::erase_if(causes, [&](const LikelyCause& one) { return !offered.insert(one.text).second; });
  if (causes.size() > kMostCauses) causes.erase(causes.begin() + kMostCauses, causes.end());
  LikelyCause& first = causes.front();
  if (first.decides) settle(advice, first.cause);
  advice.kind = first.kind.value_or(kind);
  advice.next = first.next.value_or(advice.next);
  if (first.evidence.empty()) first.evidence = "this is the usual cause of the root error";
  return advice;
}

}  // namespace shakedown::logs
