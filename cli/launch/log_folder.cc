#include "cli/launch/log_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include "absl/strings/str_join.h"
#include "capture/log/environment.h"
#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/log/ring.h"
#include "capture/log/writer.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

// Beside logs of version 1, which have no End record: how the run fell short, if it did.
constexpr char kShortfallFile[] = "shortfall.txt";

// Empty if the file does not start as a log does.
std::optional<LoggedProcess> Describe(std::string_view bytes) {
  const std::optional<log::FileHeader> header = log::ReadFileHeader(bytes);
  if (!header) return std::nullopt;
  LoggedProcess process = {.state = *header};
  NameProcess(log::Reader(bytes).Next().value_or(log::Record()), process);
  return process;
}

// A failure leaves the log without an end, and that is reported when it is read.
void WriteEnd(const fs::path& path, uint64_t offset, const std::string& frame) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return;
  const log::FileHeader header = {.length = offset + frame.size()};
  const auto store = [&](const void* bytes, size_t size, uint64_t at) {
    return std::cmp_equal(pwrite(file, bytes, size, static_cast<off_t>(at)), size);
  };
  if (store(frame.data(), frame.size(), offset) &&
      ftruncate(file, static_cast<off_t>(header.length)) == 0) {
    store(&header, sizeof header, 0);
  }
  close(file);
}

}  // namespace

absl::StatusOr<std::unique_ptr<LogFolder>> LogFolder::Prepare(const fs::path& path,
                                                              bool has_reader) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && !FilesIn(path, error).empty()) {
    return InvalidInput("--keep-logs needs a new or empty folder, and ", path.string(), " is not");
  }
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  const int file = open((path / log::kRosterFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return absl::ErrnoToStatus(errno, path.string());
  int reason = posix_fallocate(file, 0, sizeof(log::Roster));
  void* page = mmap(nullptr, sizeof(log::Roster), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (page == MAP_FAILED) reason = errno;
  if (reason != 0) {
    close(file);
    return absl::ErrnoToStatus(reason, path.string());
  }
  // A process of another user needs it, if it may write its log here.
  const auto modes = static_cast<mode_t>(fs::status(path, error).permissions());
  fchmod(file, 0600 | (modes & 0022) | (modes & 0022) << 1);
  flock(file, LOCK_EX);
  auto& roster = *static_cast<log::Roster*>(page);
  roster.has_reader = has_reader ? 1 : 0;
  return std::make_unique<LogFolder>(path, file, roster);
}

LogFolder::LogFolder(fs::path path, int roster_file, log::Roster& roster)
    : path_(std::move(path)), roster_file_(roster_file), roster_(roster) {}

LogFolder::~LogFolder() {
  munmap(&roster_, sizeof roster_);
  close(roster_file_);
  unlink((path_ / log::kRosterFile).c_str());
  unlink((path_ / log::kFlagsFile).c_str());
  std::error_code ignored;
  for (const fs::path& file : FilesIn(path_, ignored)) {
    // Virtual NCCL ranks meet in these. One is left only if some rank never came.
    const bool is_meeting = file.filename().string().starts_with("nccl-");
    if (is_meeting || file.extension() == log::kRingExtension) fs::remove(file, ignored);
  }
}

std::vector<LoggedProcess> LogFolder::ProcessesWithoutRings() const {
  std::vector<LoggedProcess> processes;
  std::error_code ignored;
  for (const fs::path& file : FilesIn(path_, ignored)) {
    if (file.extension() != log::kExtension) continue;
    const absl::StatusOr<MappedFile> mapped = MappedFile::Open(file);
    if (!mapped.ok()) continue;
    if (std::optional<LoggedProcess> process = Describe(mapped->bytes())) {
      process->log = file;
      // Or it is the copy of a ring.
      if (process->state.length != UINT64_MAX) processes.push_back(std::move(*process));
    } else if (mapped->bytes().find_first_not_of('\0') == std::string_view::npos) {
      // Its process got no further than making it. The roster tells if that matters.
      fs::remove(file, ignored);
    }
  }
  return processes;
}

void Seal(std::span<const LoggedProcess> processes, const Shortfalls& shortfalls) {
  std::random_device random;
  log::End end = {.run = std::uniform_int_distribution<uint64_t>()(random),
                  .count = static_cast<uint32_t>(processes.size()),
                  .run_lacks_logs = shortfalls.lacks_logs};
  for (; end.number < end.count; ++end.number) {
    const LoggedProcess& process = processes[end.number];
    if (process.log.empty()) continue;
    const log::FileHeader& state = process.state;
    std::vector<std::string> reasons = shortfalls.of_run;
    reasons.push_back(shortfalls.of_processes[end.number]);
    end.lacks_records = process.is_damaged || (state.lost != 0 && state.has_gpu_calls != 0);
    const std::string tail = absl::StrJoin(reasons, std::string(1, '\0'));
    WriteEnd(process.log, state.length, log::EndFrame(state.length, end, tail));
  }
}

absl::StatusOr<Logs> OpenLogs(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  Logs opened;
  for (const fs::path& file : is_folder ? FilesIn(path, error) : std::vector{path}) {
    const bool is_log = !is_folder || file.extension() == log::kExtension;
    if (!is_log && file.filename() != kShortfallFile) continue;
    ASSIGN_OR_RETURN(opened.files.emplace_back(), MappedFile::Open(file));
    const std::string_view bytes = opened.files.back().bytes();
    if (is_log) opened.logs.push_back({file.filename(), bytes});
    if (!is_log) opened.shortfalls.emplace_back(bytes);
  }
  if (error) return absl::ErrnoToStatus(error.value(), path.string());
  return opened;
}

}  // namespace racecheck::cli
