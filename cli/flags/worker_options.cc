#include <fmt/format.h>

#include "base/scalars.h"
#include "base/text.h"
#include "cli/flags/options.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr std::size_t kLongestNodeName = 4096;

std::string parse_node_name(const std::string& text) {
  if (text.size() > kLongestNodeName)
    throw InputError("is longer than " + format_bytes(kLongestNodeName));
  return to_utf8(non_empty(text));
}

std::filesystem::path parse_host_root(const std::string& text) {
  std::filesystem::path root = non_empty(text);
  std::error_code error;
  if (!std::filesystem::is_directory(root / "sys", error))
    throw InputError(quote(text) + " has no sys/ directory");
  return root;
}

PythonLibraries parse_python(const std::string& python) {
  try {
    return find_python_libraries(non_empty(python));
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("{}: {}", quote(python), printable(error.what())));
  }
}

}  // namespace

std::vector<Flag> host_flags() {
  return {{"node-name", "NAME", "This host's name in the report"},
          {"host-root", "DIR", "Where this host's sys/ and dev/ are, if not in /"}};
}

std::optional<std::string> read_node_name(const Arguments& arguments) {
  return arguments.one("node-name", parse_node_name);
}

std::filesystem::path read_host_root(const Arguments& arguments) {
  return arguments.one("host-root", parse_host_root).value_or("/");
}

std::vector<Flag> worker_flags() {
  const std::vector<Flag> own = {
      {"backend", "auto|cuda|cpu",
       "Where to run; auto uses the CPU only if there is no NVIDIA device"},
      {"replicas", "N", "Replicas for each worker; by default one for each GPU"},
      {"libs-from", "PYTHON", "Use the cuDNN, cuBLAS and NCCL of that Python environment"},
  };
  return joined({own, host_flags()});
}

std::optional<std::string> read_backend(const Arguments& arguments) {
  const std::vector<std::string> names = {"auto", "cuda", "cpu"};
  const auto chosen = arguments.one(
      "backend", [&](const std::string& text) { return parse_choice("value", text, names); });
  return chosen > 0 ? std::optional(names[*chosen]) : std::nullopt;
}

std::optional<int> read_replicas(const Arguments& arguments) {
  return arguments.one("replicas", whole(1, kMaxReplicasOfAWorker));
}

WorkerConfig read_worker_config(const Arguments& arguments, const std::string& host) {
  WorkerConfig config;
  const std::optional<std::string> backend = read_backend(arguments);
  config.host_root = read_host_root(arguments);
  config.fell_back = !backend && !has_nvidia_device() && !has_nvidia_device(config.host_root);
  config.backend = backend.value_or(config.fell_back ? "cpu" : "cuda");
  config.replicas = read_replicas(arguments);
  config.host = read_node_name(arguments).value_or(host);
  config.libraries = arguments.one("libs-from", parse_python);
  return config;
}

std::string warn_of_cpu(const WorkerConfig& config, const std::string& user) {
  if (config.backend != "cpu") return "";
  return fmt::format("{}: this {} uses the CPU and tests no GPU.",
                     config.fell_back ? "No NVIDIA device was found" : "As --backend asks", user);
}

}  // namespace shakedown
