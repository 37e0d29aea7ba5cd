#include "capture/recorder/trace_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <utility>
#include <vector>

namespace racecheck::capture {
namespace {

// The descriptors that a forked child must close.
struct OpenFiles {
  std::mutex mutex;
  std::vector<int> descriptors;
};

OpenFiles& TheOpenFiles() {
  // Never destroyed: a recorder may itself be a static object.
  static auto* const files = new OpenFiles;
  return *files;
}

void CloseInChildren(int descriptor) {
  OpenFiles& files = TheOpenFiles();
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { TheOpenFiles().mutex.lock(); }, [] { TheOpenFiles().mutex.unlock(); },
                     [] {
                       for (const int inherited : TheOpenFiles().descriptors) close(inherited);
                       TheOpenFiles().descriptors.clear();
                       TheOpenFiles().mutex.unlock();
                     });
  const std::lock_guard lock(files.mutex);
  files.descriptors.push_back(descriptor);
}

std::error_code LastError() { return {errno, std::generic_category()}; }

std::error_code Claim(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return LastError();
  if (S_ISCHR(status.st_mode)) return {};  // Any number of processes may share /dev/null.
  // Any other error means a file system without locks, which is no reason not to record.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return LastError();
  if (S_ISREG(status.st_mode) && ftruncate(descriptor, 0) != 0) return LastError();
  return {};
}

}  // namespace

std::error_code TraceFile::Open(const std::string& path) {
  constexpr mode_t kReadWriteLessUmask = 0666;
  descriptor_ = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, kReadWriteLessUmask);
  if (descriptor_ < 0) return LastError();
  CloseInChildren(descriptor_);
  return Claim(descriptor_);
}

std::error_code TraceFile::Close() {
  if (descriptor_ < 0) return {};
  OpenFiles& files = TheOpenFiles();
  const std::lock_guard lock(files.mutex);
  std::erase(files.descriptors, descriptor_);
  // A child between fork and exec may still share the lock, so closing alone might not free it.
  flock(descriptor_, LOCK_UN);
  return close(std::exchange(descriptor_, -1)) == 0 ? std::error_code() : LastError();
}

}  // namespace racecheck::capture
