#include "capture/host/watch/accesses.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "capture/host/log_file.h"
#include "capture/host/order/host_order.h"
#include "capture/host/process.h"
#include "capture/host/watch/pages.h"
#include "capture/log/frame.h"

namespace racecheck::probe {
namespace {

struct Run {
  HostAccess access;
  Stack stack;
  std::uint32_t thread = 0;
  std::uint64_t time_ns = 0;  // Of its last access, which orders it against other processes.
};

std::array<Run, 16> runs;
constinit std::atomic<std::size_t> run_count{0};

void WriteRun(const Run& run) {
  const HostAccess& access = run.access;
  for (const std::uint64_t frame : run.stack.view()) LogObjectAt(frame);
  const log::HostAccess record = {.address = access.touched.begin,
                                  .size = access.touched.size(),
                                  .open_address = access.perhaps.begin,
                                  .open_size = access.perhaps.size(),
                                  .pc = run.stack.frames[0],
                                  .write = access.write,
                                  .atomic = access.atomic,
                                  .flag = access.flag,
                                  .reads = access.reads};
  Write({.type = record.kType, .thread = run.thread, .time_ns = run.time_ns},
        {reinterpret_cast<const char*>(&record), sizeof record},
        {BytesOf(run.stack.view().subspan(1))});
}

bool Continues(const Run& run, const Run& next) {
  const AddressRange range = run.access.touched;
  const AddressRange added = next.access.touched;
  return run.thread == next.thread && run.access.write == next.access.write &&
         added.begin <= range.end && range.begin <= added.end &&
         std::ranges::equal(run.stack.view(), next.stack.view());
}

void Extend(Run& run, const Run& next) {
  AddressRange& range = run.access.touched;
  const AddressRange added = next.access.touched;
  range = {std::min(range.begin, added.begin), std::max(range.end, added.end)};
  run.time_ns = next.time_ns;
}

// Whether `next` comes back to bytes of its run after its thread has touched others. One of those
// may have been a flag, so the two visits must keep their places on each side of it.
bool ComesBack(const Run& run, const Run& next) {
  const auto is_between = [&](const Run& other) {
    return other.thread == run.thread && other.time_ns > run.time_ns;
  };
  return next.access.touched.Within(run.access.touched) == next.access.touched &&
         std::ranges::any_of(std::span(runs).first(run_count), is_between);
}

void Add(const Run& next) {
  if (!next.access.perhaps.empty() || next.access.flag != 0 ||
      next.access.reads != log::HostAccess::kEarly) {
    WriteWaitingAccesses();
    return WriteRun(next);
  }
  for (Run& run : std::span(runs).first(run_count)) {
    if (!Continues(run, next)) continue;
    if (!ComesBack(run, next)) return Extend(run, next);
    WriteWaitingAccesses();
    break;
  }
  if (run_count == runs.size()) WriteWaitingAccesses();
  runs[run_count++] = next;
}

// The kernel's view of our memory ignores protection.
void HashForReplay(AddressRange bytes) {
  log::Replay* replay = SharedReplay();
  log::Party own = NextParty();
  own.is_host_access = true;
  if (replay == nullptr || (own != replay->plan.early && own != replay->plan.late)) return;
  static char page[kPageBytes];
  const long memory = LibcSystemCall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC);
  for (std::uintptr_t at = bytes.begin; at < bytes.end; at += sizeof page) {
    const long size =
        LibcSystemCall(SYS_pread64, memory, page, std::min(bytes.end - at, sizeof page), at);
    if (size > 0) std::atomic_ref(replay->result.host_reads) += XXH3_64bits(page, size);
  }
  LibcSystemCall(SYS_close, memory);
}

}  // namespace

void LogAccess(const HostAccess& access, const Stack& stack) {
  for (const WatchedBlock& block :
       BlocksIn(access.perhaps.empty() ? access.touched : access.perhaps)) {
    Run run = {access, stack, ThisThreadId(), Now()};
    run.access.touched = access.touched.Within(block.bytes);
    run.access.perhaps = access.perhaps.Within(block.bytes);
    if (!access.write)
      HashForReplay(access.perhaps.empty() ? run.access.touched : run.access.perhaps);
    NoteWork();
    Add(run);
  }
}

void FinishRead(AddressRange word) {
  Run* latest = nullptr;
  for (Run& run : std::span(runs).first(run_count)) {
    const bool is_later = latest == nullptr || run.time_ns > latest->time_ns;
    if (run.thread == ThisThreadId() && is_later) latest = &run;
  }
  if (latest == nullptr || latest->access.write || latest->access.touched != word) return;
  latest->time_ns = Now();
}

bool HasWaitingAccesses() { return run_count.load(std::memory_order_relaxed) != 0; }

void WriteWaitingAccesses() {
  for (const Run& run : std::span(runs).first(run_count.exchange(0))) WriteRun(run);
}

void ForgetWaitingAccesses() { run_count = 0; }

}  // namespace racecheck::probe
