#include "cli/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <map>
#include <random>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = size_t{64} << 10;
constexpr mode_t kNewFileMode = 0666;

bool IsStandardOutput(const std::string& path) {
  return path.empty() || path == "-" || path == "/dev/stdout";
}

std::map<std::string, mode_t>& ModesOfRemovedFiles() {
  static std::map<std::string, mode_t> modes;
  return modes;
}

// These name a descriptor that is already open, even when it leads to a regular file.
bool NamesDescriptor(const std::string& path) {
  return path == "/dev/stderr" || path.starts_with("/dev/fd/") || path.starts_with("/proc/");
}

// Follows links, even to a file that does not exist yet, so that the links survive the rename.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int i = 0; i < kMaxLinks && fs::is_symlink(path, error); ++i) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

// Hidden, so that a job's directory still reads as one if the process is killed.
std::string TemporaryBeside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / absl::StrCat(".racecheck-", absl::Hex(random()), absl::Hex(random()));
}

}  // namespace

Flag OutputFlag() {
  return {.name = "output", .value = "FILE", .help = "write to FILE, not to standard output"};
}

absl::StatusOr<std::unique_ptr<Output>> Output::Open(const std::string& path) {
  const bool standard = IsStandardOutput(path);
  std::unique_ptr<Output> output(new Output(standard ? "standard output" : path));
  struct stat info{};
  if (standard) {
    output->descriptor_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  } else if (NamesDescriptor(path) || (stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode))) {
    output->descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else if (access(path.c_str(), W_OK) == 0 || errno == ENOENT) {
    output->OpenReplacement();
  }
  if (output->descriptor_ < 0) {
    output->Fail();
    return output->status_;
  }
  return output;
}

absl::StatusOr<std::unique_ptr<Output>> Output::Open(const Arguments& arguments) {
  const std::string path = arguments.Get("output");
  std::error_code ignored;
  if (path.empty() || path == "-") return Open(path);
  const bool exists = fs::is_regular_file(path, ignored);
  const bool is_hidden = fs::path(path).filename().string().starts_with('.');
  for (const std::string& operand : arguments.operands) {
    const bool in_job =
        !is_hidden && fs::equivalent(fs::absolute(path, ignored).parent_path(), operand, ignored);
    if (exists &&
        (in_job || fs::equivalent(path, operand == "-" ? "/dev/stdin" : operand, ignored))) {
      return InvalidInput("the output would replace the input ", path);
    }
    if (in_job) {
      return InvalidInput("the output ", path, " would become part of the input ", operand);
    }
  }
  return Open(path);
}

bool Output::WouldReplace(const std::string& path) {
  std::error_code ignored;
  return !IsStandardOutput(path) && !NamesDescriptor(path) && path != "/dev/stdin" &&
         fs::is_regular_file(path, ignored) && access(path.c_str(), W_OK) == 0;
}

void Output::RemoveOlder(const std::string& path) {
  const std::string file = FollowLinks(path);
  struct stat old{};
  if (stat(file.c_str(), &old) == 0) ModesOfRemovedFiles()[file] = old.st_mode & ACCESSPERMS;
  // If the folder forbids this, opening the output fails and says so.
  unlink(file.c_str());
}

Output::Output(std::string name) : name_(std::move(name)) {}

Output::~Output() {
  if (final_path_.empty() && descriptor_ >= 0) Flush();
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

bool Output::Write(std::string_view bytes) {
  if (status_.ok()) buffer_ += bytes;
  if (buffer_.size() >= kBufferBytes) Flush();
  return status_.ok();
}

absl::Status Output::Commit() {
  Flush();
  if (status_.ok() && !final_path_.empty()) Publish();
  if (close(std::exchange(descriptor_, -1)) != 0) Fail();
  return status_;
}

bool Output::is_terminal() const { return isatty(descriptor_) != 0; }

// A file with no name leaves nothing behind after a kill. Not every file system has them.
void Output::OpenReplacement() {
  const fs::path path = FollowLinks(name_);
  final_path_ = path;
  if (access("/proc/self/fd", X_OK) == 0) {
    const fs::path directory = path.has_parent_path() ? path.parent_path() : ".";
    descriptor_ = open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (descriptor_ >= 0) return;
  const std::string temporary = TemporaryBeside(path);
  descriptor_ = open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  if (descriptor_ >= 0) temporary_path_ = temporary;
}

void Output::Flush() {
  for (std::string_view rest = buffer_; status_.ok() && !rest.empty();) {
    const ssize_t put = TEMP_FAILURE_RETRY(write(descriptor_, rest.data(), rest.size()));
    if (put >= 0) {
      rest.remove_prefix(put);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = descriptor_, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else {
      Fail();
    }
  }
  buffer_.clear();
}

void Output::Publish() {
  struct stat old{};
  if (stat(final_path_.c_str(), &old) == 0) {
    fchmod(descriptor_, old.st_mode & ACCESSPERMS);
  } else if (ModesOfRemovedFiles().contains(final_path_)) {
    fchmod(descriptor_, ModesOfRemovedFiles().at(final_path_));
  }
  // Some file systems report a full disk only here.
  if (fsync(descriptor_) != 0 && errno != EINVAL) return Fail();
  if (temporary_path_.empty()) {
    const std::string self = absl::StrCat("/proc/self/fd/", descriptor_);
    const std::string temporary = TemporaryBeside(final_path_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return Fail();
    }
    temporary_path_ = temporary;
  }
  if (std::rename(temporary_path_.c_str(), final_path_.c_str()) != 0) return Fail();
  temporary_path_.clear();
}

void Output::Fail() {
  const int error = errno;
  status_.Update(absl::Status(
      error == EPIPE ? absl::StatusCode::kCancelled : absl::StatusCode::kUnavailable,
      absl::StrCat("cannot write ", name_, ": ", std::generic_category().message(error))));
}

}  // namespace racecheck::cli
