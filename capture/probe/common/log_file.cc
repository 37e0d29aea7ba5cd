#include "capture/probe/common/log_file.h"

#include <fcntl.h>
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

#include "capture/probe/common/process.h"

namespace racecheck::probe {
namespace {

constexpr std::size_t kLeastGrowth = 64 << 10;
constexpr std::size_t kMostGrowth = 8 << 20;

struct File {
  char path[PATH_MAX] = {};
  char* bytes = nullptr;
  std::size_t used = 0;
  std::size_t capacity = 0;
  bool broken = false;
};

char directory[PATH_MAX - 64];
constinit File file;

// libc's open and close are cancellation points, and we hold the lock.
template <typename... Arguments>
long SystemCall(long number, Arguments... arguments) {
  return RACECHECK_NEXT(syscall, long(long, ...))(number, arguments...);
}

int Open(int flags) { return SystemCall(SYS_openat, AT_FDCWD, file.path, O_CLOEXEC | flags, 0600); }

bool Reserve(int descriptor, std::size_t capacity) {
  rlimit limit;
  // Growing past it would raise SIGXFSZ.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && capacity > limit.rlim_cur) return false;
  int error = EINTR;
  while (error == EINTR) {
    error = posix_fallocate(descriptor, file.capacity, capacity - file.capacity);
  }
  return error == 0;
}

bool Grow(std::size_t needed) {
  const std::size_t step = std::clamp(file.capacity, kLeastGrowth, kMostGrowth);
  const std::size_t capacity = (needed + step) / kLeastGrowth * kLeastGrowth;
  const int descriptor = Open(O_RDWR);
  if (descriptor < 0) return false;
  void* bytes = MAP_FAILED;
  if (Reserve(descriptor, capacity)) {
    bytes = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  }
  SystemCall(SYS_close, descriptor);
  if (bytes == MAP_FAILED) return false;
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
    stpcpy(std::to_chars(end, end + 16, number).ptr, log::kExtension);
    const int descriptor = Open(O_WRONLY | O_CREAT | O_EXCL);
    if (descriptor >= 0) return SystemCall(SYS_close, descriptor) == 0;
    if (errno != EEXIST) return false;
  }
}

// With no file there is no other way to say it.
void Complain() {
  const char* reason = strerrordesc_np(errno);
  const char* path = file.path;
  for (const char* part : {"racecheck: cannot write ", path, ": ", reason, "\n"}) {
    if (part != nullptr) SystemCall(SYS_write, STDERR_FILENO, part, std::strlen(part));
  }
}

bool EnsureOpen() {
  if (file.bytes != nullptr || file.broken || !LogIsWanted()) return file.bytes != nullptr;
  if (!Create() || !Grow(0)) {
    file.broken = true;
    Complain();
    return false;
  }
  const log::FileHeader header;
  std::memcpy(file.bytes, &header, sizeof header);
  file.used = sizeof header;

  static utsname machine;
  static char program[PATH_MAX];
  uname(&machine);
  const ssize_t length = readlink("/proc/self/exe", program, sizeof program);
  Write(log::Process{static_cast<std::uint32_t>(getpid()), static_cast<std::uint32_t>(getppid())},
        {{machine.nodename, std::strlen(machine.nodename) + 1},
         {program, static_cast<std::size_t>(std::max<ssize_t>(length, 0))}});
  return true;
}

}  // namespace

void SetLogDirectory(const char* path) {
  if (path != nullptr && std::strlen(path) < sizeof directory) stpcpy(directory, path);
}

std::uint64_t Now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec;
}

bool LogIsWanted() { return directory[0] != '\0'; }
bool LogIsOpen() { return __atomic_load_n(&file.bytes, __ATOMIC_RELAXED) != nullptr; }
void ResetLog() { file = {}; }

void Write(log::RecordHeader header, std::string_view body, Tail tail) {
  const Locked locked;
  if (!EnsureOpen() || file.broken) return;
  std::size_t size = sizeof header + body.size();
  for (const std::string_view part : tail) size += part.size();
  const std::size_t end = file.used + log::Padded(size);
  if (size > UINT32_MAX || (end > file.capacity && !Grow(end))) {
    // Later records would show a program without the wait that this one might have been.
    file.broken = true;
    reinterpret_cast<log::FileHeader*>(file.bytes)->lost = 1;
    return;
  }

  auto* stored = reinterpret_cast<log::RecordHeader*>(file.bytes + file.used);
  file.used = end;
  const log::Type type = header.type;
  header.size = size;
  header.type = log::Type::kUnfinished;
  header.body_size = body.size();
  if (header.thread == 0) header.thread = ThisThreadId();
  if (header.time_ns == 0) header.time_ns = Now();
  self.last_released = 0;
  stored->size = header.size;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  *stored = header;
  char* out = std::copy(body.begin(), body.end(), reinterpret_cast<char*>(stored + 1));
  for (const std::string_view part : tail) out = std::copy(part.begin(), part.end(), out);
  std::atomic_ref(stored->type).store(type, std::memory_order_release);
}

}  // namespace racecheck::probe

const char* racecheck_probe_log_path(const char* directory) {
  namespace probe = racecheck::probe;
  probe::Start();
  const probe::Locked locked;
  if (!probe::LogIsWanted()) probe::SetLogDirectory(directory);
  return probe::EnsureOpen() ? probe::file.path : nullptr;
}
