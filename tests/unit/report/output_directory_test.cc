// What runs that share one --out do to each other's files, and to the user's.
#include "coordinator/report/out/output_directory.h"

#include <gmock/gmock.h>

#include <map>
#include <thread>

#include "coordinator/repro/mark.h"
#include "tests/support/files.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

ResultFiles files(const std::string& text) { return {{kReportName, text}, {"junit.xml", text}}; }

class Out : public Files {
 protected:
  OutputDirectory start(const std::string& id, const std::vector<std::string>& inputs = {}) {
    return {root, id, files(id + " starts"), inputs,
            [this](const std::string& line) { said.push_back(line); }};
  }

  static void finish(OutputDirectory& run, const std::string& text) {
    run.settle();
    run.save(files(text));
  }

  void run_whole(const std::string& id, const ResultFiles& more = {}) {
    OutputDirectory run = start(id);
    run.append_log(0, id + " prints");
    run.save(more);
    finish(run, id + " ends");
  }

  std::string read(const std::string& name) const {
    std::ifstream file(root / name);
    return file ? std::string(std::istreambuf_iterator<char>(file), {}) : "(none)";
  }

  std::map<std::string, std::string> everything() const {
    std::map<std::string, std::string> all;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      const std::string name = entry.path().lexically_relative(root);
      all[name] = entry.is_regular_file() ? read(name) : "";
    }
    return all;
  }

  std::vector<std::string> said;
};

TEST_F(Out, KeepsEveryRunAndShowsOnlyTheLast) {
  const std::string reproducer = std::string(kReproducerMark) + "\n";
  run_whole("a", {{"repro.yaml", reproducer}, {"repro.py", "script"}});
  run_whole("b");
  OutputDirectory last = start("c");
  finish(last, "c ends");
  EXPECT_THAT(names_in(root),
              ElementsAre(".shakedown-latest", "junit.xml", "report.json", "report.previous.json",
                          "repro.previous.py", "repro.previous.yaml", "runs"));
  EXPECT_EQ(read("report.json"), "c ends");
  EXPECT_EQ(read("report.previous.json"), "b ends");
  EXPECT_EQ(read("runs/a/report.json"), "a ends");
  EXPECT_EQ(read("runs/a/replica-0.log"), "a prints");
  EXPECT_EQ(read("runs/a/repro.yaml"), reproducer);
  EXPECT_THAT(said, IsEmpty());
}

TEST_F(Out, ShowsTheRunThatStartedLastWhicheverEndsLast) {
  OutputDirectory early = start("a");
  run_whole("b");
  early.append_log(0, "a prints");
  finish(early, "a ends");
  EXPECT_EQ(read("junit.xml"), "b ends");
  EXPECT_EQ(read("replica-0.log"), "b prints");
  EXPECT_EQ(read("runs/a/junit.xml"), "a ends");
  EXPECT_EQ(early.paths().reproducers, root / "runs/a");
}

TEST_F(Out, SetsAsideWhatItDidNotWriteOrWasEdited) {
  write("junit.xml/inside", "a directory");
  write("target", "behind a link");
  fs::create_symlink("target", root / "report.json");
  write("replica-7.log", "the user's log");
  write("repro.yaml", "the user's workload");
  run_whole("a");
  EXPECT_THAT(said, ElementsAre(HasSubstr("junit.xml, replica-7.log, report.json to ")));
  EXPECT_EQ(read("set-aside/a/junit.xml/inside"), "a directory\n");
  EXPECT_EQ(read("set-aside/a/replica-7.log"), "the user's log\n");
  EXPECT_EQ(read("target"), "behind a link\n");
  EXPECT_EQ(read("repro.yaml"), "the user's workload\n");

  std::fstream(root / "junit.xml") << "A";
  OutputDirectory next = start("b");
  next.settle();
  write("junit.xml", "during the run");
  next.save({{"junit.xml", "b ends"}, {"repro.yaml", "found"}});
  EXPECT_EQ(read("runs/a/junit.xml"), "a ends");
  EXPECT_EQ(read("set-aside/b/junit.xml"), "A ends");
  EXPECT_EQ(read("set-aside/b/junit.xml.2"), "during the run\n");
  EXPECT_EQ(read("set-aside/b/repro.yaml"), "the user's workload\n");
}

