#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

std::string escape(std::string_view text,
                   std::initializer_list<std::pair<char, std::string_view>> escapes) {
  std::string result;
  for (const char letter : text) {
    std::string_view written(&letter, 1);
    for (const auto& [special, replacement] : escapes) {
      if (letter == special) written = replacement;
    }
    result += written;
  }
  return result;
}

std::string as_html(std::string_view text) {
  return escape(text, {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}});
}

std::string hash_source(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), hash.data());
  std::array<unsigned char, 2 * hash.size()> encoded{};
  const int size = EVP_EncodeBlock(encoded.data(), hash.data(), hash.size());
  return fmt::format("'sha256-{}'", std::string(encoded.begin(), encoded.begin() + size));
}

std::string make_page(const std::string& title, const std::string& text,
                      const std::string& page_data, const std::string& criteria) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{}</title>
<style>{}</style>
</head>
<body data-criteria="{}">
<pre id="plain">{}</pre>
<script type="application/json" id="dossier">{}</script>
<script>{}</script>
</body>
</html>
)",
                     hash_source(kPageScript), hash_source(kPageStyle), as_html(title), kPageStyle,
                     as_html(criteria), as_html(text), escape(page_data, {{'<', "\\u003c"}}),
                     kPageScript);
}

}  // namespace

std::string make_live_page() {
  return make_page("Shakedown", "This page needs JavaScript. `shakedown status` shows the same.",
                   "null", "null");
}

std::string make_report_page(const pb::PageData& page_data, const pb::Report& report) {
  return make_page(
      fmt::format("{} {} - Shakedown", pb::Verdict_Name(report.verdict()), report.run_id()),
      fmt::format("{}\nShakedown {}: {}\n", summarise(report, ""), printable(report.version()),
                  printable(command_line_of(report))),
      to_json(page_data, false), criteria_json(report));
}

std::string criteria_json(const pb::Report& report) {
  nlohmann::json criteria = nlohmann::json::array();
  for (const pb::Criterion& criterion : report.criteria())
    criteria.push_back(nlohmann::json::parse(to_json(criterion, false)));
  nlohmann::json started;
  if (report.has_started()) started = nlohmann::json::parse(to_json(report.started(), false));
  return nlohmann::json{{"version", report.version()},
                        {"command_line", command_line_of(report)},
                        {"started", std::move(started)},
                        {"criteria", std::move(criteria)},
                        {"sign_off", nlohmann::json::parse(sign_off_json(report))}}
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace shakedown
