// What running a launch has shown.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ptx/syntax/instruction.h"

namespace racecheck::execute {

// The ways of touching global memory that are recorded apart.
struct AccessKind {
  enum class Mode : uint8_t { kRead, kWrite, kAtomic };
  enum class Strength : uint8_t {
    kWeak,
    kVolatile,
    kOrdered,  // It acquires or releases, or is a relaxed load or store.
  };
  enum class Scope : uint8_t { kBlock, kDevice, kSystem };

  bool operator==(const AccessKind&) const = default;

  Mode mode = Mode::kRead;
  Strength strength = Strength::kWeak;
  // The rest is for atomics.
  Scope scope = Scope::kDevice;
  ptx::Modifier operation = ptx::Modifier::kAdd;
  ptx::Type::Class number = ptx::Type::Class::kUnsigned;
  uint8_t element_bytes = 0;
  bool returns = false;
};

// The bytes  start + i * strides[0] + j * strides[1] + k,  for i < counts[0], j < counts[1] and
// k < run_bytes. They lie in one allocation.
struct Strided {
  bool operator==(const Strided&) const = default;

  uint64_t start = 0;
  uint64_t run_bytes = 0;
  std::array<uint64_t, 2> counts = {1, 1};
  std::array<uint64_t, 2> strides = {};
};

struct Touched {
  AccessKind kind;
  std::vector<Strided> regions;
  bool is_exact = true;  // Otherwise there were too many regions, and gaps between them are filled.
  uint32_t addends = 0;  // Of atomics: the most values that one element got, counted up to 3.
};

// Where a thread is, in its launch and in the code.
struct Position {
  std::array<uint32_t, 3> block = {};
  std::array<uint32_t, 3> thread = {};
  std::string file;   // Empty if the PTX has no line information.
  uint32_t line = 0;  // Of the file, or else of the function's PTX.
};

// An access outside the memory that the thread may use. It was not made, and a load gave zeros.
struct Stray {
  Position by;
  ptx::Space space = ptx::Space::kGlobal;
  uint64_t address = 0;  // In any other space than global, an offset into `space_bytes`.
  uint64_t space_bytes = 0;
  uint32_t size = 0;
  bool writes = false;
};

enum class Ending : uint8_t {
  kFinished,
  kTooCostly,
  kUnsupported,   // It reached something that is not interpreted.
  kUnknownInput,  // It read unknown bytes.
  kWaitedInVain,
  // A GPU would have stopped it too, for each of these.
  kTrapped,
  kFailedAssertion,
  kMisaligned,
};

struct Outcome {
  Ending ending = Ending::kFinished;
  // Unless it finished: a clause such as "it uses `tex.2d`", and which thread met that.
  std::string reason;
  Position stopped_at;

  uint64_t steps = 0;            // Instructions, each counted once for a warp.
  std::vector<Touched> touched;  // Only if it finished.
  std::vector<Stray> strays;     // The first of each instruction.
  std::string printed;
  std::string complaint;  // What a failed assertion prints.
};

}  // namespace racecheck::execute
