#include "coordinator/logs/log_text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <sys/stat.h>
#include <zlib.h>

#include <array>
#include <cctype>
#include <cstring>

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/text.h"

namespace shakedown::logs {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kPiece = 128 << 10;
constexpr std::uint64_t kLongestLine = 1280ULL << 20;
// Of a pipe or a device, which may never end.
constexpr std::uint64_t kLongestBlank = 64 << 20;
constexpr std::uint64_t kLongestStream = 4ULL << 30;
// No escape sequence that is dropped is longer.
constexpr std::size_t kLookAhead = 64;

bool is_nul(std::uint8_t byte) { return byte == 0; }

bool is_binary(std::string_view bytes) {
  const std::size_t odd = count_bytes(bytes, [](std::uint8_t byte) {
    return static_cast<std::uint8_t>(byte - 1) < 6 || byte >= 0xf8 ||
           (static_cast<std::uint8_t>(byte - 14) < 18 && byte != 0x1b);
  });
  return odd > 2 && 16 * odd > bytes.size() - count_bytes(bytes, is_nul);
}

// By its mark, or by the zero that goes with each Latin letter. Null for UTF-8.
const char* wide_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  start = start.substr(0, 1024);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == 0 ? 1 : 0;
  if (4 * std::max(zeros[0], zeros[1]) <= start.size() ||
      50 * std::min(zeros[0], zeros[1]) > start.size())
    return nullptr;
  return zeros[0] > zeros[1] ? "UTF-16BE" : "UTF-16LE";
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
    case '\r': return {1, at(1) == '\n' || at(1) == '\r' || at(1) == '\0' ? "" : "\r\n"};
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
    } else if (run.find_first_not_of('\0') == std::string_view::npos) {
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

// A file's bytes, unpacked where they are gzip. Not gzread, which drops what follows a member.
class LogText::Bytes {
 public:
  explicit Bytes(const std::string& path)
      : file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    struct stat status {};
    const int error = !file_ || fstat(file_.get(), &status) != 0 ? errno
                      : S_ISDIR(status.st_mode)                  ? EISDIR
                                                                 : 0;
    if (error != 0)
      throw InputError(fmt::format("{}: cannot read it: {}", printable(path), error_text(error)));
    has_an_end_ = S_ISREG(status.st_mode);
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() { inflateEnd(&stream_); }

  bool has_an_end() const { return has_an_end_; }

  // Fills `piece`, and leaves it short at the end or at a problem.
  void read(std::string& piece, std::string& problem) {
    piece.resize(kPiece);
    stream_.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream_.avail_out = kPiece;
    while (stream_.avail_out > 0 && step(problem)) {
    }
    piece.resize(kPiece - stream_.avail_out);
  }

 private:
  enum class Form { unknown, plain, gzip };

  bool step(std::string& problem) {
    if (stream_.avail_in < 2) refill(problem);
    if (form_ == Form::unknown && stream_.avail_in > 0) {
      const bool packed =
          stream_.avail_in >= 2 && stream_.next_in[0] == 0x1f && stream_.next_in[1] == 0x8b;
      form_ = packed ? Form::gzip : Form::plain;
    }
    if (form_ != Form::gzip) {
      const uInt count = std::min(stream_.avail_in, stream_.avail_out);
      stream_.next_out = std::copy_n(stream_.next_in, count, stream_.next_out);
      stream_.next_in += count;
      stream_.avail_in -= count;
      stream_.avail_out -= count;
      return count > 0;
    }
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_STREAM_END) {
      inflateReset(&stream_);
      form_ = Form::unknown;
    } else if (status != Z_OK) {
      problem = status == Z_BUF_ERROR ? "its gzip data is cut short" : "its gzip data is corrupt";
      return false;
    }
    return true;
  }

  void refill(std::string& problem) {
    if (stream_.avail_in > 0) input_[0] = *stream_.next_in;
    stream_.next_in = input_.data();
    while (stream_.avail_in < 2 && !ended_) {
      const ssize_t count =
          ::read(file_.get(), input_.data() + stream_.avail_in, input_.size() - stream_.avail_in);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) problem = "reading it failed: " + error_text(errno);
      ended_ = count <= 0;
      if (!ended_) stream_.avail_in += count;
    }
  }

  FileDescriptor file_;
  bool has_an_end_ = false;
  bool ended_ = false;
  Form form_ = Form::unknown;
  z_stream stream_{};
  std::array<Bytef, kPiece> input_{};
};

class LogText::Decoder {
 public:
  explicit Decoder(const char* encoding) : converter_(iconv_open("UTF-8", encoding)) {
    check_system(reinterpret_cast<std::intptr_t>(converter_), "iconv_open");
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { iconv_close(converter_); }

  // Leaves out what is not a character.
  void decode(std::string& piece) {
    rest_ += piece;
    piece.resize(2 * rest_.size());
    char* in = rest_.data();
    char* out = piece.data();
    std::size_t left = rest_.size();
    std::size_t room = piece.size();
    while (iconv(converter_, &in, &left, &out, &room) != 0 && errno == EILSEQ && left >= 2) {
      in += 2;
      left -= 2;
    }
    piece.resize(piece.size() - room);
    rest_.erase(0, rest_.size() - left);
  }

 private:
  iconv_t converter_;
  std::string rest_;
};

LogText::LogText(const std::string& path) : bytes_(std::make_unique<Bytes>(path)) {}
LogText::~LogText() = default;

bool LogText::read(std::string& text) {
  bytes_->read(piece_, problem_);
  const bool first = total_ == 0;
  total_ += piece_.size();
  stopped_ = piece_.size() < kPiece;
  if (const char* encoding = first ? wide_encoding(piece_) : nullptr)
    decoder_ = std::make_unique<Decoder>(encoding);
  if (decoder_) decoder_->decode(piece_);
  // A program holds the words of every error that it can print.
  if (first && (is_binary(piece_) || piece_.starts_with("\177ELF") || piece_.starts_with("%PDF"))) {
    stop("it is binary, not text; of packed files only gzip is read");
    return false;
  }
  check(piece_);
  const std::size_t had = text.size();
  pending_ += piece_;
  clean(pending_, stopped_, text);
  has_text_ = has_text_ || text.find_first_not_of(" \r\n", had) != std::string::npos;
  if (stopped_ && !has_text_ && problem_.empty()) problem_ = "it holds no text";
  return !stopped_;
}

void LogText::check(std::string_view piece) {
  if (problem_.empty() && is_binary(piece)) problem_ = "a part of it is binary, not text";
  const bool broken =
      piece.find('\n') != std::string_view::npos || piece.find('\r') != std::string_view::npos;
  unbroken_ = broken ? 0 : unbroken_ + piece.size();
  if (!has_text_ && total_ > kLongestBlank && !bytes_->has_an_end()) {
    stop(fmt::format("it holds no text, and has no end within {}", format_bytes(kLongestBlank)));
  } else if (unbroken_ > kLongestLine) {
    stop(fmt::format("a line has no end within {}", format_bytes(kLongestLine)));
  } else if (total_ > kLongestStream && !bytes_->has_an_end()) {
    stop(fmt::format("the reading stopped after {}; give a longer log as a file",
                     format_bytes(kLongestStream)));
  }
}

void LogText::stop(std::string problem) {
  problem_ = std::move(problem);
  stopped_ = true;
}

}  // namespace shakedown::logs
