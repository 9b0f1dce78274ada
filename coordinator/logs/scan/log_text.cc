#include "coordinator/logs/scan/log_text.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/text.h"

namespace shakedown::logs {
namespace {

constexpr std::size_t kPiece = 128 << 10;
constexpr std::uint64_t kLongestLine = 1280ULL << 20;
// Of a pipe or a device, which may never end.
constexpr std::uint64_t kLongestBlank = 64 << 20;
constexpr std::uint64_t kLongestStream = 4ULL << 30;
// No escape sequence that is dropped is longer.
constexpr std::size_t kLookAhead = 64;

bool is_binary(std::string_view bytes) {
  const std::size_t odd = count_bytes(bytes, [](std::uint8_t byte) {
    return byte < 7 || byte >= 0xf8 || (static_cast<std::uint8_t>(byte - 14) < 18 && byte != 0x1b);
  });
  return odd > 2 && 16 * odd > bytes.size();
}

// Leaves out what is not a character, such as half of a pair at the end of a piece.
void decode(iconv_t converter, std::string& piece) {
  std::string encoded = piece;
  piece.resize(2 * piece.size());
  char* in = encoded.data();
  char* out = piece.data();
  std::size_t left = encoded.size();
  std::size_t room = piece.size();
  for (; iconv(converter, &in, &left, &out, &room) != 0 && left >= 2; left -= 2) in += 2;
  piece.resize(piece.size() - room);
}

bool needs_care(std::uint8_t byte) {
  return (byte < ' ' && byte != '\n') || byte == '\\' || byte == 0xc2 || byte == 0xe2 ||
         byte == 0xef;
}

struct Change {
  std::size_t length;
  std::string_view into;
};

// For the start of `text`, which needs care.
Change change_for(std::string_view text) {
  const auto at = [&](std::size_t i) { return i < text.size() ? text[i] : '\n'; };
  switch (text[0]) {
    case '\r': return {1, at(1) == '\n' || at(1) == '\r' ? "" : "\r\n"};
    case '\t': return {1, "  "};
    case '\x1b': {
      if (at(1) != '[') return {at(1) == '(' ? 3U : 1U, ""};
      std::size_t end = 2;
      while (end < kLookAhead - 1 && at(end) >= ' ' && at(end) < '@') ++end;
      return {at(end) == '\n' ? end : end + 1, ""};
    }
    case '\\':
      // Not the folder of a Windows path, such as torch\nn.
      if (at(1) == 'n' && (at(2) < 'a' || at(2) > 'z' || text.starts_with("\\ntorch.")))
        return {2, "\r\n"};
      break;
    case '\xc2':
      if (at(1) == '\xa0') return {2, " "};
      break;
    case '\xe2':
      if (at(1) != '\x80') break;
      if (at(2) == '\x98' || at(2) == '\x99') return {3, "'"};
      if (at(2) == '\x9c' || at(2) == '\x9d') return {3, "\""};
      if (at(2) >= '\x90' && at(2) <= '\x94') return {3, "-"};
      if (at(2) == '\x8b') return {3, ""};
      if (at(2) == '\xaf' || at(2) == '\x89') return {3, " "};
      break;
    case '\xef':
      if (text.starts_with("\xef\xbb\xbf")) return {3, ""};
      break;
    default: return {1, ""};
  }
  return {1, text.substr(0, 1)};
}

// Moves `raw` to the end of `text`, but for a tail whose meaning depends on what comes next.
void clean(std::string& raw, bool last, std::string& text) {
  const std::size_t end = last ? raw.size() : raw.size() - std::min(raw.size(), kLookAhead);
  const std::string_view all = raw;
  const std::size_t had = text.size();
  text.resize(had + 2 * raw.size());
  char* out = text.data() + had;
  std::size_t at = 0;
  while (at < end) {
    const std::string_view run = all.substr(at, std::min<std::size_t>(64, end - at));
    const std::size_t run_end = at + run.size();
    if (count_bytes(run, [](std::uint8_t byte) { return needs_care(byte); }) == 0) {
      out = std::copy(run.begin(), run.end(), out);
      at = run_end;
    }
    while (at < run_end) {
      if (!needs_care(all[at])) {
        *out++ = all[at++];
        continue;
      }
      const Change change = change_for(all.substr(at));
      for (const char letter : change.into) *out++ = letter;
      at += change.length;
    }
  }
  text.resize(out - text.data());
  raw.erase(0, at);
}

}  // namespace

LogText::LogText(const std::string& path)
    : name_(path == "-" ? "standard input" : printable(path)),
      file_(path == "-" ? fdopen(dup(STDIN_FILENO), "r") : std::fopen(path.c_str(), "re"),
            std::fclose) {
  struct stat status {};
  const int error = !file_ || fstat(fileno(file_.get()), &status) != 0 ? errno
                    : S_ISDIR(status.st_mode)                          ? EISDIR
                                                                       : 0;
  if (error != 0) throw InputError(fmt::format("{}: cannot read it: {}", name_, error_text(error)));
  is_file_ = S_ISREG(status.st_mode);
  if (inflateInit2(&gzip_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
}

LogText::~LogText() { inflateEnd(&gzip_); }

bool LogText::read(std::string& text) {
  const bool first = total_ == 0;
  if (!is_gzip_) read_bytes(piece_);
  if (first && piece_.starts_with("\x1f\x8b")) {
    packed_ = piece_;
    gzip_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    gzip_.avail_in = packed_.size();
    is_gzip_ = true;
  }
  if (is_gzip_) unpack();
  total_ += piece_.size();
  stopped_ = piece_.size() < kPiece;
  if (first && (piece_.starts_with("\xff\xfe") || piece_.starts_with("\xfe\xff"))) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    check_system(reinterpret_cast<std::intptr_t>(converter), "iconv_open");
    utf16_.reset(converter);
  }
  if (utf16_) decode(utf16_.get(), piece_);
  check_limits();
  // A crash leaves runs of NULs in a file.
  if (piece_.find('\0') != std::string::npos) std::erase(piece_, '\0');
  // A program holds the words of every error that it can print.
  if (first && (is_binary(piece_) || piece_.starts_with("\177ELF") || piece_.starts_with("%PDF"))) {
    stop("it is binary, not text; gzip is the only compression that is read");
    return false;
  }
  if (problem_.empty() && is_binary(piece_)) problem_ = "a part of it is binary, not text";
  const std::size_t had = text.size();
  pending_ += piece_;
  clean(pending_, stopped_, text);
  has_text_ = has_text_ || text.find_first_not_of(" \r\n", had) != std::string::npos;
  if (stopped_ && !has_text_ && problem_.empty()) problem_ = "it holds no text";
  return !stopped_;
}

void LogText::read_bytes(std::string& bytes) {
  bytes.resize(kPiece);
  bytes.resize(std::fread(bytes.data(), 1, kPiece, file_.get()));
  if (std::ferror(file_.get()) != 0) problem_ = "reading it failed: " + error_text(errno);
}

// Not gzread, which silently drops any text after the gzip data, and so could hide an error.
void LogText::unpack() {
  piece_.resize(kPiece);
  gzip_.next_out = reinterpret_cast<Bytef*>(piece_.data());
  gzip_.avail_out = kPiece;
  for (int status = Z_OK; status == Z_OK && gzip_.avail_out > 0;) {
    if (gzip_.avail_in == 0) {
      read_bytes(packed_);
      gzip_.next_in = reinterpret_cast<Bytef*>(packed_.data());
      gzip_.avail_in = packed_.size();
    }
    status = inflate(&gzip_, Z_NO_FLUSH);
    if (status == Z_STREAM_END) status = inflateReset(&gzip_);
    if (status == Z_BUF_ERROR && gzip_.total_in > 0) problem_ = "its gzip data is cut short";
    if (status == Z_DATA_ERROR && gzip_.total_in <= 2)  // That is the length of gzip's mark.
      throw InputError(name_ + ": other data follows its gzip data; give each log as its own file");
    if (status < 0 && status != Z_BUF_ERROR) problem_ = "its gzip data is corrupt";
  }
  piece_.resize(kPiece - gzip_.avail_out);
}

void LogText::check_limits() {
  const bool broken =
      piece_.find('\n') != std::string::npos || piece_.find('\r') != std::string::npos;
  unbroken_ = broken ? 0 : unbroken_ + piece_.size();
  if (!has_text_ && total_ > kLongestBlank && !is_file_) {
    stop(fmt::format("it holds no text, and has no end within {}", format_bytes(kLongestBlank)));
  } else if (unbroken_ > kLongestLine) {
    stop(fmt::format("a line has no end within {}", format_bytes(kLongestLine)));
  } else if (total_ > kLongestStream && !is_file_) {
    stop(fmt::format("the reading stopped after {}; give a longer log as a file",
                     format_bytes(kLongestStream)));
  }
}

void LogText::stop(std::string problem) {
  problem_ = std::move(problem);
  stopped_ = true;
}

}  // namespace shakedown::logs
