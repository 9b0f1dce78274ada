#include <fcntl.h>
#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <csignal>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/about/about.h"
#include "cli/commands/commands.h"
#include "cli/console/log.h"
#include "cli/console/summary_file.h"
#include "cli/watch/job_session.h"

namespace shakedown {
namespace {

std::string variable_for(const Flag& flag) {
  std::string name = "SHAKEDOWN_";
  for (const char letter : flag.name)
    name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return name;
}

std::vector<std::string> from_environment(const Flag& flag) {
  const std::string text = variable(variable_for(flag).c_str());
  if (text.empty()) return {};
  if (!flag.repeats) return {text};
  std::vector<std::string> values;
  for (const std::string& part : split_on(';', text)) {
    if (!trim(part).empty()) values.emplace_back(trim(part));
  }
  return values;
}

// One subcommand's parser. Values stay text here; the command gives them meaning.
class Parser {
 public:
  explicit Parser(const Command& command)
      : command_(command), app_(command.help, "shakedown " + command.name) {
    app_.allow_extras();
    if (!command.operand.empty()) app_.add_option(command.operand, operands_)->type_name("");
    for (const Flag& flag : command.flags) {
      if (flag.value.empty()) {
        app_.add_flag("--" + flag.name)->description(flag.help);
      } else {
        app_.add_option("--" + flag.name)
            ->description(flag.help)
            ->type_name(flag.value)
            ->expected(1)
            ->take_all();
      }
    }
    if (!command.flags.empty())
      app_.footer("Every flag can also come from the environment, as SHAKEDOWN_<FLAG>.");
  }

  std::string help() const { return app_.help(); }

  // Of all words, those that are for Shakedown.
  std::span<char*> own_words(std::span<char*> words) const {
    if (!command_.runs_a_program()) return words;
    return {words.begin(), std::ranges::find(words, std::string_view("--"))};
  }

  Arguments parse(std::span<char*> words) {
    const std::span<char*> own = own_words(words);
    try {
      std::vector<std::string> reversed(own.rbegin(), own.rend());
      app_.parse(reversed);
    } catch (const CLI::ParseError& error) {
      throw InputError(printable(error.what()));
    }
    if (command_.runs_a_program() && !operands_.empty())
      throw InputError(fmt::format("put -- before the command, as in `shakedown {} -- {} ...`",
                                   command_.name, printable(operands_[0])));
    if (own.size() < words.size()) append(operands_, words.subspan(own.size() + 1));
    reject_extras();
    Arguments arguments{.operands = operands_, .command = {"shakedown", command_.name}};
    arguments.command.insert(arguments.command.end(), words.begin(), words.end());
    for (const Flag& flag : command_.flags) {
      Arguments::Given given{app_.get_option("--" + flag.name)->results(), "--" + flag.name};
      if (given.values.empty()) given = {from_environment(flag), variable_for(flag)};
      arguments.declared[flag.name] = given;
      if (arguments.has(flag.name) && !arguments.was_typed(flag.name))
        arguments.environment[given.origin] = variable(given.origin.c_str());
    }
    return arguments;
  }

 private:
  void reject_extras() const {
    std::vector<std::string> names = {"--help"};
    for (const Flag& flag : command_.flags) names.push_back("--" + flag.name);
    for (const std::string& extra : app_.remaining()) {
      if (extra == "--") continue;
      if (extra == "--token" || extra.starts_with("--token="))
        throw InputError(
            "other users could read a token on the command line; set SHAKEDOWN_TOKEN, or give "
            "--token-file");
      if (extra.starts_with('-'))
        throw InputError(unknown_name("flag", extra.substr(0, extra.find('=')), names));
      throw InputError("unexpected argument " + quote(extra));
    }
    if (operands_.size() < command_.fewest_operands)
      throw InputError(fmt::format("{} needs a {}", command_.name, command_.operand));
    if (operands_.size() > command_.most_operands)
      throw InputError("unexpected argument " + quote(operands_[command_.most_operands]));
  }

  const Command& command_;
  CLI::App app_;
  std::vector<std::string> operands_;
};

bool asks_for_help(std::string_view word) { return word == "--help" || word == "-h"; }

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      fmt::format("{}\n\nUsage: shakedown COMMAND [--help] | --version\n\n", kPurpose);
  for (const Command& command : commands)
    text += fmt::format("  {:<8}{}\n", command.name, command.help);
  return text + "\nExit codes: 0 pass, 1 fail, 2 bad flags or spec, 3 inconclusive.\n";
}

// The last two are for the build and for the shells.
std::optional<std::string> describe_program(std::span<char*> words,
                                            const std::vector<Command>& commands) {
  const std::string_view first = words.front();
  if (asks_for_help(first) || first == "help") return overview(commands);
  if (first == "--version") return describe_versions();
  if (first == "--manual") return make_manual(commands);
  if (first == "--complete") return complete(words.subspan(1), commands);
  return std::nullopt;
}

// Runs the subcommand that `words` name, or prints the help or the version. Throws InputError.
int dispatch(std::span<char*> words, const std::vector<Command>& commands) {
  if (words.empty()) {
    fmt::print(stderr, "{}", overview(commands));
    return kExitBadInput;
  }
  const std::string_view first = words.front();
  if (const std::optional<std::string> text = describe_program(words, commands)) {
    fmt::print("{}", *text);
    return kExitPass;
  }
  if (first == "--watch-rank") return watch_one_rank();
  const auto command = std::ranges::find(commands, first, &Command::name);
  if (command == commands.end()) {
    std::vector<std::string> names = {"--help", "--version"};
    for (const Command& known : commands) names.push_back(known.name);
    return with_summary_file(
        words, [&]() -> int { throw InputError(unknown_name("command", first, names)); });
  }
  Parser parser(*command);
  if (std::ranges::any_of(parser.own_words(words), asks_for_help)) {
    fmt::print("{}\n", trim(parser.help()));
    return kExitPass;
  }
  const auto run = [&] { return command->run([&] { return parser.parse(words.subspan(1)); }); };
  const bool summarises = contains(command->flags, summary_file_flag().name, &Flag::name);
  return summarises ? with_summary_file(parser.own_words(words), run) : run();
}

// Or the next file or socket would take a closed stream's number, and get what is printed. Writing
// to these still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// NFS tells of a full disk only when a descriptor is closed.
bool finish_output() {
  errno = 0;
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0 && close(dup(STDOUT_FILENO)) == 0)
    return true;
  const std::string why = errno == 0 ? "is the disk full, or the pipe closed?" : error_text(errno);
  std::fprintf(stderr, "shakedown: cannot write to standard output: %s\n", why.c_str());
  return false;
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  using namespace shakedown;
  occupy_closed_streams();
  // A parent that ignores SIGCHLD hands that down, and the replicas' exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  // A write past `ulimit -f` is then an error like that of a full disk, and no death.
  std::signal(SIGXFSZ, [](int /*caught*/) {});
  take_over_grpcs_log();
  const int code = print_any_error([&] {
    return dispatch(
        {argv + 1, argv + argc},
        {run_command(), list_command(), show_command(), check_command(), import_command(),
         watch_job_command(), serve_command(), worker_command(), submit_command(), status_command(),
         report_command(), cancel_command(), fleet_command(), health_command(), compare_command(),
         explain_command(), expect_command()});
  });
  return !finish_output() && code == kExitPass ? kExitInconclusive : code;
}
