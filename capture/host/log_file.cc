#include "capture/host/log_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstring>
#include <ctime>
#include <utility>

#include "capture/host/process.h"
#include "capture/log/frame.h"
#include "capture/log/ring.h"

namespace racecheck::probe {
namespace {

constexpr std::size_t kLeastGrowth = 64 << 10;
constexpr std::size_t kMostGrowth = 8 << 20;
constexpr std::size_t kRingFileBytes = log::kRingStart + log::kRingBytes;

struct File {
  char path[PATH_MAX] = {};
  log::FileHeader* header = nullptr;  // A mapping of its own, which never moves.
  char* bytes = nullptr;
  std::size_t used = sizeof(log::FileHeader);
  std::size_t capacity = 0;
  int error = 0;  // Why nothing more can be written.
  bool has_gpu_calls = false;
  bool is_ring = false;
  std::uint32_t place = 0;
};

char directory[PATH_MAX - 64];
char program[PATH_MAX];
constinit log::Rank rank;
constinit File file;
log::Roster* roster = nullptr;

int Open(const char* path, int flags) {
  return LibcSystemCall(SYS_openat, AT_FDCWD, path, O_CLOEXEC | flags, 0600);
}

// These return null or false with errno set.

void* Map(int descriptor, std::size_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return bytes == MAP_FAILED ? nullptr : bytes;
}

bool Reserve(int descriptor, std::size_t capacity) {
  rlimit limit;
  // Growing past it would raise SIGXFSZ.
  const bool is_too_large = getrlimit(RLIMIT_FSIZE, &limit) == 0 && capacity > limit.rlim_cur;
  int error = is_too_large ? EFBIG : EINTR;
  while (error == EINTR) {
    error = posix_fallocate(descriptor, file.capacity, capacity - file.capacity);
  }
  errno = error;
  return error == 0;
}

bool MapHeader(int descriptor) {
  void* page = Map(descriptor, sizeof(log::RingHeader));
  if (page == nullptr) return false;
  madvise(page, sizeof(log::RingHeader), MADV_DONTFORK);
  auto* header = static_cast<log::FileHeader*>(page);
  *header = {};
  std::atomic_ref(file.header).store(header);
  return true;
}

bool Grow(std::size_t needed) {
  const std::size_t step = std::clamp(file.capacity, kLeastGrowth, kMostGrowth);
  std::size_t capacity = (needed + step) / kLeastGrowth * kLeastGrowth;
  if (file.is_ring) capacity = std::min(capacity, kRingFileBytes);
  const int descriptor = Open(file.path, O_RDWR);
  if (descriptor < 0) return false;
  const bool has_room = Reserve(descriptor, capacity) && (LogIsOpen() || MapHeader(descriptor));
  void* bytes = has_room ? Map(descriptor, capacity) : nullptr;
  LibcSystemCall(SYS_close, descriptor);
  if (bytes == nullptr) return false;
  // A fresh mapping keeps what was written out of the program's resident size.
  madvise(bytes, capacity, MADV_DONTFORK);
  if (file.bytes != nullptr) munmap(file.bytes, file.capacity);
  file.bytes = static_cast<char*>(bytes);
  file.capacity = capacity;
  return true;
}

// Another image of this process may have left a file, before an exec.
bool Create() {
  for (unsigned number = 0;; ++number) {
    char* end = stpcpy(stpcpy(file.path, directory), "/");
    end = stpcpy(std::to_chars(end, end + 16, getpid()).ptr, "-");
    stpcpy(std::to_chars(end, end + 16, number).ptr,
           file.is_ring ? log::kRingExtension : log::kExtension);
    const int descriptor = Open(file.path, O_WRONLY | O_CREAT | O_EXCL);
    if (descriptor >= 0) return LibcSystemCall(SYS_close, descriptor) == 0;
    if (errno != EEXIST) return false;
  }
}

void JoinRoster() {
  if (roster == nullptr) return;
  const std::uint32_t index = roster->process_count++;
  if (index < log::Roster::kMostProcesses) roster->pids[index] = getpid();
}

// Pids are given out in order of birth, whichever process is the first to get going.
std::uint32_t PlaceInRoster() {
  if (roster == nullptr || !roster->replay.plan.is_on) return 0;
  const std::uint32_t own = getpid();
  const auto* end =
      roster->pids + std::min(roster->process_count.load(), log::Roster::kMostProcesses);
  std::uint32_t place = 0;
  for (const auto* pid = roster->pids; pid != end; ++pid) {
    place += *pid != 0 && *pid < own && std::find(pid + 1, end, pid->load()) == end;
  }
  return place;
}

int OpenRoster() {
  char path[PATH_MAX];
  stpcpy(stpcpy(stpcpy(path, directory), "/"), log::kRosterFile);
  return Open(path, O_RDWR);
}

void MapRoster() {
  const int descriptor = OpenRoster();
  if (descriptor < 0) return;
  roster = static_cast<log::Roster*>(Map(descriptor, sizeof(log::Roster)));
  LibcSystemCall(SYS_close, descriptor);
  JoinRoster();
}

bool ReaderHasGone() {
  const int descriptor = OpenRoster();
  if (descriptor < 0) return errno == ENOENT;
  const bool is_unlocked = flock(descriptor, LOCK_SH | LOCK_NB) == 0;
  LibcSystemCall(SYS_close, descriptor);
  return is_unlocked;
}

// Until the ring has room for the log's bytes up to `end`. False if it never will.
bool AwaitRoom(std::size_t end) {
  constexpr timespec kNap = {0, 1'000'000};
  constexpr unsigned kNapsBetweenDoubts = 1000;
  const auto& read = reinterpret_cast<const log::RingHeader*>(file.header)->read;
  for (unsigned naps = 1; end - read.load(std::memory_order_acquire) > log::kRingBytes; ++naps) {
    if (naps % kNapsBetweenDoubts == 0 && ReaderHasGone()) return false;
    // Another process that waits for this one must not take it to hang.
    roster->last_progress_ns = Now();
    LibcSystemCall(SYS_nanosleep, &kNap, nullptr);
  }
  return true;
}

// For the log's bytes up to `end`, or as many as a ring holds. Returns an errno.
int MakeRoom(std::size_t end) {
  const std::size_t needed = file.is_ring ? std::min(log::kRingStart + end, kRingFileBytes) : end;
  if (needed > file.capacity && !Grow(needed)) return errno;
  return !file.is_ring || AwaitRoom(std::min(end, file.used + log::kRingBytes)) ? 0 : EPIPE;
}

void Publish(std::size_t bytes) {
  file.used += bytes;
  std::atomic_ref(file.header->length).store(file.used, std::memory_order_release);
}

// A frame that passes the end of the ring is laid out elsewhere first. Returns an errno.
int WriteInPieces(const log::RecordHeader& header, std::string_view body, Tail tail) {
  const std::size_t bytes = log::FrameBytes(log::RecordSize(body, tail));
  void* frame = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (frame == MAP_FAILED) return errno;
  log::FillFrame(static_cast<char*>(frame), file.used, header, body, tail);
  std::string_view rest(static_cast<char*>(frame), bytes);
  while (!rest.empty()) {
    const std::size_t stretch = log::StretchInRing(file.used, rest.size());
    if (!AwaitRoom(file.used + stretch)) break;
    rest.remove_prefix(rest.copy(file.bytes + log::PlaceInRing(file.used), stretch));
    Publish(stretch);
  }
  munmap(frame, bytes);
  return rest.empty() ? 0 : EPIPE;
}

// Returns an errno.
int Store(log::RecordHeader header, std::string_view body, Tail tail) {
  const std::size_t size = log::RecordSize(body, tail);
  if (size > UINT32_MAX) return EOVERFLOW;
  const std::size_t bytes = log::FrameBytes(size);
  if (const int error = MakeRoom(file.used + bytes)) return error;
  if (header.thread == 0) header.thread = ThisThreadId();
  if (header.time_ns == 0) header.time_ns = Now();
  self.last_released = 0;
  self.turns += log::RoleOf(header.type) == log::Role::kWork;
  if (file.is_ring && log::StretchInRing(file.used, bytes) < bytes) {
    return WriteInPieces(header, body, tail);
  }
  const std::size_t place = file.is_ring ? log::PlaceInRing(file.used) : file.used;
  log::FillFrame(file.bytes + place, file.used, header, body, tail);
  Publish(bytes);
  return 0;
}

// With neither a file nor the roster, there is no other way to say it.
void Complain() {
  const char* reason = strerrordesc_np(file.error);
  const char* path = file.path;
  for (const char* part : {"racecheck: cannot write ", path, ": ", reason, "\n"}) {
    if (part != nullptr) LibcSystemCall(SYS_write, STDERR_FILENO, part, std::strlen(part));
  }
}

void ReportNoLog() {
  if (roster == nullptr) return Complain();
  const std::uint32_t index = roster->loss_count++;
  if (index >= log::Roster::kMostLosses) return;
  log::Roster::Loss& loss = roster->losses[index];
  loss.pid = getpid();
  loss.error = file.error;
  const std::size_t length = std::strlen(program);
  stpcpy(loss.program, program + length - std::min(length, sizeof loss.program - 1));
}

// Only from here on could this process hide a race.
void NoteFirstGpuCall() {
  if (!LogIsOpen()) return ReportNoLog();
  file.header->has_gpu_calls = 1;
  if (roster != nullptr) ++roster->gpu_logs;
}

void OpenOnce() {
  if (LogIsOpen() || file.error != 0) return;
  file.is_ring = roster != nullptr && roster->has_reader != 0;
  if (!Create() || !Grow(0)) {
    file.error = errno;
    return;
  }
  if (roster != nullptr) ++roster->logs;
  static utsname machine;
  uname(&machine);
  file.place = PlaceInRoster();
  Write(log::Process{static_cast<std::uint32_t>(getpid()), static_cast<std::uint32_t>(getppid()),
                     file.place, rank},
        {{machine.nodename, std::strlen(machine.nodename) + 1}, program});
}

}  // namespace

void SetLogDirectory(const char* path) {
  if (path == nullptr || std::strlen(path) >= sizeof directory) return;
  stpcpy(directory, path);
  LibcSystemCall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1);
  rank = log::RankFromEnvironment();
  MapRoster();
}

