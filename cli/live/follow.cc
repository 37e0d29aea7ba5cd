#include "cli/live/follow.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "cli/live/watcher.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using Clock = Watcher::Clock;

constexpr auto kTurn = 50ms;
// For a producer that holds no lock, and for the processes of a job that start late.
constexpr auto kPatience = 5s;

// A recorder holds its file's lock for as long as it may write.
bool IsLocked(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool is_locked = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return is_locked;
}

class Files {
 public:
  Files(const std::vector<std::string>& operands, Watcher& watcher)
      : operands_(operands), watcher_(watcher) {}

  // Follows those that are new, and notes whether any has grown.
  absl::Status Look() {
    for (const std::string& operand : operands_) {
      std::error_code ignored;
      if (!fs::is_directory(operand, ignored)) {
        RETURN_IF_ERROR(LookAt(operand));
        continue;
      }
      for (const fs::path& file : FilesIn(operand, ignored)) {
        if (!file.filename().string().starts_with('.')) RETURN_IF_ERROR(LookAt(file));
      }
    }
    return absl::OkStatus();
  }

  bool empty() const { return sizes_.empty(); }

  bool HaveEnded() {
    if (sizes_.empty() || Clock::now() < last_change_ + kPatience) return false;
    for (const auto& [file, size] : sizes_) {
      if (IsLocked(file)) last_change_ = Clock::now();
    }
    return Clock::now() >= last_change_ + kPatience;
  }

 private:
  absl::Status LookAt(const fs::path& file) {
    std::error_code error;
    if (!fs::exists(file, error) && file != "-") return absl::OkStatus();
    const uintmax_t size = fs::file_size(file, error);
    if (error) return InvalidInput(file.string(), ": --follow needs files, or a folder of them");
    if (size == 0) return absl::OkStatus();
    const auto [entry, is_new] = sizes_.try_emplace(file);
    if (size < entry->second) {
      return InvalidInput(file.string(),
                          ": it shrank; start --follow after the job that writes it");
    }
    if (std::exchange(entry->second, size) != size) last_change_ = Clock::now();
    return is_new ? watcher_.Follow(file).status() : absl::OkStatus();
  }

  const std::vector<std::string>& operands_;
  Watcher& watcher_;
  std::map<fs::path, uintmax_t> sizes_;
  Clock::time_point last_change_;
};

absl::Status Watch(Files& files, Watcher& watcher, const sigset_t& interruptions) {
  RETURN_IF_ERROR(files.Look());
  if (files.empty()) std::fputs("racecheck: waiting for a trace to be written\n", stderr);
  while (!watcher.wants_to_stop() && !watcher.has_read_whole_job() && !files.HaveEnded()) {
    const bool has_caught_up = watcher.Advance(Clock::now() + kTurn);
    const timespec pause = {0, has_caught_up ? std::chrono::nanoseconds(kTurn).count() : 0};
    if (sigtimedwait(&interruptions, nullptr, &pause) > 0) break;
    RETURN_IF_ERROR(files.Look());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FollowOperands(Checking& checking, const Arguments& arguments) {
  if (arguments.operands.empty()) return absl::OkStatus();  // The check says so.
  Watcher watcher(checking, arguments);
  watcher.StartBudget();
  Files files(arguments.operands, watcher);
  sigset_t interruptions;
  sigset_t before;
  sigemptyset(&interruptions);
  sigaddset(&interruptions, SIGINT);
  sigaddset(&interruptions, SIGTERM);
  sigprocmask(SIG_BLOCK, &interruptions, &before);
  const absl::Status watched = Watch(files, watcher, interruptions);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return watched;
}

}  // namespace racecheck::cli
