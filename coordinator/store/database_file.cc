#include "coordinator/store/database_file.h"

#include <SQLiteCpp/Backup.h>
#include <SQLiteCpp/SQLiteCpp.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sqlite3.h>
#include <sys/file.h>

#include <filesystem>
#include <thread>

#include "base/clock.h"
#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;
using SQLite::Database;
using Status = std::optional<struct stat>;

constexpr int kBusyTimeoutMs = 2000;
constexpr auto kLockTimeout = 1s;  // A coordinator that has just been killed may still hold it.

FileDescriptor lock(const std::string& path) {
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file) throw InputError(fmt::format("{}: {}", printable(path), error_text(errno)));
  if (!fs::is_regular_file(path)) throw InputError(printable(path) + " is not a regular file");
  const auto deadline = Clock::now() + kLockTimeout;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (Clock::now() > deadline)
      throw InputError(printable(path) + " is in use by another coordinator");
    std::this_thread::sleep_for(20ms);
  }
  return file;
}

Status status_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? Status(status) : std::nullopt;
}

bool is_same_file(const Status& one, const Status& other) {
  if (!one || !other) return !one && !other;
  return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

bool is_unchanged(const Status& one, const Status& other) {
  return one && other && one->st_size == other->st_size &&
         one->st_mtim.tv_sec == other->st_mtim.tv_sec &&
         one->st_mtim.tv_nsec == other->st_mtim.tv_nsec;
}

void checkpoint_on_close(Database& database, bool on) {
  sqlite3_db_config(database.getHandle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, on ? 0 : 1, nullptr);
}

// By a connection of its own, which has no pages in memory.
bool is_sound(const std::string& path) {
  // SQLite would delete the log of an empty file.
  if (std::error_code absent; fs::is_empty(path, absent)) return false;
  try {
    Database database(path, SQLite::OPEN_READONLY, kBusyTimeoutMs);
    return database.tableExists("runs") &&
           database.execAndGet("PRAGMA quick_check(1)").getString() == "ok";
  } catch (const SQLite::Exception&) {
    return false;
  }
}

}  // namespace

DatabaseFile::DatabaseFile(std::string path)
    : path_(std::move(path)), lock_(lock(path_)), real_path_(fs::weakly_canonical(path_)) {
  try {
    writer_ = std::make_unique<Database>(path_, SQLite::OPEN_READWRITE, kBusyTimeoutMs);
    // Until the file is known to be ours, closing must not move its log into it.
    checkpoint_on_close(*writer_, false);
    check_schema(*writer_);
    checkpoint_on_close(*writer_, true);
    writer_->exec(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; "
        "PRAGMA journal_size_limit = 67108864");
    migrate(*writer_);
    reader_ = std::make_unique<Database>(path_, SQLite::OPEN_READONLY, kBusyTimeoutMs);
    check_schema(*reader_);  // The first read opens the log, by its name.
  } catch (const SQLite::Exception& error) {
    if (error.getErrorCode() == SQLITE_NOTADB || error.getErrorCode() == SQLITE_CORRUPT)
      throw InputError(describe_failure(path_, error) + "; the file is unchanged");
    throw StoreError(describe_failure(path_, error));
  }
  note_own_write();
  log_ = status_of(real_path_ + "-wal");
  index_ = status_of(real_path_ + "-shm");
}

DatabaseFile::~DatabaseFile() = default;

void DatabaseFile::note_own_write() { check_system(fstat(lock_.get(), &main_.emplace()), "fstat"); }

bool DatabaseFile::has_its_name() const { return is_same_file(status_of(real_path_), main_); }

bool DatabaseFile::is_in_place() {
  if (overwritten_ || !has_its_name() || !is_same_file(status_of(real_path_ + "-wal"), log_) ||
      !is_same_file(status_of(real_path_ + "-shm"), index_))
    return false;
  if (is_unchanged(status_of(real_path_), main_)) return true;
  // Another program has written to it: perhaps only sqlite3, or else `cp`.
  note_own_write();
  overwritten_ = !is_sound(real_path_);
  return !overwritten_;
}

DatabaseFile::Successor DatabaseFile::write_again() {
  const std::string draft = real_path_ + ".part";
  try {
    // The files that closing would change or delete are no longer this connection's.
    checkpoint_on_close(*writer_, false);
    copy_to(draft);
    Successor successor{.file = nullptr, .set_aside = make_room()};
    fs::rename(draft, real_path_);
    copy_ = status_of(real_path_);
    successor.file = std::make_unique<DatabaseFile>(path_);
    return successor;
  } catch (const std::runtime_error& error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw StoreError(fmt::format(
        "the database {}: its file was deleted or replaced, and cannot be made again: {}",
        printable(path_), printable(error.what())));
  }
}

void DatabaseFile::copy_to(const std::string& draft) {
  fs::create_directories(fs::path(draft).parent_path());
  fs::remove(draft);
  const FileDescriptor held = lock(draft);
  {
    Database copy(draft, SQLite::OPEN_READWRITE);
    if (SQLite::Backup(copy, *writer_).executeStep() != SQLITE_DONE)
      throw std::runtime_error("another program has locked it");
    if (copy.execAndGet("PRAGMA quick_check(1)").getString() != "ok")
      throw std::runtime_error("what is left of it is damaged; start again with another --db");
  }
  // A file that was moved away has left its log behind, and is whole only after this.
  if (!overwritten_) writer_->tryExec("PRAGMA wal_checkpoint");
}

// Returns the new name of another file that was there.
std::string DatabaseFile::make_room() {
  const Status found = status_of(real_path_);
  const bool is_ours = has_its_name() ? !overwritten_ : is_same_file(found, copy_);
  std::string aside;
  if (found && !is_ours) {
    const FileDescriptor unused = has_its_name() ? FileDescriptor() : lock(real_path_);
    for (int number = 1; aside.empty() || fs::exists(aside); ++number)
      aside = fmt::format("{}.found-{}", real_path_, number);
    fs::rename(real_path_, aside);
    if (const Status log = status_of(real_path_ + "-wal"); log && !is_same_file(log, log_))
      fs::rename(real_path_ + "-wal", aside + "-wal");
  }
  fs::remove(real_path_ + "-wal");
  fs::remove(real_path_ + "-shm");
  return aside;
}

// SQLite says "disk I/O error" for a quota, and for a full disk under its shared-memory file.
std::string describe_failure(const std::string& path, const std::exception& error) {
  const auto* own = dynamic_cast<const SQLite::Exception*>(&error);
  const bool io = own != nullptr && (own->getErrorCode() & 0xff) == SQLITE_IOERR;
  return fmt::format("the database {}: {}{}", printable(path), error.what(),
                     io ? " (is the disk full, or a quota used up?)" : "");
}

}  // namespace shakedown
