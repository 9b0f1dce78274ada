#include <gmock/gmock.h>

#include "base/errors.h"
#include "base/scalars.h"
#include "workloads/spec/load.h"
#include "workloads/spec/sweep.h"
#include "workloads/yaml/tree.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

using testing::HasSubstr;

constexpr const char* kClean = R"(name: gate
steps: 30
groups: all
train:
  input: [64, 8, 8]
  batch: 8
  precision: bf16
  layout: nhwc
  replication: data_parallel
  guard_pages: false
  parameter_order: [mix, bn]
  layers:
    - {name: mix, conv2d: {out: 3, kernel: 1}}
    - global_avg_pool
    - {name: up, conv2d: {out: 32, kernel: 1}}
    - {name: bn, batch_norm: {}}
    - relu
    - flatten
    - {name: head, linear: {out: 10}}
)";

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string edited(const std::string& from, const std::string& to) {
  return replaced(kClean, from, to);
}

std::string utf16(const std::string& ascii, bool big_endian, bool with_mark) {
  std::string bytes = !with_mark ? "" : big_endian ? "\xfe\xff" : "\xff\xfe";
  for (const char letter : ascii)
    bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

pb::Workload read(const std::string& text, const std::vector<std::string>& assignments = {}) {
  return load_text(text, "w.yaml", assignments).workloads.at(0).spec;
}

std::string refusal(const std::string& text, const std::vector<std::string>& assignments = {}) {
  try {
    read(text, assignments);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Yaml, ReadsEveryField) {
  const pb::Workload workload = read(kClean);
  EXPECT_EQ(workload.name(), "gate");
  EXPECT_EQ(workload.steps(), 30);
  EXPECT_THAT(workload.train().input(), testing::ElementsAre(64, 8, 8));
  EXPECT_EQ(workload.train().precision(), pb::Train::BF16);
  EXPECT_EQ(workload.train().replication(), pb::Train::DATA_PARALLEL);
  EXPECT_TRUE(workload.train().layers(1).has_global_avg_pool());
  EXPECT_EQ(workload.train().layers(2).conv2d().out(), 32);
}

TEST(Yaml, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::vector<std::string> variants = {
      std::string("\xef\xbb\xbf") + kClean,
      edited("\n", "\r\n"),
      edited("\n", "\r"),
      edited("\n", "  \n"),
      utf16(kClean, false, true),
      utf16(kClean, true, true),
      utf16(kClean, false, false),
      utf16(edited("\n", "\r\n"), false, true),
      std::string("# caf\xe9\n---\n") + kClean + "---\n",
      edited("batch: 8", "batch: \"8\""),
      edited("batch: 8", "batch: 8.0"),
      edited("[64, 8, 8]", "['64', \"8\", +8]"),
      edited("steps: 30", "steps: 3e1"),
      edited("bf16", "BF16"),
      edited("data_parallel", "Data-Parallel"),
      edited("false", "No"),
      edited("- relu", "- ReLU"),
      edited("- relu", "- relu:"),
      edited("batch_norm: {}", "batch_norm: null"),
      replaced(edited("{out: 3, kernel: 1}", "&one {out: 3, kernel: 1}"), "{out: 32, kernel: 1}",
               "{<<: *one, out: 32}"),
  };
  for (const std::string& variant : variants)
    EXPECT_EQ(read(variant).DebugString(), read(kClean).DebugString()) << variant;
}

TEST(Yaml, ReadsJson) {
  const pb::Workload workload = read(
      "{\n\t\"duration\": \"90s\",\n\t\"train\": {\"input\": [4], \"layers\": [{\"linear\": "
      "{\"out\": 2}}]}\n}");
  EXPECT_EQ(workload.name(), "w");
  EXPECT_EQ(workload.duration().seconds(), 90);
}

TEST(Yaml, ErrorsNameTheFileTheLineTheFieldAndTheNearestName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {edited("batch:", "bacth:"),
       R"(w.yaml:6: train.bacth: unknown field "bacth"; did you mean "batch"?)"},
      {edited("batch:", "batch_size:"), R"(did you mean "batch"?)"},
      {edited("bf16", "bf61"),
       R"(w.yaml:7: train.precision: unknown value "bf61"; did you mean "bf16"?)"},
      {edited("bf16", "4"), R"(w.yaml:7: train.precision: unknown value "4")"},
      {edited("- relu", "- rleu"),
       R"(w.yaml:17: train.layers[4]: unknown kind "rleu"; did you mean "relu"?)"},
      {edited("out: 32", "ou: 32"),
       R"(w.yaml:15: train.layers[2].conv2d.ou: unknown field "ou"; did you mean "out"?)"},
      {edited("[mix, bn]", "[mix, bnn]"),
       R"(w.yaml:11: train.parameter_order[1]: unknown layer "bnn"; did you mean "bn"?)"},
      {edited("[mix, bn]", "[mix, mix]"),
       "w.yaml:11: train.parameter_order[1]: \"mix\" is already listed"},
      {edited("name: bn,", "name: bn, from: [upp],"),
       R"(w.yaml:16: train.layers[3].from[0]: unknown earlier layer "upp"; did you mean "up"?)"},
      {edited("name: bn,", "name: bn, from: [mix],"),
       "w.yaml:15: train.layers[2]: no later layer reads \"up\""},
      {edited("layout: nhwc", "batch: 9"),
       "w.yaml:8: duplicate key \"batch\", first given on line 6"},
      {edited("out: 10", "out: 10, out: 10"), "w.yaml:19: duplicate key \"out\""},
      {edited("name: up", "name: mix"),
       "w.yaml:15: train.layers[2].name: an earlier layer is already named \"mix\""},
      {edited("groups: all", "duration: 5m"), "w.yaml:3: duration: cannot be combined with steps"},
      {edited("steps: 30", "steps: 0"), "w.yaml:2: steps: needs a value from 1"},
      {edited("steps: 30", "duration: 5 apples"), "w.yaml:2: duration: needs a time"},
      {edited("batch: 8", "batch: 0"), "w.yaml:6: train.batch: must be from 1"},
      {edited("batch: 8", "batch: -1"), "w.yaml:6: train.batch: needs a whole number"},
      {edited("batch: 8", "batch: 8.5"), "w.yaml:6: train.batch: needs a whole number"},
      {edited("batch: 8", "batch: 1.000"), "w.yaml:6: train.batch: needs a whole number"},
      {edited("batch: 8", "batch: 4294967304"), "w.yaml:6: train.batch: needs a whole number"},
      {edited("batch: 8", "batch:"), "w.yaml:6: train.batch: needs a value"},
      {edited("batch: 8", "batch: [8]"), "w.yaml:6: train.batch: needs a single value"},
      {edited("batch: 8", "batch: 1"),
       "w.yaml:16: train.layers[3].batch_norm: needs more than one value for each channel"},
      {edited("false", "maybe"), "w.yaml:10: train.guard_pages: "},
      {edited("out: 32, kernel: 1", "out: 32, kernel: 3"),
       "w.yaml:15: train.layers[2].conv2d.kernel: 3x3 does not fit in [3, 1, 1]"},
      {edited("out: 32, kernel: 1", "out: 32, kernel: 1, stride: 0"),
       "w.yaml:15: train.layers[2].conv2d.stride: needs a value from 1"},
      {edited("out: 32, kernel: 1", "out: 32, kernel: 1, groups: 2"),
       "w.yaml:15: train.layers[2].conv2d.groups: 2 must divide"},
      {edited("- flatten", "- tanh"),
       "w.yaml:19: train.layers[6].linear: needs [F] or [T, F] but reads [32, 1, 1]"},
      {edited("- relu", "- add"), "w.yaml:17: train.layers[4].from: add needs two or more layers"},
      {edited("- relu", "- {add: {}, from: [bn, mix]}"),
       "w.yaml:17: train.layers[4].add: needs equal shapes"},
      {edited("- relu", "- {name: x}"), "w.yaml:17: train.layers[4]: needs a kind of layer"},
      {edited("- relu", "- {relu: {}, tanh: {}}"),
       "w.yaml:17: train.layers[4].tanh: cannot be combined with relu"},
      {edited("- relu", "- resnet: {depth: 35}"),
       "w.yaml:17: train.layers[4].resnet.depth: must be 18, 34"},
      {edited("[64, 8, 8]", "[2147483647, 2147483647, 2147483647]"),
       "w.yaml:5: train.input: a tensor of"},
      {replaced(edited("out: 32", "out: 2000000000"), "out: 10", "out: 2000000000"),
       "w.yaml:19: train.layers[6].linear: a tensor of"},
      {edited("[64, 8, 8]", "[1, 2, 3, 4]"),
       "w.yaml:5: train.input: needs the shape of one sample"},
      {edited("[64, 8, 8]", "[64, 8, 8"), "this is not valid YAML"},
      {edited("gate", "caf\xe9"), "w.yaml:1: this is not text"},
      {std::string(kClean) + "---\nname: second\n", "w.yaml:21: a second YAML document"},
      {"train: {input: [4], layers: [relu]}", "w.yaml:1: train.layers: no layer has parameters"},
      {edited("  batch", "\tbatch"), "(line 6 is indented with a tab)"},
      {edited("name: gate", "name:\xc2\xa0gate"), "(line 1 holds a no-break space)"},
      {edited("  batch",
              "  \xc2\xa0"
              "batch"),
       R"(unknown field "\xa0batch")"},
      {std::string("```yaml\n") + kClean + "```\n", "(line 1 is a Markdown fence)"},
      {"name: x", "w.yaml:1: train: is missing"},
      {"# nothing\n", "w.yaml:1: the file is empty"},
      {", a", "w.yaml:1: this is not valid YAML"},
      {"workloads: [{workload: mpl}]",
       R"(w.yaml:1: workloads[0].workload: unknown workload "mpl"; did you mean "mlp"?)"},
      {"workloads: [{workload: quick}]", "a suite cannot hold another suite"},
      {"workloads:\n- {workload: mlp, set: [train.batch=x]}",
       "w.yaml:2: workloads[0].set: train.batch=x: needs a whole number"},
  };
  for (const auto& [text, expected] : cases) EXPECT_THAT(refusal(text), HasSubstr(expected));
}

TEST(Yaml, RefusesFilesPastItsLimits) {
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 20; ++i) {
    const std::string name = "a" + std::to_string(i);
    bomb.append(name)
        .append(": &")
        .append(name)
        .append(" [")
        .append(repeated("*a" + std::to_string(i - 1) + ", ", 8))
        .append("]\n");
  }
  EXPECT_THAT(refusal(bomb), HasSubstr("values once aliases are expanded"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("inside its own anchor"));
  EXPECT_THAT(refusal("a: &a x\nb: [" + repeated("*a, ", 10'001) + "]"),
              HasSubstr("more than 10000 aliases"));
  EXPECT_THAT(refusal(repeated("[", 50'000)), HasSubstr("deeper than 32 levels"));
  EXPECT_THAT(refusal(kClean + std::string(kMaxYamlBytes, '#')),
              HasSubstr("larger than the limit of 1.0 MiB"));
  const auto with_layers = [](int count) {
    return "train: {input: [2], layers: [" + repeated("{linear: {out: 2}}, ", count) + "]}";
  };
  EXPECT_EQ(refusal(with_layers(4096)), "accepted");
  EXPECT_THAT(refusal(with_layers(4097)), HasSubstr("at most 4096 layers"));
}

TEST(Set, ReachesFieldsListsAndNamedLayers) {
  const pb::Workload workload =
      read(kClean, {"duration=2m", "train.batch=4", "train.input=[3,5,5]", "train.input[1]=7",
                    "train.layers.up.conv2d.out=16", "train.layers[6].linear.bias=off",
                    "train.layers.4=tanh"});
  EXPECT_EQ(workload.duration().seconds(), 120);
  EXPECT_EQ(workload.train().batch(), 4);
  EXPECT_THAT(workload.train().input(), testing::ElementsAre(3, 7, 5));
  EXPECT_EQ(workload.train().layers(2).conv2d().out(), 16);
  EXPECT_TRUE(workload.train().layers(4).has_tanh());
  EXPECT_TRUE(workload.train().layers(6).linear().has_bias());
  const Loaded dotted = load("dataparallel-aligned", {"train.layers.head.2.conv2d.out=8"});
  EXPECT_EQ(dotted.workloads[0].spec.train().layers(2).conv2d().out(), 8);
}

TEST(Set, ErrorsNameTheFlag) {
  EXPECT_THAT(refusal(kClean, {"train.bach=4"}),
              HasSubstr(R"(--set train.bach=4: unknown field "bach"; did you mean "batch"?)"));
  EXPECT_THAT(refusal(kClean, {"train.batch=0"}),
              HasSubstr("--set train.batch=0: train.batch: must be from 1"));
  EXPECT_THAT(refusal(kClean, {"train.batch"}), HasSubstr("needs FIELD=VALUE"));
  EXPECT_THAT(refusal(kClean, {"train.batch.x=1"}), HasSubstr("has no fields"));
  EXPECT_THAT(refusal(kClean, {"train.layers.hed.linear.out=1"}),
              HasSubstr(R"(did you mean "head"?)"));
  EXPECT_THAT(refusal(kClean, {"train.layers.9.linear.out=1"}), HasSubstr("unknown element"));
  EXPECT_THAT(refusal(kClean, {"train.layers.head.conv2d.out=1"}),
              HasSubstr("this is a linear, not a conv2d"));
}

TEST(Library, EveryEntryLoadsUnderItsNameAndSurvivesBeingShown) {
  EXPECT_GE(library().size(), 7);
  for (const auto& [name, text] : library()) {
    const Loaded loaded = load(name);
    EXPECT_EQ(loaded.suite ? loaded.suite->name() : loaded.workloads[0].spec.name(), name);
    const Loaded again = load_text(
        loaded.suite ? to_yaml(*loaded.suite) : to_yaml(loaded.workloads[0].spec), "shown");
    ASSERT_EQ(again.workloads.size(), loaded.workloads.size());
    for (std::size_t i = 0; i < again.workloads.size(); ++i) {
      EXPECT_EQ(again.workloads[i].spec.DebugString(), loaded.workloads[i].spec.DebugString());
    }
  }
}

TEST(Show, KeepsAwkwardTextAsText) {
  pb::Workload workload = read(kClean, {"duration=1.5s"});
  for (const char* name :
       {"null", "~", "a: b", "\"x\"\n#y", "[1, 2]", " edge ", "*star", "a,b", "caf\xc3\xa9"}) {
    workload.set_name(name);
    workload.mutable_train()->mutable_layers(6)->set_name(name);
    EXPECT_EQ(read(to_yaml(workload)).DebugString(), workload.DebugString());
  }
}

TEST(Layers, SayWhatIsWrongWithTheirOptionsOrTheirInputs) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"input: [4], layers: [layer_norm, {dropout: {p: 1}}]",
       "dropout.p: needs a value from 0 up to"},
      {"input: [4], layers: [layer_norm, {dropout: {p: -0.1}}]", "dropout.p: needs a value"},
      {"input: [4], layers: [layer_norm, {dropout: {p: 20%}}]", "dropout.p: needs a number"},
      {"input: [4], layers: [{lstm: {hidden: 2}}]", "lstm: needs [T, F] but reads [4]"},
      {"input: [4, 4], layers: [lstm]", "lstm.hidden: needs a value"},
      {"input: [4, 4], layers: [{lstm: {hidden: 2, layers: 0}}]", "lstm.layers: needs a value"},
      {"input: [4], layers: [layer_norm, {embedding: {count: 3, out: 2}}]",
       "needs the model's input"},
      {"input: [4], layers: [{embedding: {out: 2}}]", "embedding.count: needs a value"},
      {"input: [4], layers: [{name: a, embedding: {count: 3, out: 1}}, {name: b, flatten: {}}, "
       "{add: {}, from: [b, input]}]",
       "layers[2]: the input holds token ids"},
      {"input: [4], layers: [layer_norm, mul]", "mul needs two or more layers"},
      {"input: [4], layers: [{name: a, linear: {out: 2}}, {mul: {}, from: [a, input]}]",
       "needs equal shapes"},
      {"input: [2, 4, 4], layers: [{name: a, conv2d: {out: 2, kernel: 3}}, {concat: {}, from: [a, "
       "input]}]",
       "differ only in"},
      {"input: [4], loss: cross_entropy, layers: [{linear: {out: 1}}]",
       "train.loss: cross_entropy needs from 2"},
      {"input: [4], batch: 2, global_batch: 7, layers: [layer_norm]",
       "cannot be combined with batch"},
      {"input: [4], global_batch: 0, layers: [layer_norm]", "train.global_batch: must be from 1"},
  };
  for (const auto& [fields, expected] : cases)
    EXPECT_THAT(refusal("train: {" + fields + "}"), HasSubstr(expected));
}

TEST(Sweep, TakesNumbersRangesAndSteps) {
  using Values = std::vector<std::string>;
  EXPECT_EQ(parse_sweep("train.batch=1..3").values, (Values{"1", "2", "3"}));
  EXPECT_EQ(parse_sweep(" train.input[0] = 100, 2 .. 9 : 3 ,5,").values,
            (Values{"2", "5", "8", "100"}));
  EXPECT_EQ(parse_sweep("p=0..0.3:0.1").values, (Values{"0", "0.1", "0.2", "0.3"}));
  EXPECT_EQ(parse_sweep("n=2147483646..2147483647").values, (Values{"2147483646", "2147483647"}));
  for (const char* wrong : {"", "train.batch", "=1..2", "a=", "a=3..1", "a=1..", "a=1...5",
                            "a=1..4:0", "a=0..0.5", "a=x", "a=1..1e30", "a=1..1001"})
    EXPECT_THROW(parse_sweep(wrong), InputError) << wrong;
}

TEST(Sweep, RefusesSingleValuesButNotAFieldThatTakesNone) {
  const std::vector<SweepPoint> points =
      load_sweep(read_library("batchnorm1d-widths"), {}, parse_sweep("train.batch=1..2"));
  EXPECT_THAT(points.at(0).refusal, HasSubstr("needs more than one value for each channel"));
  EXPECT_EQ(points.at(1).loaded.workloads.at(0).spec.train().batch(), 2);
  for (const char* wrong :
       {"train.bacth=1..2", "name=1..2", "train.precision=1..2", "train.batch=0"})
    EXPECT_THROW(load_sweep(read_library("mlp"), {}, parse_sweep(wrong)), InputError) << wrong;
}

TEST(Scalars, ReadsDurations) {
  const std::vector<std::pair<const char*, int>> cases = {
      {"500ms", 500}, {"90", 90'000}, {"1.5m", 90'000}, {"10 MIN", 600'000}, {"1h30m", 5'400'000}};
  for (const auto& [text, milliseconds] : cases)
    EXPECT_EQ(parse_duration(text).count(), milliseconds) << text;
  for (const char* text : {"", "0", "-5s", "m", "5x", "nan", "inf", "1e30", "1h30", "1..2s"}) {
    EXPECT_THROW(parse_duration(text), InputError) << text;
  }
}

}  // namespace
}  // namespace shakedown