TEST_F(Out, LosesNothingWhenFoldersAreRemoved) {
  run_whole("a");
  fs::remove_all(root / "runs");
  OutputDirectory run = start("b");
  run.settle();
  EXPECT_EQ(read("set-aside/b/report.json"), "a ends");
  fs::remove_all(root);
  run.save(files("b ends"));
  EXPECT_EQ(read("report.json"), "b ends");
  EXPECT_EQ(read("runs/b/report.json"), "b ends");
}

TEST_F(Out, IsAsBeforeWhenRunsWithdrawInAnyOrder) {
  run_whole("a");
  run_whole("b");
  write("junit.xml", "edited");
  fs::remove(root / "replica-0.log");
  const auto before = everything();
  for (std::array order = {0, 1, 2}; std::ranges::next_permutation(order).found;) {
    std::array runs = {start("c"), start("d"), start("e")};
    EXPECT_EQ(read("report.json"), "e starts");
    for (const int index : order) runs[index].withdraw();
    EXPECT_EQ(everything(), before);
  }
  EXPECT_THAT(said, IsEmpty());
}

TEST_F(Out, ShowsTheEndOfARunThatAWithdrawnOneHadCovered) {
  OutputDirectory run = start("a");
  OutputDirectory refused = start("b");
  run.append_log(0, "a prints");
  finish(run, "a ends");
  EXPECT_EQ(read("report.json"), "b starts");
  refused.withdraw();
  EXPECT_EQ(read("report.json"), "a ends");
  EXPECT_EQ(read("replica-0.log"), "a prints");
}

TEST_F(Out, TidiesUpAfterARunThatWasKilledBeforeItSettled) {
  run_whole("a");
  write("junit.xml", "edited");
  start("killed");
  run_whole("c");
  EXPECT_THAT(said, ElementsAre(HasSubstr("junit.xml to ")));
  EXPECT_THAT(names_in(root / "set-aside/killed"), ElementsAre("junit.xml"));
}

TEST_F(Out, TakesAnyIdAndTheSameOneTwice) {
  run_whole("../x");
  run_whole("../x");
  OutputDirectory queued = start("provisional");
  queued.name_after("given");
  run_whole("given");
  finish(queued, "its real end");
  EXPECT_THAT(names_in(root / "runs"), ElementsAre("___x", "___x.2", "given", "given.2"));
  EXPECT_EQ(read("report.json"), "its real end");
}

TEST_F(Out, HasNoMixOfRunsThatGoAtOnce) {
  {
    std::vector<std::jthread> runs(10);
    for (int id = 0; std::jthread & run : runs)
      run = std::jthread([this, name = std::to_string(id++)] { run_whole(name); });
  }
  const std::string last = read("report.json").substr(0, 1);
  EXPECT_EQ(read("junit.xml"), last + " ends");
  EXPECT_EQ(read("replica-0.log"), last + " prints");
  for (const char id : std::string("0123456789"))
    EXPECT_EQ(read(std::string("runs/") + id + "/report.json"), id + std::string(" ends"));
  EXPECT_FALSE(fs::exists(root / kSetAsideFolder));
}

TEST_F(Out, TakesTheLockOfAFrozenRunWhichThenStops) {
  fs::create_directories(root);
  std::optional<LockFile> frozen(root / "lock");
  const auto began = std::chrono::steady_clock::now();
  LockFile next(root / "lock", 100ms);
  EXPECT_GE(std::chrono::steady_clock::now() - began, 100ms);
  EXPECT_THROW(frozen->renew(), std::system_error);
  frozen.reset();
  EXPECT_NO_THROW(next.renew());
}

}  // namespace
}  // namespace shakedown
