#include "proto/version.h"

#include <fmt/format.h>
#include <grpcpp/grpcpp.h>
#include <microhttpd.h>
#include <openssl/crypto.h>
#include <sqlite3.h>

#include "base/text.h"
#include "cli/about/about.h"
#include "cli/about/built_with.h"
#include "worker/agent/launch/mpi_loader.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {
namespace {

std::string line(std::string_view name, std::string_view version) {
  return fmt::format("  {:<15}{}\n", printable(name), printable(version));
}

// From lines of a name, a tab and a version.
std::string lines(const std::string& table) {
  std::string text;
  for (const std::string& row : split_on('\n', table)) {
    const std::size_t tab = row.find('\t');
    if (tab != std::string::npos) text += line(row.substr(0, tab), row.substr(tab + 1));
  }
  return text;
}

}  // namespace

std::string describe_versions() {
  std::string text = fmt::format("shakedown {}\nLoaded on this host:\n", kVersion);
  try {
    text += lines(ask_for_gpu_libraries());
  } catch (const std::runtime_error& error) {
    text += line("CUDA", fmt::format("none: {}", error.what()));
  }
  try {
    text += line("MPI", mpi_version());
  } catch (const std::runtime_error& error) {
    text += line("MPI", fmt::format("none: {}", error.what()));
  }
  text += line("gRPC", grpc::Version()) + line("OpenSSL", OpenSSL_version(OPENSSL_VERSION_STRING)) +
          line("SQLite", sqlite3_libversion()) + line("libmicrohttpd", MHD_get_version());
  return text + "Built with:\n" + lines(kBuiltWith);
}

}  // namespace shakedown
