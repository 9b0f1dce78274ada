#include "cli/flags/handoff_options.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <cmath>
#include <filesystem>

#include "base/environment.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/handoff/program.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

constexpr const char* kServiceAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount/";

// A bare "10" could mean hosts or per cent, and a mistake would take out too many.
std::uint32_t parse_fleet_share(const std::string& text) {
  static const RE2 form(R"(\s*(?:(\d+\.?\d*|\.\d+) ?%|(0?\.\d+|1\.0+|0))\s*)");
  std::string percent;
  std::string fraction;
  if (RE2::FullMatch(text, form, &percent, &fraction)) {
    const double share = percent.empty() ? parse_real(fraction) : parse_real(percent) / 100;
    if (share <= 1) return static_cast<std::uint32_t>(std::floor(share * 1e6 + 1e-6));
  }
  throw InputError("needs a share of the fleet from 0% to 100%, such as 5%, not " + quote(text));
}

// No message may quote it.
std::string parse_webhook_url(std::string_view text) {
  static const RE2 form(R"((?i)https?://[^/?#\s][!-~]*)");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string url(trim(text));
  if (url.size() > 8192 || !RE2::FullMatch(url, form))
    throw InputError("needs one URL that begins with http:// or https://, in ASCII without spaces");
  return url;
}

std::string parse_api_url(const std::string& text) {
  static const RE2 form(R"((https?://[\w.:\[\]-]+(?:/[\w.~-]+)*)/?)");
  std::string url;
  if (!RE2::FullMatch(text, form, &url))
    throw InputError("needs a URL such as https://api.example.com:6443, without a password");
  return url;
}

std::string readable_path(const std::string& path) {
  read_file(non_empty(path));
  return std::filesystem::absolute(path).string();
}

void require_program(const std::string& program, const std::string& user) {
  if (!is_on_the_path(program))
    throw InputError(
        fmt::format("{} needs the program {}, which is not on the PATH", user, program));
}

std::string read_webhook_url(const Arguments& arguments) {
  const auto from_file = arguments.one("webhook-file", [](const std::string& path) {
    if (path.find("://") != std::string::npos)
      throw InputError("needs a file that holds the URL, because other users can read a flag");
    return parse_webhook_url(read_file(non_empty(path)));
  });
  const std::string text = variable("SHAKEDOWN_WEBHOOK");
  if (from_file || text.empty()) return from_file.value_or("");
  return with_place("SHAKEDOWN_WEBHOOK", [&] { return parse_webhook_url(text); });
}

// What the flags leave open comes from the pod that this runs in, if there is one.
void add_service_account(KubernetesAccess& access) {
  const std::string host = variable("KUBERNETES_SERVICE_HOST");
  const std::string port = variable("KUBERNETES_SERVICE_PORT");
  if (host.empty() || !access.url.empty() || !access.kubeconfig.empty() ||
      !variable("KUBECONFIG").empty())
    return;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  access.url =
      fmt::format("https://{}:{}", is_ipv6 ? "[" + host + "]" : host, port.empty() ? "443" : port);
  with_place("--kubernetes-cordon needs the pod's service account", [&] {
    const std::string folder = kServiceAccountFolder;
    if (access.token_file.empty()) access.token_file = readable_path(folder + "token");
    if (access.ca_file.empty()) access.ca_file = readable_path(folder + "ca.crt");
  });
}

std::optional<KubernetesAccess> read_kubernetes_access(const Arguments& arguments) {
  if (!arguments.is_on("kubernetes-cordon")) {
    for (const char* flag :
         {"kubeconfig", "kubernetes-api", "kubernetes-token-file", "kubernetes-ca"}) {
      if (arguments.has(flag) && arguments.was_typed(flag))
        throw InputError(fmt::format("--{} needs --kubernetes-cordon", flag));
    }
    return std::nullopt;
  }
  KubernetesAccess access{
      .kubeconfig = arguments.one("kubeconfig", readable_path).value_or(""),
      .url = arguments.one("kubernetes-api", parse_api_url).value_or(""),
      .token_file = arguments.one("kubernetes-token-file", readable_path).value_or(""),
      .ca_file = arguments.one("kubernetes-ca", readable_path).value_or("")};
  if (!access.kubeconfig.empty() && !access.url.empty())
    throw InputError("give --kubeconfig or --kubernetes-api, but not both");
  add_service_account(access);
  if (access.url.empty() && !(access.token_file.empty() && access.ca_file.empty()))
    throw InputError("--kubernetes-token-file and --kubernetes-ca need --kubernetes-api");
  require_program(access.url.empty() ? "kubectl" : "curl", "--kubernetes-cordon");
  return access;
}

}  // namespace

std::vector<Flag> handoff_flags() {
  return {
      {"slurm-drain", "", "Drain bad hosts in Slurm with scontrol, and return them when they pass"},
      {"kubernetes-cordon", "",
       "Cordon bad hosts in Kubernetes with a node condition, and return them when they pass"},
      {"webhook-file", "FILE",
       "Post each host that goes out or returns to the URL in this file; or set SHAKEDOWN_WEBHOOK"},
      {"max-out", "SHARE",
       "The most of the fleet to take out, as in 5% (10%, or one host of 2 to 9)"},
      {"kubeconfig", "FILE", "Reach Kubernetes through kubectl, with this file"},
      {"kubernetes-api", "URL", "Reach Kubernetes directly, at this API server"},
      {"kubernetes-token-file", "FILE", "The token for that API server"},
      {"kubernetes-ca", "FILE", "The certificates to trust for that API server (PEM)"}};
}

HandoffOptions read_handoff_options(const Arguments& arguments) {
  HandoffOptions options{.slurm = arguments.is_on("slurm-drain"),
                         .kubernetes = read_kubernetes_access(arguments),
                         .webhook_url = read_webhook_url(arguments),
                         .most_out = arguments.one("max-out", parse_fleet_share)};
  if (options.slurm) require_program("scontrol", "--slurm-drain");
  if (!options.webhook_url.empty()) require_program("curl", "the webhook");
  return options;
}

}  // namespace shakedown
