// What every probe and stand-in uses to write the raw log.
//
// It all lives in libracecheck_probe.so, so a process has one log, one table of sites and one watch
// on host memory, however many probes it loads. Each probe has a libstdc++ of its own, so only
// plain values and views cross this interface. A record costs a lock and a copy into a mapped file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>

#include "capture/log/records.h"
#include "capture/log/replay.h"

#pragma GCC visibility push(default)

namespace racecheck::probe {

// The parts of a record's tail, which are joined.
using Tail = std::initializer_list<std::string_view>;

// While one lives, this thread runs the vendor's code or ours. Its locks order nothing, its
// accesses to watched memory succeed without a record, and a thread that it starts is like that
// for life, and inside a Call besides.
class Hidden {
 public:
  Hidden();
  ~Hidden();
  Hidden(const Hidden&) = delete;
  Hidden& operator=(const Hidden&) = delete;
};

// One entry point in progress on this thread. It is Hidden too. A call inside another is the
// library's own business and logs nothing.
class Call {
 public:
  // `name` must outlive the process, as a literal does.
  explicit Call(const char* name, log::Vendor vendor = log::Vendor::kCuda);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const char* name() const { return name_; }
  bool outermost() const { return outermost_; }

  // For the headers of later records. Both start as 0.
  void SetDevice(int device, int context = 0) {
    device_ = static_cast<std::uint16_t>(device);
    context_ = static_cast<std::uint16_t>(context);
  }
  int device() const { return device_; }

  // The first record takes the call stack.
  template <typename Record>
  void Log(const Record& record, Tail tail = {}) {
    Append(Record::kType, {reinterpret_cast<const char*>(&record), sizeof(Record)}, tail);
  }
  void Failed(int code, std::string_view error_name = {}) {
    Log(log::FailedCall{code, /*after_entry=*/site_ != 0}, {error_name});
  }
  // Names this entry point in the report, once for each `detail`, such as "with an array".
  void Unmodelled(std::string_view detail = {});
  // Logs the Probe record, unless this file has one of `kind`. True if it did, and then the
  // devices are due too. It costs one load otherwise.
  bool Announce(log::Probe::Kind kind);

 private:
  void Append(log::Type type, std::string_view body, Tail tail);

  Hidden hidden_;
  const char* name_;
  std::uint32_t site_ = 0;
  std::uint16_t device_ = 0;
  std::uint16_t context_ = 0;
  log::Vendor vendor_;
  bool outermost_;
};

// Brackets one run of a host function, on any thread, be it Hidden or in a Call. Meanwhile the
// thread is the program's. `id` is from NewId.
class HostFunctionScope {
 public:
  explicit HostFunctionScope(std::uint64_t id);
  ~HostFunctionScope();
  HostFunctionScope(const HostFunctionScope&) = delete;
  HostFunctionScope& operator=(const HostFunctionScope&) = delete;

 private:
  std::uint64_t id_;
  std::uint32_t hidden_;
  std::uint32_t calls_;
};

// It is no call of the program's, and any thread may log it.
void LogExecution(const log::Execution& record, Tail tail);
// When a virtual device of any process of the run last computed, by CLOCK_MONOTONIC.
std::atomic<std::uint64_t>& LastProgressNs();

// Null unless `racecheck confirm` has started the run.
log::Replay* SharedReplay();
// The call in progress, if it goes on to log work.
log::Party NextParty();
// How much work a seed is holding back. While there is any, a thread that reads watched memory sets
// the flag, and waits for the device to run that work and clear it.
std::atomic<int>& HeldWork();
std::atomic<bool>& IsHeldWorkWanted();

bool IsInHostFunction();
// Whether the program has started a thread of its own.
bool HasThreads();

// Never 0, and never the same twice in a process.
std::uint64_t NewId();

// Changes when the process starts a new file, after a fork: all ids must then be logged again.
// Never 0.
std::uint32_t Generation();

// Logs that a probe cannot work, and why, as a full message.
void CannotWork(log::Probe::Kind kind, std::string_view why);

// The error code that racecheck_probe_fail has in store for this call, or 0. Give the name without
// a suffix for the per-thread stream.
int InjectedFailure(const char* entry_point);

// The definition of `name`, a literal, that the code at `caller` would have got without the probes.
// It is found even if its library was opened with RTLD_LOCAL, and is then remembered. Null if there
// is none.
void* NextDefinition(const char* name, const void* caller);

// The watch on the host's accesses to pinned and managed memory. If RACECHECK_WATCH_HOST is 0,
// or libracecheck_probe.so comes after libc, all these do nothing. Device work on such memory that
// is not watched is a possible race with the host.

enum class Pages : std::uint8_t {
  kOwned,   // We mapped them, for reading and writing.
  kShared,  // As with registered memory, they may hold other data and have any protection.
};
void WatchHost(const void* address, std::size_t size, Pages kind);
// Call it before the memory is freed. An address that starts no watched range is ignored.
void UnwatchHost(const void* address);
// Whether any of these bytes lies in a watched page.
bool HasWatchedBytes(const void* address, std::size_t size);

// While one lives, its users and their system calls can use these bytes, without a record. It makes
// a large copy cost two system calls instead of a fault for each page. They need not be watched.
class OpenHostMemory {
 public:
  enum class Users : std::uint8_t { kThisThread, kAllThreads };

  OpenHostMemory(const void* address, std::size_t size, Users users = Users::kThisThread);
  ~OpenHostMemory();
  OpenHostMemory(const OpenHostMemory&) = delete;
  OpenHostMemory& operator=(const OpenHostMemory&) = delete;

 private:
  std::uintptr_t begin_ = 0;
  std::uintptr_t end_ = 0;
};

}  // namespace racecheck::probe

// For tests that link a virtual runtime.
extern "C" {
// The path of this process's log, which can be read while it grows. Without RACECHECK_LOG_DIR,
// logging starts now, in `directory`. Null if there is no log.
const char* racecheck_probe_log_path(const char* directory);
// After `skip` more calls of `entry_point`, the next `times` return `code`; with a negative
// `times`, all do. A null name clears every such order.
void racecheck_probe_fail(const char* entry_point, int code, int skip, int times);
}

#pragma GCC visibility pop

namespace racecheck::probe {

// An array or a vector as part of a tail.
template <typename Values>
std::string_view BytesOf(const Values& values) {
  return {reinterpret_cast<const char*>(std::data(values)),
          std::size(values) * sizeof(*std::data(values))};
}

// From the first byte of one side of a copy or fill to just past its last.
template <typename Transfer>
std::uint64_t ExtentOf(const Transfer& transfer, const log::Pitched& side) {
  if (transfer.height == 0 || transfer.depth == 0) return 0;
  return (transfer.depth - 1) * side.slice_bytes + (transfer.height - 1) * side.row_bytes +
         transfer.width_bytes;
}

// A pointer or a handle as a field of a record.
inline std::uint64_t Word(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace racecheck::probe
