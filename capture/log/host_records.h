// Records about the process, its threads and its annotations. See records.h.
#pragma once

#include <cstdint>

#include "capture/log/format.h"
#include "capture/log/rank.h"

namespace racecheck::log {

// The first record. Tail: the host's name, then the program's path.
struct Process {
  static constexpr Type kType = Type::kProcess;
  std::uint32_t pid = 0;
  std::uint32_t parent_pid = 0;
  std::uint32_t place = 0;  // How many processes of the run had lower pids when the log began.
  Rank rank;
};

// A loaded ELF object, before the first address in it is logged. Tail: its path.
struct Object {
  static constexpr Type kType = Type::kObject;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t bias = 0;  // dlpi_addr.
};

// An entry point and a call stack. Tail: `frames` 64-bit return addresses, innermost first, then
// the entry point's name, such as "cudaMemcpyAsync". Frames in probes and vendors' libraries may
// be left in; about 16 outside them are enough.
struct Site {
  static constexpr Type kType = Type::kSite;
  std::uint32_t id = 0;
  std::uint32_t frames = 0;
};

// Tail: its name. Devices of a job are told apart by `uuid`; without this record, by `ordinal`.
struct Device {
  static constexpr Type kType = Type::kDevice;
  std::uint32_t ordinal = 0;
  std::uint8_t uuid[16] = {};
};

// A probe has seen its first GPU call, or cannot work. Tail: why it cannot, as a full message.
struct Probe {
  static constexpr Type kType = Type::kProbe;
  enum Kind : std::uint32_t { kVirtual, kCupti, kHip };
  // Which pinned and managed memory is watched.
  enum Watch : std::uint32_t {
    kOff,
    kAll,     // Only in version 1.
    kListed,  // What HostMemory records name.
  };
  Kind kind = kVirtual;
  std::uint32_t watch = kOff;
};

// Something that is not modelled; once for each is enough. Makes the verdict incomplete.
// Tail: the entry point's name, and optionally what about it, as "cudaMemcpy3D with an array".
struct Unmodelled {
  static constexpr Type kType = Type::kUnmodelled;
};

// The site's call failed. Not for "not ready". Tail: the error's name, if known.
struct FailedCall {
  static constexpr Type kType = Type::kFailedCall;
  std::int32_t code = 0;
  std::uint32_t after_entry = 0;  // 1: the call logged a record on entry, and that did not happen.
};

struct Thread {
  static constexpr Type kType = Type::kThread;
  enum What : std::uint32_t {
    kCreate,  // By the creator, before `other` can run.
    kJoin,    // By the joiner, once `other` has ended.
    kExit,    // By the thread itself. Optional.
    kName,    // Tail: the name of `other`. Optional.
    kSpawn,   // Before a fork or spawn. Optional, as is the next.
    kReap,    // A wait has returned the ended process whose pid is `other`.
  };
  What what = kCreate;
  std::uint32_t other = 0;
};

// A mutex, semaphore, barrier, once-flag, channel or stated hand-over. A release is logged before
// it takes effect and an acquire after. An acquire follows all earlier releases of its object.
// A release may be left out if the thread has logged nothing since its last release of the object,
// and an acquire if no other thread has logged a release of it since this thread's last acquire.
struct HostSync {
  static constexpr Type kType = Type::kHostSync;
  enum What : std::uint32_t {
    kRelease,
    kAcquire,
    kPair,  // The mutex is used with a condition variable.
  };
  std::uint64_t object = 0;
  What what = kRelease;
  std::uint32_t promised = 0;  // 1: holds in every schedule, as a barrier or an OpenMP join does.
  std::uint32_t shared = 0;    // 1: `object` is the same in every process, as a pipe's inode is.
  std::uint32_t mutex = 0;  // 1: it orders only if there is a kPair for it, earlier or soon after.
};

// The host touched pinned or managed memory. It stands for the thread's accesses until its next
// record of another type, so pages must be protected again by then.
// Tail: return addresses of its callers, if any; an Object record for them may come later.
struct HostAccess {
  static constexpr Type kType = Type::kHostAccess;
  enum Atomic : std::uint32_t {
    kPlain,
    kAdd,
    kOtherAtomic
  };  // kAdd does not return the old value.
  enum FlagReads : std::uint32_t {
    kEarly,  // The host went on without the new value.
    kSpin,   // It spun, and now sees the word change. Its reads of it just before were that spin.
    kUndecided,  // It may have done either.
  };
  std::uint64_t address = 0;  // Certainly touched. It may be empty.
  std::uint64_t size = 0;
  std::uint64_t open_address = 0;  // Perhaps touched: what was unprotected. It may be empty.
  std::uint64_t open_size = 0;
  std::uint64_t pc = 0;
  std::uint32_t write = 0;
  Atomic atomic = kPlain;
  // Names one write of a stream flag, if this reads it and the probe knew of no wait for it. The
  // last record with that name says what all those reads were.
  std::uint32_t flag = 0;
  FlagReads reads = kEarly;
};

// The most that a copy or memset writes if it is to set a stream flag.
inline constexpr std::uint64_t kMaxFlagBytes = 64;

struct HostMemory {
  static constexpr Type kType = Type::kHostMemory;
  enum What : std::uint32_t {
    kWatched,  // From now until its Free.
    kFreed,    // A block of pageable memory. Optional, unless a copy has used it.
  };
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  What what = kWatched;
  std::uint32_t lacks_keys = 0;  // So its pages are open to all threads while a kernel uses them.
  // Of watched memory that other processes can map: a number for its file, and its place there.
  std::uint64_t file = 0;
  std::uint64_t file_offset = 0;
};

// Brackets one run of a HostFunction, on the thread that runs it. That thread's HostAccess and
// HostSync records in between are the function's. It may come before or after the call's record.
struct HostFunctionRun {
  static constexpr Type kType = Type::kHostFunctionRun;
  std::uint64_t id = 0;
  std::uint32_t ended = 0;
  std::uint32_t unused = 0;
};

// An NVTX or ROCTX range. Tail: its text, on kPush and kStart.
struct Range {
  static constexpr Type kType = Type::kRange;
  enum What : std::uint32_t { kPush, kPop, kStart, kEnd };
  std::uint64_t id = 0;  // The domain on kPush and kPop; the range on kStart and kEnd.
  What what = kPush;
  std::uint32_t unused = 0;
};

// cudaProfilerStart and cudaProfilerStop. Probes log everything regardless.
struct Profiler {
  static constexpr Type kType = Type::kProfiler;
  std::uint32_t on = 0;
};

// A block of the program's own pool. Tail: its name.
struct Block {
  static constexpr Type kType = Type::kBlock;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::int32_t layer = -1;  // Negative: none.
  std::uint32_t ended = 0;  // Then only `address` is set.
};

struct Stage {
  std::int32_t device = 0;  // Negative: the host.
  std::int32_t begin = 0;
  std::int32_t end = 0;
};

// Tail: `stages` of Stage, then the plan's source.
struct LayerPlan {
  static constexpr Type kType = Type::kLayerPlan;
  std::uint32_t layer_count = 0;
  std::uint32_t stages = 0;
};

}  // namespace racecheck::log