std::uint64_t Now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec;
}

bool LogIsWanted() { return directory[0] != '\0'; }
bool LogIsOpen() { return LogHeader() != nullptr; }
log::FileHeader* LogHeader() { return std::atomic_ref(file.header).load(); }
log::Roster* SharedRoster() { return roster; }

void ResetLog() {
  file = {};
  JoinRoster();
}

log::Replay* SharedReplay() {
  return roster != nullptr && roster->replay.plan.is_on ? &roster->replay : nullptr;
}

log::Party NextParty() { return {file.place, {ThisThreadId(), self.turns + 1}}; }

void Write(log::RecordHeader header, std::string_view body, Tail tail) {
  const Locked locked;
  if (!LogIsWanted()) return;
  OpenOnce();
  if (log::CountsAsGpuCall(header.type) && !std::exchange(file.has_gpu_calls, true))
    NoteFirstGpuCall();
  // After an error, records would show a program without the wait that the lost one might have
  // been.
  if (file.error == 0) file.error = Store(header, body, tail);
  if (file.error != 0 && LogIsOpen()) file.header->lost = file.error;
}

}  // namespace racecheck::probe

const char* racecheck_probe_log_path(const char* directory) {
  namespace probe = racecheck::probe;
  probe::Start();
  const probe::Locked locked;
  if (!probe::LogIsWanted()) probe::SetLogDirectory(directory);
  if (probe::LogIsWanted()) probe::OpenOnce();
  return probe::LogIsOpen() ? probe::file.path : nullptr;
}
