// Interposes input and output, where the kernel would meet a protected page and fail with EFAULT.
//
// Each hook opens the buffer for the length of the call, and then logs exactly the bytes that were
// moved. Pipes, sockets and futexes also order threads.
#include <aio.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <optional>
#include <span>

#include "capture/probe/common/host_order.h"
#include "capture/probe/common/log_file.h"
#include "capture/probe/common/probe.h"
#include "capture/probe/common/process.h"
#include "capture/probe/common/watch.h"

namespace racecheck::probe {
namespace {

enum Direction : bool { kOut, kIn };  // kIn writes to memory.
constexpr int kNoDescriptor = -1;

// The object that orders the writer of a descriptor before its reader; none for a plain file. The
// two ends of a socket have nothing in common, so all sockets and eventfds are one object.
std::optional<std::uint64_t> ChannelOf(int descriptor) {
  if (descriptor < 0 || self.hidden != 0 || !LogIsWanted()) return std::nullopt;
  const int saved = errno;
  struct stat status;
  const bool known = fstat(descriptor, &status) == 0;
  errno = saved;
  if (known && S_ISFIFO(status.st_mode)) return status.st_ino;
  if (known && (S_ISSOCK(status.st_mode) || (status.st_mode & S_IFMT) == 0)) return kAllSockets;
  return std::nullopt;
}

// `move` returns how many items of `item_bytes` it moved. Inlined, so that the return address and
// the frame are the hook's.
template <typename Move>
__attribute__((always_inline)) inline auto Transfer(Direction direction, int descriptor,
                                                    std::span<const iovec> parts, Move move,
                                                    std::size_t item_bytes = 1) {
  const bool watched = std::any_of(parts.begin(), parts.end(), [](const iovec& part) {
    return IsWatched(part.iov_base, part.iov_len);
  });
  if (!watched) parts = {};
  for (const auto [base, size] : parts) OpenPages(Word(base), Word(base) + size);
  const std::optional<std::uint64_t> channel = ChannelOf(descriptor);
  if (channel && direction == kOut) ReleaseShared(*channel);
  const auto moved = move();
  // The end of a pipe says something too.
  if (channel && direction == kIn && static_cast<ssize_t>(moved) >= 0) AcquireShared(*channel);
  std::size_t left = moved > 0 ? moved * item_bytes : 0;
  for (const auto [base, size] : parts) {
    ClosePages(Word(base), Word(base) + size);
    LogTransfer(base, std::min(left, size), direction == kIn, Word(__builtin_return_address(0)),
                Word(__builtin_dwarf_cfa()));
    left -= std::min(left, size);
  }
  return moved;
}

std::array<iovec, 1> One(const void* buffer, std::size_t size) {
  return {iovec{const_cast<void*>(buffer), size}};
}

// A bad vector is for the kernel to refuse.
std::span<const iovec> Many(const iovec* parts, std::size_t count) {
  if (!WatchIsOn() || parts == nullptr || count > IOV_MAX) return {};
  return {parts, count};
}

std::span<const iovec> Many(const msghdr* message) {
  return message == nullptr ? Many(nullptr, 0) : Many(message->msg_iov, message->msg_iovlen);
}

// std::atomic::wait, std::latch and the locks of other languages come here only when they block.
template <typename Wait>
long Futex(std::uint64_t word, int operation, Wait call) {
  const int command = operation & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET) Release(word);
  const long result = call();
  if ((command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) && (result == 0 || errno == EAGAIN)) {
    Acquire(word);
  }
  return result;
}

void StopWatchingIfUsed(const aiocb& request) {
  if (IsWatched(const_cast<void*>(request.aio_buf), request.aio_nbytes)) {
    StopWatching("POSIX asynchronous input or output");
  }
}

}  // namespace

