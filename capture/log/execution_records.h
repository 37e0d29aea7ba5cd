// What a virtual device says of work that it has carried out or skipped. See records.h.
#pragma once

#include <cstdint>

#include "capture/log/format.h"

namespace racecheck::log {

// The bytes  address + i * strides[0] + j * strides[1] + k,  for i < counts[0], j < counts[1] and
// k < run_bytes.
struct Touch {
  enum Mode : std::uint8_t { kRead = 1, kWrite, kAtomic = 4 };
  enum Flag : std::uint8_t {
    kVolatile = 1,
    kOrdered = 2,  // It acquires or releases, or is a relaxed load or store.
    kBound = 4,    // Not all of its bytes were touched.
    kReturns = 8,  // An atomic's result is used.
    kReleases = 16,
  };
  enum Scope : std::uint8_t { kDevice, kBlock, kSystem };
  std::uint64_t address = 0;
  std::uint64_t run_bytes = 0;
  std::uint64_t counts[2] = {1, 1};
  std::uint64_t strides[2] = {};
  Mode mode = kRead;
  std::uint8_t flags = 0;
  // The rest is for atomics. These two have the values of trace.proto.
  std::uint8_t operation = 0;
  std::uint8_t data_type = 0;
  Scope scope = kDevice;
  std::uint8_t addends = 0;
  std::uint16_t unused = 0;
};

// A thread's access outside the memory that it may use. The device did not make it.
struct Stray {
  enum Space : std::uint16_t { kGlobal, kShared, kLocal, kParameters };
  std::uint64_t address = 0;  // In any other space than global, an offset into `space_bytes`.
  std::uint64_t space_bytes = 0;
  std::uint32_t size = 0;
  Space space = kGlobal;
  std::uint16_t writes = 0;
  std::uint32_t block[3] = {};
  std::uint32_t thread[3] = {};
  std::uint32_t line = 0;  // Of its source file, or if it has none, of its function's PTX.
  std::uint32_t unused = 0;
};

// A thread of a kernel, at one of its lines.
struct KernelThread {
  std::uint32_t block[3] = {};
  std::uint32_t thread[3] = {};
  std::uint32_t line = 0;         // As a Stray has it.
  std::uint16_t mode = 0;         // Of its access, as a Touch has it. 0 if it makes none.
  std::uint8_t is_any_lane = 0;   // Only the warp is known, and `thread` is its first.
  std::uint8_t is_any_block = 0;  // Only the line is.
};

// Two threads of a launch whose accesses race, or one or two that wait for ever. Its texts are its
// detail, its advice, and the source file of each of `sides`.
struct Hazard {
  std::uint64_t address = 0;
  std::uint64_t shared_bytes = 0;  // If not 0, `address` is an offset into that much shared memory.
  std::uint32_t size = 0;          // 0 if they wait for no flag.
  std::uint32_t side_count = 0;
  KernelThread sides[2];
};

// How much of what came before a write of a flag its reader follows.
enum class FlagStrength : std::uint16_t {
  kReached,  // The work before the writer's launch, and that launch's reads.
  kDevice,   // Also what it has released to its device.
  kSystem,   // Also what it has released to the system.
};

// The serials of one launch's writes differ only below this bit.
inline constexpr int kBitsOfFlagWrites = 16;
// The next bits count the launches of a process, and the rest name that.
inline constexpr int kBitsOfLaunches = 24;

// A launch's write of a flag.
struct FlagPost {
  // It stands for the writes of a copy, a fill or a stream's value, or for a launch's plain stores.
  // Such work is reached when it starts, and releases when it ends.
  bool is_of_whole() const { return size == 0; }

  std::uint64_t serial = 0;  // It is unique in the job.
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t time_ns = 0;  // If the host may wait for it.
};

// A launch's read of a flag that something else has written.
struct FlagWait {
  std::uint64_t serial = 0;  // If that is not known, it has the next two instead.
  std::uint64_t address = 0;
  std::uint64_t time_ns = 0;
  FlagStrength strength = FlagStrength::kReached;
  std::uint16_t is_observed = 0;  // As in trace.proto.
  std::uint16_t unused[2] = {};
};

// The accesses of a launch at one line that follow the same waits and precede the same posts. It
// takes the next Tie records, for its waits and then for its posts, and the next Touch records. Its
// texts are a clause on what its flags lack, and its source file.
struct Phase {
  struct Tie {
    std::uint16_t index = 0;
    FlagStrength strength = FlagStrength::kReached;  // Of a post: the widest that it precedes.
  };
  KernelThread at;
  std::uint32_t waits = 0;
  std::uint32_t posts = 0;
  std::uint32_t touches = 0;
};

// An operand's bytes and their digest, as trace.proto has them. Its Row records follow it.
struct Value {
  struct Row {
    std::uint64_t request = 0;
    std::uint64_t digest = 0;
    std::uint64_t size = 0;
  };
  enum Flag : std::uint32_t { kWritten = 1, kOnHost = 2, kApproximate = 4 };
  std::uint64_t size = 0;
  std::uint64_t digest = 0;
  std::uint32_t flags = 0;
  std::uint32_t rows = 0;
};

// One follows each run of work whose Target has an id, unless the process ends first. A graph's
// launch gets one after those of its nodes. A conditional node gets one for each body that it
// starts, and a last one that names no body or is kUnknownInput. Tail: the records that it counts,
// in that order; then texts with a zero between them: the reason, each stray's source file, and
// those of each hazard and each phase; then the Value records, each followed by its rows.
struct Execution {
  static constexpr Type kType = Type::kExecution;
  enum Outcome : std::uint16_t {
    kRan,
    kSkipped,       // The reason is a clause, such as "it has no PTX". So it is for the next two.
    kTooCostly,     // Skipped, for the budget's sake.
    kStopped,       // It failed or hung, as it would on a GPU.
    kUnknownInput,  // It was skipped because it depends on work that was.
  };
  enum Flag : std::uint16_t {
    kHasDependencyInstructions = 1,  // griddepcontrol.
    kAtomicsSteerAccesses = 2,
    kSubstituted = 4,       // Its Operation was computed in its place, so it has no touches.
    kFlagsAreFollowed = 8,  // Its waits, posts and phases are all there are.
    kMayHideRaces = 16,     // Some of its accesses were not held against its others.
    kHashed = 1 << 8,
    kTakesTickets = 1 << 9,  // These two are as in trace.proto's Effect.
    kSumsFloats = 1 << 10,
  };
  std::uint32_t enqueued = 0;  // The id of what went to a stream: the work, or its graph's launch.
  std::uint32_t work = 0;
  Outcome outcome = kRan;
  std::uint16_t flags = 0;
  std::uint32_t body = 0;  // Of a conditional node.
  std::uint32_t touches = 0;
  std::uint32_t strays = 0;
  std::uint32_t index_bytes = 0;  // With kSubstituted: all that its indices held, or nothing.
  std::uint32_t hazards = 0;
  std::uint32_t waits = 0;
  std::uint32_t posts = 0;
  std::uint32_t phases = 0;
  std::uint32_t ties = 0;
  std::uint32_t phase_touches = 0;
  std::uint32_t value_bytes = 0;
  std::uint64_t first_serial = 0;  // If it has written a flag.
};

}  // namespace racecheck::log
