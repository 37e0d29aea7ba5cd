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

// One follows each run of work whose Target has an id, unless the process ends first. A graph's
// launch gets one after those of its nodes. A conditional node gets one for each body that it
// starts, and a last one that names no body or is kUnknownInput. Tail: `touches` Touch records,
// `strays` Stray records, `index_bytes` bytes, the reason, and each stray's source file.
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
    kSubstituted = 4,  // Its Operation was computed in its place, so it has no touches.
  };
  std::uint32_t enqueued = 0;  // The id of what went to a stream: the work, or its graph's launch.
  std::uint32_t work = 0;
  Outcome outcome = kRan;
  std::uint16_t flags = 0;
  std::uint32_t body = 0;  // Of a conditional node.
  std::uint32_t touches = 0;
  std::uint32_t strays = 0;
  std::uint32_t index_bytes = 0;  // With kSubstituted: all that its indices held, or nothing.
  std::uint32_t unused = 0;
};

}  // namespace racecheck::log
