#include "capture/host/watch/system_call_memory.h"

#include <aio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <span>

#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/accesses.h"
#include "capture/host/watch/keys.h"
#include "capture/host/watch/pages.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

// A call that moves data, and returns how many bytes.
struct Transfer {
  enum Shape : std::uint8_t { kBuffer, kVector, kMessage };

  long number;
  Shape shape;
  bool writes_memory;
  std::uint8_t argument = 1;  // A count follows it, except with kMessage.
};

constexpr Transfer kTransfers[] = {
    {SYS_read, Transfer::kBuffer, true},
    {SYS_write, Transfer::kBuffer, false},
    {SYS_pread64, Transfer::kBuffer, true},
    {SYS_pwrite64, Transfer::kBuffer, false},
    {SYS_recvfrom, Transfer::kBuffer, true},
    {SYS_sendto, Transfer::kBuffer, false},
    {SYS_readv, Transfer::kVector, true},
    {SYS_writev, Transfer::kVector, false},
    {SYS_preadv, Transfer::kVector, true},
    {SYS_pwritev, Transfer::kVector, false},
    {SYS_preadv2, Transfer::kVector, true},
    {SYS_pwritev2, Transfer::kVector, false},
    {SYS_recvmsg, Transfer::kMessage, true},
    {SYS_sendmsg, Transfer::kMessage, false},
    {SYS_process_vm_readv, Transfer::kVector, true},
    {SYS_process_vm_writev, Transfer::kVector, false},
    {SYS_mq_timedreceive, Transfer::kBuffer, true},
    {SYS_getrandom, Transfer::kBuffer, true, 0},
};

// These take an address and a length, and leave the bytes alone.
constexpr long kPageCalls[] = {SYS_mlock,   SYS_mlock2, SYS_munlock, SYS_madvise, SYS_mbind,
                               SYS_mincore, SYS_msync,  SYS_munmap,  SYS_mremap,  SYS_mprotect};

AddressRange RangeOf(const iovec& part) {
  return AddressRange::Sized(Word(part.iov_base), part.iov_len);
}

// A bad vector is for the kernel to refuse.
std::span<const iovec> Vector(const void* parts, std::size_t count) {
  if (parts == nullptr || count > IOV_MAX) return {};
  return {static_cast<const iovec*>(parts), count};
}

// `buffer` is the room for a single part.
std::span<const iovec> PartsOf(const SystemCall& call, const Transfer& transfer, iovec& buffer) {
  buffer = {reinterpret_cast<void*>(call.arguments[transfer.argument]),
            call.arguments[transfer.argument + 1]};
  if (transfer.shape == Transfer::kBuffer) return {&buffer, 1};
  if (transfer.shape == Transfer::kVector) return Vector(buffer.iov_base, buffer.iov_len);
  const auto* message = static_cast<const msghdr*>(buffer.iov_base);
  return message == nullptr ? Vector(nullptr, 0) : Vector(message->msg_iov, message->msg_iovlen);
}

// Without keys, opens `parts` and a page's worth of bytes at each argument for the call.
long MakeHolding(const SystemCall& call, std::span<const iovec> parts) {
  std::array<AddressRange, 7> holds;
  AddressRange& hull = holds.back();
  for (const iovec& part : parts) {
    const AddressRange range = RangeOf(part);
    if (!HasWatchedPages(range)) continue;
    hull = hull.empty()
               ? range
               : AddressRange{std::min(hull.begin, range.begin), std::max(hull.end, range.end)};
  }
  // A virtual device polls through /proc/self/mem, whose offsets are addresses.
  const std::size_t pointers = call.number == SYS_pread64 ? 2 : std::size(call.arguments);
  for (std::size_t i = 0; i < pointers; ++i) {
    const AddressRange range = AddressRange::Sized(call.arguments[i], kPageBytes);
    if (HasWatchedPages(range)) holds[i] = range;
  }
  const auto make = [&](std::span<const AddressRange> ranges) {
    for (const AddressRange range : ranges) {
      if (!range.empty()) HoldOpen(range);
    }
    const long result = call.Make();
    for (const AddressRange range : ranges) {
      if (!range.empty()) DropHold(range);
    }
    return result;
  };
  const long result = make(holds);
  // It followed a pointer that is no argument, as execve does.
  return result == -EFAULT ? make(std::array{AddressRange::All()}) : result;
}

void Log(const HostAccess& access, const ucontext_t& context) {
  if (!HasWatchedPages(access.touched) && !HasWatchedPages(access.perhaps)) return;
  Stack stack;
  TakeStack(context.uc_mcontext.gregs[REG_RIP], context.uc_mcontext.gregs[REG_RSP], stack);
  const Locked locked;
  LogAccess(access, stack);
}