RACECHECK_HOOK(ssize_t, read, int file, void* buffer, size_t size) {
  return Transfer(kIn, file, One(buffer, size), [&] { return next(file, buffer, size); });
}
RACECHECK_HOOK(ssize_t, pread, int file, void* buffer, size_t size, off_t offset) {
  return Transfer(kIn, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset); });
}
RACECHECK_HOOK(ssize_t, pread64, int file, void* buffer, size_t size, off_t offset) {
  return Transfer(kIn, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset); });
}
RACECHECK_HOOK(ssize_t, readv, int file, const iovec* parts, int count) {
  return Transfer(kIn, file, Many(parts, count), [&] { return next(file, parts, count); });
}
RACECHECK_HOOK(ssize_t, preadv, int file, const iovec* parts, int count, off_t offset) {
  return Transfer(kIn, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset); });
}
RACECHECK_HOOK(ssize_t, preadv64, int file, const iovec* parts, int count, off_t offset) {
  return Transfer(kIn, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset); });
}
RACECHECK_HOOK(ssize_t, preadv2, int file, const iovec* parts, int count, off_t offset, int flags) {
  return Transfer(kIn, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset, flags); });
}
RACECHECK_HOOK(ssize_t, preadv64v2, int file, const iovec* parts, int count, off_t offset,
               int flags) {
  return Transfer(kIn, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset, flags); });
}
RACECHECK_HOOK(ssize_t, recv, int file, void* buffer, size_t size, int flags) {
  return Transfer(kIn, file, One(buffer, size), [&] { return next(file, buffer, size, flags); });
}
RACECHECK_HOOK(ssize_t, recvfrom, int file, void* buffer, size_t size, int flags, sockaddr* from,
               socklen_t* length) {
  return Transfer(kIn, file, One(buffer, size),
                  [&] { return next(file, buffer, size, flags, from, length); });
}
RACECHECK_HOOK(ssize_t, recvmsg, int file, msghdr* message, int flags) {
  return Transfer(kIn, file, Many(message), [&] { return next(file, message, flags); });
}
RACECHECK_HOOK(ssize_t, getrandom, void* buffer, size_t size, unsigned flags) {
  return Transfer(kIn, kNoDescriptor, One(buffer, size), [&] { return next(buffer, size, flags); });
}

RACECHECK_HOOK(ssize_t, write, int file, const void* buffer, size_t size) {
  return Transfer(kOut, file, One(buffer, size), [&] { return next(file, buffer, size); });
}
RACECHECK_HOOK(ssize_t, pwrite, int file, const void* buffer, size_t size, off_t offset) {
  return Transfer(kOut, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset); });
}
RACECHECK_HOOK(ssize_t, pwrite64, int file, const void* buffer, size_t size, off_t offset) {
  return Transfer(kOut, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset); });
}
RACECHECK_HOOK(ssize_t, writev, int file, const iovec* parts, int count) {
  return Transfer(kOut, file, Many(parts, count), [&] { return next(file, parts, count); });
}
RACECHECK_HOOK(ssize_t, pwritev, int file, const iovec* parts, int count, off_t offset) {
  return Transfer(kOut, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset); });
}
RACECHECK_HOOK(ssize_t, pwritev64, int file, const iovec* parts, int count, off_t offset) {
  return Transfer(kOut, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset); });
}
RACECHECK_HOOK(ssize_t, pwritev2, int file, const iovec* parts, int count, off_t offset,
               int flags) {
  return Transfer(kOut, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset, flags); });
}
RACECHECK_HOOK(ssize_t, pwritev64v2, int file, const iovec* parts, int count, off_t offset,
               int flags) {
  return Transfer(kOut, kNoDescriptor, Many(parts, count),
                  [&] { return next(file, parts, count, offset, flags); });
}
RACECHECK_HOOK(ssize_t, send, int file, const void* buffer, size_t size, int flags) {
  return Transfer(kOut, file, One(buffer, size), [&] { return next(file, buffer, size, flags); });
}
RACECHECK_HOOK(ssize_t, sendto, int file, const void* buffer, size_t size, int flags,
               const sockaddr* to, socklen_t length) {
  return Transfer(kOut, file, One(buffer, size),
                  [&] { return next(file, buffer, size, flags, to, length); });
}
RACECHECK_HOOK(ssize_t, sendmsg, int file, const msghdr* message, int flags) {
  return Transfer(kOut, file, Many(message), [&] { return next(file, message, flags); });
}

