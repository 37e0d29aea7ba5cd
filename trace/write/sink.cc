#include "trace/write/sink.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace racecheck::trace {
namespace {

// A failed write raises its signal on the writing thread, so it can be held and then discarded
// there without touching the program's handlers.
class WriteSignalsBlocked {
 public:
  WriteSignalsBlocked() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &previous_);
  }
  WriteSignalsBlocked(const WriteSignalsBlocked&) = delete;
  WriteSignalsBlocked& operator=(const WriteSignalsBlocked&) = delete;
  ~WriteSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

  void Discard(int signal) const {
    // If the program blocks it too, the pending one may be the program's own.
    if (sigismember(&previous_, signal) == 1) return;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal);
    const timespec no_wait{};
    sigtimedwait(&signals, nullptr, &no_wait);
  }

 private:
  sigset_t previous_{};
};

std::error_code WriteAll(int descriptor, std::string_view bytes) {
  const WriteSignalsBlocked blocked;
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
      continue;
    }
    const int error = written == 0 ? EIO : errno;
    if (error == EAGAIN) {
      pollfd writable{.fd = descriptor, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (error != EINTR) {
      if (error == EPIPE) blocked.Discard(SIGPIPE);
      if (error == EFBIG) blocked.Discard(SIGXFSZ);
      return {error, std::generic_category()};
    }
  }
  return {};
}

}  // namespace

Sink DescriptorSink(int descriptor) {
  return [descriptor](std::string_view bytes) { return WriteAll(descriptor, bytes); };
}

Sink StringSink(std::string& bytes) {
  return [&bytes](std::string_view more) {
    bytes.append(more);
    return std::error_code();
  };
}

}  // namespace racecheck::trace
