// From a log's bytes to plain text, a piece at a time.
#pragma once

#include <iconv.h>
#include <zlib.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace shakedown::logs {

// Unpacks gzip, decodes UTF-16 that starts with a byte order mark, drops colour codes and NULs, and
// straightens quotes. The log's own lines end in "\n". A break that its line numbers do not count
// (a progress bar's return, a newline escaped in JSON) is "\r\n".
class LogText {
 public:
  // "-" is standard input. Throws InputError.
  explicit LogText(const std::string& path);
  LogText(const LogText&) = delete;
  LogText& operator=(const LogText&) = delete;
  ~LogText();

  // Appends the next piece, and returns whether more may follow. Throws InputError.
  bool read(std::string& text);

  // Why some or all of it could not be read. Empty if it all was.
  const std::string& problem() const { return problem_; }

 private:
  // These two leave their result short at the end, or at a problem.
  void read_bytes(std::string& bytes);
  void unpack();
  void check_limits();
  void stop(std::string problem);

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool is_file_ = false;  // And not a pipe or a device.
  bool is_gzip_ = false;
  z_stream gzip_{};
  std::string packed_;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};
  std::string problem_;
  std::string piece_;
  std::string pending_;  // Decoded, and not yet cleaned.
  std::uint64_t total_ = 0;
  std::uint64_t unbroken_ = 0;
  bool has_text_ = false;
  bool stopped_ = false;
};

// As std::count_if, in runs that the compiler turns into vector instructions.
template <class Test>
std::size_t count_bytes(std::string_view text, Test test) {
  constexpr std::size_t kRun = 64;
  std::size_t count = 0;
  for (; text.size() >= kRun; text.remove_prefix(kRun)) {
    std::uint8_t in_run = 0;
    for (std::size_t i = 0; i < kRun; ++i) in_run += test(static_cast<std::uint8_t>(text[i]));
    count += in_run;
  }
  for (const char byte : text) count += test(static_cast<std::uint8_t>(byte));
  return count;
}

}  // namespace shakedown::logs
