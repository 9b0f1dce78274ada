// `shakedown compare`: what changed between two runs.
#include <fmt/format.h>

#include <filesystem>
#include <future>

#include "base/errors.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/client.h"
#include "cli/flags/network_options.h"
#include "coordinator/report/comparison/comparison.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/out/result_files.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

constexpr std::size_t kLargestComparedReport = std::size_t{1} << 30;

// As "20261225-051200-3f9a", where no file has that name.
bool names_a_stored_run(const std::string& operand) {
  constexpr std::string_view kShape = "00000000-000000-0000";
  const auto fits = [](unsigned char letter, char shape) {
    return shape == '-' ? letter == '-' : std::isxdigit(letter) != 0;
  };
  std::error_code ignored;
  return std::ranges::equal(operand, kShape, fits) && !std::filesystem::exists(operand, ignored);
}

pb::Report read_compared_file(std::filesystem::path path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) path /= kReportName;
  const std::string text = read_file(path, kLargestComparedReport);
  return with_place(printable(path.string()), [&] {
    if (text.size() > kLargestComparedReport)
      throw InputError("it is larger than " + format_bytes(kLargestComparedReport));
    return report_from_json(text);
  });
}

pb::Report fetch_compared_run(const Arguments& arguments, const std::string& run) {
  try {
    return Client(read_coordinator(arguments)).report(run);
  } catch (const Unreachable& error) {
    throw Unreachable(fmt::format(
        "{} For a run that has a folder, give the folder, as in out/runs/{}", error.what(), run));
  }
}

int compare_runs(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const std::vector<std::string>& operands = arguments.operands;
  if (operands.size() < 2) {
    throw InputError(
        "compare needs two runs, the older first. Each is a report.json, a folder that has one, "
        "or the id of a coordinator's run");
  }
  const bool json = arguments.is_on("json");
  // Reading takes nearly all the time, so files are read side by side.
  std::array<std::future<pb::Report>, 2> files;
  std::array<pb::Report, 2> reports;
  for (const int i : {0, 1}) {
    if (!names_a_stored_run(operands[i]))
      files[i] = std::async(std::launch::async, read_compared_file, operands[i]);
  }
  const std::array is_file = {files[0].valid(), files[1].valid()};
  for (const int i : {0, 1}) {
    if (is_file[i]) reports[i] = files[i].get();
  }
  for (const int i : {0, 1}) {
    if (!is_file[i]) reports[i] = fetch_compared_run(arguments, operands[i]);
  }
  const Comparison comparison = compare_reports(reports[0], reports[1]);
  fmt::print("{}", json ? comparison_json(comparison) : describe_comparison(comparison));
  return exit_code(comparison.outcome);
}

}  // namespace

Command compare_command() {
  const std::vector<Flag> own = {{"json", "", "Print JSON, with every change"}};
  return {"compare",   "Show what changed between two runs, and exit with 1 if anything got worse",
          "RUN|FILE",  1,
          2,           joined({client_flags(), own}),
          compare_runs};
}

}  // namespace shakedown
