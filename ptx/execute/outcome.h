// What running a launch has shown.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "geometry/range_map.h"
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
  enum class Scope : uint8_t { kBlock, kCluster, kDevice, kSystem };

  bool operator==(const AccessKind&) const = default;
  bool is_strong() const { return strength != Strength::kWeak || mode == Mode::kAtomic; }
  bool is_float() const {
    return number == ptx::Type::Class::kFloat || number == ptx::Type::Class::kBfloat;
  }
  bool may_be_flag() const { return is_strong() && !is_float(); }
  // Its result tells its thread how many came before.
  bool is_ticket() const {
    return returns && operation != ptx::Modifier::kCas && operation != ptx::Modifier::kExch;
  }

  Mode mode = Mode::kRead;
  Strength strength = Strength::kWeak;
  // These three are for strong accesses, and for fences.
  Scope scope = Scope::kDevice;
  bool acquires = false;
  bool releases = false;
  bool is_data = false;  // A volatile load that is no poll. It races with volatile stores.
  // The rest is for atomics.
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
  std::string file;           // Empty if the PTX has no line information.
  uint32_t line = 0;          // Of the file, or else of the function's PTX.
  bool is_any_lane = false;   // Only the warp is known, and `thread` is its first.
  bool is_any_block = false;  // It is in a block that has ended, and no more is known.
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

// Two threads whose accesses race, or threads that wait for ever.
struct Hazard {
  struct Side {
    Position at;
    std::optional<AccessKind::Mode> mode;  // None if it waits.
  };

  std::vector<Side> sides;  // One or two.
  ptx::Space space = ptx::Space::kGlobal;
  uint64_t address = 0;  // In shared memory, an offset into `space_bytes`.
  uint64_t space_bytes = 0;
  uint32_t size = 0;  // 0 if they wait for no flag.
  std::string detail;
  std::string advice;
};

// How much of what came before a write of a flag its reader follows.
enum class FlagStrength : uint8_t {
  kReached,  // The work before the writer's launch, and that launch's reads.
  kDevice,   // Also what it has released to its device.
  kSystem,   // Also what it has released to the system.
};

// A write of a flag.
struct Post {
  uint64_t serial = 0;  // From Device::NoteFlagWrite.
  geometry::Range bytes;
  uint64_t time_ns = 0;  // By the steady clock, if the host may wait for it.
};

// A read of a flag that something outside the launch has written.
struct Wait {
  uint64_t serial = 0;
  FlagStrength strength = FlagStrength::kReached;
  // If no kernel was seen to write it, it has these in place of a serial.
  uint64_t address = 0;
  uint64_t time_ns = 0;
  bool is_observed = false;  // Nothing promises that order.
};

struct Phase {
  Position at;                  // Of one of its warps.
  std::string shortfall;        // A clause about its flags, if they may not be enough.
  std::vector<uint32_t> waits;  // That it follows.
  std::vector<std::pair<uint32_t, FlagStrength>> posts;  // Each with the widest that it precedes.
  std::vector<Touched> touched;
};

// How a launch's accesses lie among its flags. With no flags, it has no phases.
struct Choreography {
  std::vector<Wait> waits;
  std::vector<Post> posts;
  std::vector<Phase> phases;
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
  std::vector<Hazard> hazards;
  bool may_hide_races = false;  // Some accesses were not held against the others.
  std::optional<Hazard> hang;   // If it waited in vain, and nothing inside it could end that.
  std::optional<Choreography> choreography;  // If it finished, and had not too many flags.
  std::string printed;
  std::string complaint;  // What a failed assertion prints.
};

}  // namespace racecheck::execute