void LogTransfer(std::span<const iovec> parts, std::size_t moved, bool write,
                 const ucontext_t& context) {
  for (const iovec& part : parts) {
    const std::size_t bytes = std::min(moved, part.iov_len);
    Log({.touched = RangeOf({part.iov_base, bytes}), .write = write}, context);
    moved -= bytes;
  }
}

void LogMessages(const SystemCall& call, std::size_t count, const ucontext_t& context) {
  for (const mmsghdr& message :
       std::span(reinterpret_cast<const mmsghdr*>(call.arguments[1]), count)) {
    LogTransfer(Vector(message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen), message.msg_len,
                call.number == SYS_recvmmsg, context);
  }
}

// How many of its arguments a call reads is not known, and the other registers hold leftovers that
// often point into the program's buffers. So only these calls count as using what they are given.
void LogResult(const SystemCall& call, const ucontext_t& context) {
  struct Output {
    long number;
    std::uint8_t argument;
    std::uint16_t most_bytes;
  };
  constexpr Output kOutputs[] = {{SYS_stat, 1, 144},   {SYS_fstat, 1, 144},
                                 {SYS_lstat, 1, 144},  {SYS_newfstatat, 2, 144},
                                 {SYS_statx, 4, 256},  {SYS_getdents64, 1, 32768},
                                 {SYS_ioctl, 2, 4096}, {SYS_readlink, 1, 4096}};
  const Output* output = std::ranges::find(kOutputs, call.number, &Output::number);
  if (output == std::end(kOutputs)) return;
  const std::uintptr_t address = call.arguments[output->argument];
  AddressRange perhaps;
  {
    const Locked locked;
    for (const WatchedBlock& block : BlocksIn(AddressRange::Sized(address, 1))) {
      perhaps = AddressRange::Sized(address, output->most_bytes).Within(block.bytes);
    }
  }
  Log({.perhaps = perhaps, .write = true}, context);
}

// Nothing tells us when these end.
void StopWatchingIfUsed(const aiocb& request) {
  if (HasWatchedPages(RangeOf({const_cast<void*>(request.aio_buf), request.aio_nbytes}))) {
    StopWatching("POSIX asynchronous input or output");
  }
}

}  // namespace

long MakeWithPagesOpen(const SystemCall& call, const ucontext_t& context) {
  if (self.locks != 0 || !HasBlocks()) return call.Make();
  if (HasWaitingAccesses()) {
    const Locked locked;
    WriteWaitingAccesses();  // This call may be the process's last.
  }
  const bool logs = self.hidden == 0;
  if (logs && (call.number == SYS_io_submit || call.number == SYS_io_uring_enter)) {
    StopWatching("io_submit or io_uring_enter");
  }
  const Transfer* transfer = std::ranges::find(kTransfers, call.number, &Transfer::number);
  const bool is_transfer = transfer != std::end(kTransfers);
  iovec buffer = {reinterpret_cast<void*>(call.arguments[0]), call.arguments[1]};
  std::span<const iovec> parts;
  if (is_transfer) parts = PartsOf(call, *transfer, buffer);
  if (std::ranges::count(kPageCalls, call.number) != 0) parts = {&buffer, 1};
  const bool has_messages = call.number == SYS_recvmmsg || call.number == SYS_sendmmsg;
  if (has_messages) {  // A message that meets a closed page is lost, so there is no second try.
    buffer = {nullptr, SIZE_MAX};
    parts = {&buffer, 1};
  }
  const long result = HasKeys() ? call.Make() : MakeHolding(call, parts);
  if (!logs || result < 0) return result;
  if (is_transfer) LogTransfer(parts, result, transfer->writes_memory, context);
  if (has_messages) LogMessages(call, result, context);
  if (!is_transfer) LogResult(call, context);
  return result;
}

// A thread that is older than the watch may have been handed its memory by a flag alone.
#define RACECHECK_FILE_CALL(name)                                      \
  RACECHECK_HOOK(long, name, long a, long b, long c, long d, long e) { \
    FollowSystemCalls();                                               \
    return next(a, b, c, d, e);                                        \
  }
RACECHECK_FILE_CALL(pread)
RACECHECK_FILE_CALL(pread64)
RACECHECK_FILE_CALL(__pread_chk)
RACECHECK_FILE_CALL(__pread64_chk)
RACECHECK_FILE_CALL(preadv)
RACECHECK_FILE_CALL(preadv64)
RACECHECK_FILE_CALL(pwrite)
RACECHECK_FILE_CALL(pwrite64)
RACECHECK_FILE_CALL(pwritev)
RACECHECK_FILE_CALL(pwritev64)
RACECHECK_FILE_CALL(fread)
RACECHECK_FILE_CALL(__fread_chk)
RACECHECK_FILE_CALL(fwrite)

// libc serves these on threads of its own, whose system calls are not followed.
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

}  // namespace racecheck::probe
