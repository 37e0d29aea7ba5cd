// Interposes input and output, since a pipe, a socket or an eventfd orders its writer before its
// reader. Each channel is an object of its own, so that unrelated traffic hides no race.
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <charconv>
#include <cstring>
#include <functional>
#include <optional>
#include <string_view>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

enum Direction : bool { kOut, kIn };

std::uint64_t AddressOf(int descriptor, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address = {};
  socklen_t length = sizeof address;
  if (get(descriptor, reinterpret_cast<sockaddr*>(&address), &length) != 0) return 0;
  std::string_view bytes(reinterpret_cast<const char*>(&address), length);
  const auto& wide = reinterpret_cast<const sockaddr_in6&>(address);
  // The two ends may spell a host differently, as IPv4 and as IPv6. They agree on its port.
  if (address.ss_family == AF_INET || address.ss_family == AF_INET6) return wide.sin6_port;
  bytes.remove_prefix(sizeof address.ss_family);
  return bytes.empty() ? 0 : std::hash<std::string_view>()(bytes);
}

// The inode of the other end of a Unix socket, as sock_diag(7) gives it.
std::optional<std::uint64_t> PeerOf(std::uint32_t inode) {
  const struct {
    nlmsghdr header;
    unix_diag_req request;
  } question = {{.nlmsg_len = sizeof question,
                 .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                 .nlmsg_flags = NLM_F_REQUEST},
                {.sdiag_family = AF_UNIX,
                 .udiag_ino = inode,
                 .udiag_show = UDIAG_SHOW_PEER,
                 .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
  struct {
    nlmsghdr header;
    unix_diag_msg message;
    nlattr attribute;
    std::uint32_t peer;
  } answer = {};
  const long kernel =
      LibcSystemCall(SYS_socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return std::nullopt;
  if (LibcSystemCall(SYS_write, kernel, &question, sizeof question) > 0)
    LibcSystemCall(SYS_read, kernel, &answer, sizeof answer);
  LibcSystemCall(SYS_close, kernel);
  const bool has_peer = answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                        answer.attribute.nla_type == UNIX_DIAG_PEER;
  return has_peer ? std::optional(answer.peer) : std::nullopt;
}

// Both ends know the two addresses. Those of a socketpair have none, and go by the reader's inode.
std::optional<std::uint64_t> SocketChannel(int descriptor, ino_t inode, Direction direction) {
  const std::uint64_t own = AddressOf(descriptor, getsockname);
  const std::uint64_t peer = AddressOf(descriptor, getpeername);
  if (own != 0 || peer != 0) return direction == kOut ? Mix(own, peer) : Mix(peer, own);
  return direction == kOut ? PeerOf(inode) : inode;
}

// All eventfds have one inode, but the kernel numbers them.
std::optional<std::uint64_t> EventChannel(int descriptor) {
  char path[48] = "/proc/self/fdinfo/";
  std::to_chars(path + std::strlen(path), std::end(path) - 1, descriptor);
  const long file = LibcSystemCall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  char text[256] = {};
  LibcSystemCall(SYS_read, file, text, sizeof text - 1);
  LibcSystemCall(SYS_close, file);
  constexpr std::string_view kField = "eventfd-id: ";
  const char* field = std::strstr(text, kField.data());
  if (field == nullptr) return std::nullopt;
  std::uint64_t id = 0;
  std::from_chars(field + kField.size(), std::end(text), id);
  return Mix(S_IFMT, id);
}

// None for a plain file.
std::optional<std::uint64_t> ChannelOf(int descriptor, Direction direction) {
  if (self.hidden != 0 || !LogIsWanted() || (direction == kOut && !HasWork())) return std::nullopt;
  const int saved = errno;
  struct stat status;
  std::optional<std::uint64_t> channel;
  if (fstat(descriptor, &status) == 0) {
    if (S_ISFIFO(status.st_mode)) channel = status.st_ino;
    if (S_ISSOCK(status.st_mode)) channel = SocketChannel(descriptor, status.st_ino, direction);
    if ((status.st_mode & S_IFMT) == 0) channel = EventChannel(descriptor);
  }
  errno = saved;
  return channel;
}

template <typename Move>
auto Transfer(Direction direction, int descriptor, Move move) {
  FollowSystemCalls();
  const std::optional<std::uint64_t> channel = ChannelOf(descriptor, direction);
  if (channel && direction == kOut) ReleaseShared(*channel);
  const auto moved = move();
  // The end of a pipe says something too.
  if (channel && direction == kIn && moved >= 0) AcquireShared(*channel);
  return moved;
}

}  // namespace

RACECHECK_HOOK(ssize_t, read, int file, void* buffer, size_t size) {
  return Transfer(kIn, file, [&] { return next(file, buffer, size); });
}
RACECHECK_HOOK(ssize_t, readv, int file, const iovec* parts, int count) {
  return Transfer(kIn, file, [&] { return next(file, parts, count); });
}
RACECHECK_HOOK(ssize_t, recv, int file, void* buffer, size_t size, int flags) {
  return Transfer(kIn, file, [&] { return next(file, buffer, size, flags); });
}
RACECHECK_HOOK(ssize_t, recvfrom, int file, void* buffer, size_t size, int flags, sockaddr* from,
               socklen_t* length) {
  return Transfer(kIn, file, [&] { return next(file, buffer, size, flags, from, length); });
}
RACECHECK_HOOK(ssize_t, recvmsg, int file, msghdr* message, int flags) {
  return Transfer(kIn, file, [&] { return next(file, message, flags); });
}
RACECHECK_HOOK(int, eventfd_read, int file, std::uint64_t* value) {
  return Transfer(kIn, file, [&] { return next(file, value); });
}

RACECHECK_HOOK(ssize_t, write, int file, const void* buffer, size_t size) {
  return Transfer(kOut, file, [&] { return next(file, buffer, size); });
}
RACECHECK_HOOK(ssize_t, writev, int file, const iovec* parts, int count) {
  return Transfer(kOut, file, [&] { return next(file, parts, count); });
}
RACECHECK_HOOK(ssize_t, send, int file, const void* buffer, size_t size, int flags) {
  return Transfer(kOut, file, [&] { return next(file, buffer, size, flags); });
}
RACECHECK_HOOK(ssize_t, sendto, int file, const void* buffer, size_t size, int flags,
               const sockaddr* to, socklen_t length) {
  return Transfer(kOut, file, [&] { return next(file, buffer, size, flags, to, length); });
}
RACECHECK_HOOK(ssize_t, sendmsg, int file, const msghdr* message, int flags) {
  return Transfer(kOut, file, [&] { return next(file, message, flags); });
}
RACECHECK_HOOK(int, eventfd_write, int file, std::uint64_t value) {
  return Transfer(kOut, file, [&] { return next(file, value); });
}

// What _FORTIFY_SOURCE calls instead.
RACECHECK_HOOK(ssize_t, __read_chk, int file, void* buffer, size_t size, size_t room) {
  return Transfer(kIn, file, [&] { return next(file, buffer, size, room); });
}
RACECHECK_HOOK(ssize_t, __recv_chk, int file, void* buffer, size_t size, size_t room, int flags) {
  return Transfer(kIn, file, [&] { return next(file, buffer, size, room, flags); });
}

}  // namespace racecheck::probe
