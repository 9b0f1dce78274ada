#include "coordinator/diagnosis/hardware/gpu_models.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "workloads/yaml/reader.h"

namespace shakedown {

extern const char* const kGpuModelsText;

namespace {

using Words = std::set<std::string>;

// "NVIDIA A100-SXM4-80GB MIG 1g.10gb" has a100, sxm and 80gb.
Words words_of(std::string_view name) {
  static const RE2 kProfile(R"(\bmig\b.*)");
  static const RE2 kSize(R"((\d) +gb\b)");
  static const RE2 kSocket(R"(sxm\d)");
  static const RE2 kWord("([a-z0-9]+)");
  std::string text = lower_case(name);
  RE2::Replace(&text, kProfile, "");
  RE2::Replace(&text, kSize, "\\1gb");
  RE2::Replace(&text, kSocket, "sxm");
  Words words;
  re2::StringPiece rest(text);
  for (std::string word; RE2::FindAndConsume(&rest, kWord, &word);) words.insert(word);
  for (const char* brand : {"nvidia", "tesla", "geforce", "rtx"}) words.erase(brand);
  return words;
}

const std::map<Words, const pb::GpuModel*>& models_by_words() {
  static const auto all = [] {
    std::map<Words, const pb::GpuModel*> models;
    for (const pb::GpuModel& model : gpu_models().models()) {
      models.emplace(words_of(model.name()), &model);
      for (const std::string& alias : model.aliases()) models.emplace(words_of(alias), &model);
    }
    return models;
  }();
  return all;
}

}  // namespace

const pb::GpuModels& gpu_models() {
  static const pb::GpuModels all = [] {
    pb::GpuModels models;
    const Source source{"gpu_models.yaml"};
    YamlReader(models).read(*parse_yaml(kGpuModelsText, source), source);
    return models;
  }();
  return all;
}

const pb::GpuModel* find_gpu_model(std::string_view name) {
  // A run asks for the same few names once for each of its links.
  thread_local std::map<std::string, const pb::GpuModel*, std::less<>> answers;
  if (const auto known = answers.find(name); known != answers.end()) return known->second;
  Words words = words_of(name);
  auto found = models_by_words().find(words);
  if (found == models_by_words().end()) {
    std::erase_if(words, [](const std::string& word) { return word.ends_with("gb"); });
    found = models_by_words().find(words);
  }
  return answers[std::string(name)] = found == models_by_words().end() ? nullptr : found->second;
}

const pb::GpuArchitecture* find_gpu_architecture(std::string_view name) {
  const auto& all = gpu_models().architectures();
  const auto found = std::ranges::find(all, name, &pb::GpuArchitecture::name);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace shakedown