// For a large buffer these make the system call themselves, past the hooks above.
RACECHECK_HOOK(size_t, fread, void* buffer, size_t size, size_t count, FILE* file) {
  return Transfer(
      kIn, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, size, count, file); }, size);
}
RACECHECK_HOOK(size_t, fwrite, const void* buffer, size_t size, size_t count, FILE* file) {
  return Transfer(
      kOut, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, size, count, file); }, size);
}
RACECHECK_HOOK(size_t, fread_unlocked, void* buffer, size_t size, size_t count, FILE* file) {
  return Transfer(
      kIn, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, size, count, file); }, size);
}
RACECHECK_HOOK(size_t, fwrite_unlocked, const void* buffer, size_t size, size_t count, FILE* file) {
  return Transfer(
      kOut, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, size, count, file); }, size);
}

// What _FORTIFY_SOURCE calls instead.
RACECHECK_HOOK(ssize_t, __read_chk, int file, void* buffer, size_t size, size_t room) {
  return Transfer(kIn, file, One(buffer, size), [&] { return next(file, buffer, size, room); });
}
RACECHECK_HOOK(ssize_t, __pread_chk, int file, void* buffer, size_t size, off_t offset,
               size_t room) {
  return Transfer(kIn, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset, room); });
}
RACECHECK_HOOK(ssize_t, __pread64_chk, int file, void* buffer, size_t size, off_t offset,
               size_t room) {
  return Transfer(kIn, kNoDescriptor, One(buffer, size),
                  [&] { return next(file, buffer, size, offset, room); });
}
RACECHECK_HOOK(ssize_t, __recv_chk, int file, void* buffer, size_t size, size_t room, int flags) {
  return Transfer(kIn, file, One(buffer, size),
                  [&] { return next(file, buffer, size, room, flags); });
}
RACECHECK_HOOK(size_t, __fread_chk, void* buffer, size_t room, size_t size, size_t count,
               FILE* file) {
  return Transfer(
      kIn, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, room, size, count, file); }, size);
}
RACECHECK_HOOK(size_t, __fread_unlocked_chk, void* buffer, size_t room, size_t size, size_t count,
               FILE* file) {
  return Transfer(
      kIn, kNoDescriptor, One(buffer, size * count),
      [&] { return next(buffer, room, size, count, file); }, size);
}

// Nothing tells us when these end.
RACECHECK_HOOK(int, aio_read, aiocb* request) {
  StopWatchingIfUsed(*request);
  return next(request);
}
RACECHECK_HOOK(int, aio_read64, aiocb* request) {
  StopWatchingIfUsed(*request);
  return next(request);
}
RACECHECK_HOOK(int, aio_write, aiocb* request) {
  StopWatchingIfUsed(*request);
  return next(request);
}
RACECHECK_HOOK(int, aio_write64, aiocb* request) {
  StopWatchingIfUsed(*request);
  return next(request);
}

RACECHECK_HOOK(long, syscall, long number, ...) {
  long a[6];
  va_list list;
  va_start(list, number);
  for (long& argument : a) argument = va_arg(list, long);
  va_end(list);
  const auto call = [&] { return next(number, a[0], a[1], a[2], a[3], a[4], a[5]); };
  switch (number) {
    case SYS_futex:
      return Futex(a[0], a[1], call);
    case SYS_read:
    case SYS_pread64:
      return Transfer(kIn, a[0], One(reinterpret_cast<void*>(a[1]), a[2]), call);
    case SYS_write:
    case SYS_pwrite64:
      return Transfer(kOut, a[0], One(reinterpret_cast<void*>(a[1]), a[2]), call);
    case SYS_getrandom:
      return Transfer(kIn, kNoDescriptor, One(reinterpret_cast<void*>(a[0]), a[1]), call);
    case SYS_io_submit:
    case SYS_io_uring_enter:
      StopWatching("io_submit or io_uring_enter");
      return call();
    default:
      return call();
  }
}

}  // namespace racecheck::probe
