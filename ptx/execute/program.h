// A kernel and the functions that it calls, decoded into ops that a warp runs one after another.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/result.h"
#include "ptx/execute/code.h"
#include "ptx/execute/dataflow.h"
#include "ptx/execute/outcome.h"
#include "ptx/execute/races/knowledge.h"

namespace racecheck::execute {

inline constexpr uint32_t kLanes = 32;
// A set of a warp's lanes.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

// Where an operand's values are: an offset among a warp's registers, or with its lowest bit set,
// among the program's constants. A predicate there is a Mask. Any other value takes 32 bits for
// each lane, of which a narrower one uses the lowest, or else 64.
enum class Slot : uint32_t {};

class Warp;
struct Op;

// Runs an op for the warp's active lanes, and returns the next.
using Handler = const Op* (*)(Warp& warp, const Op* op);

// An instruction is one op or a few.
struct Op {
  template <typename Details>
  const Details& details() const {
    return *static_cast<const Details*>(more);
  }

  Handler run = nullptr;
  std::array<Slot, 6> slots = {};  // As a rule, the result and then the sources.
  uint32_t size = 0;               // Of an access, as are the next two.
  uint16_t kind = 0;               // In Program::access_kinds.
  Engine engine = Engine::kThread;
  int64_t immediate = 0;
  const void* more = nullptr;  // The program owns it.
};

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

// The instructions of the host that ops use. All give the same bits.
enum class Simd : uint8_t { kPortable, kAvx2, kAvx512 };
Simd BestSimd();

struct Program {
  struct SourceLine {
    std::string_view file;  // As in Position.
    uint32_t line = 0;
  };
  // See Purposes::UsersOfLoads. Each range is the ops of one instruction.
  struct Load {
    geometry::Range ops;
    std::vector<geometry::Range> users;
  };
  struct Parameter {
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  // It borrows text from `code`. An instruction that cannot be decoded is no error here: it ends a
  // launch that reaches it.
  static Result<std::shared_ptr<const Program>> Decode(const Code& code, std::string_view kernel,
                                                       const PlaceVariable& place,
                                                       Simd simd = BestSimd());

  // Whether a flag can order its accesses to other bytes.
  bool heeds_flags() const { return has_fences || has_volatile_data; }

  // Callees come first, so that lanes which call are run before those that wait for them.
  std::vector<Op> ops;
  std::vector<SourceLine> lines;  // By op.
  std::vector<SourceLine> calls;  // By op, the outermost line from which it has been inlined.
  std::vector<Load> loads;
  size_t entry = 0;
  size_t set_up = 0;  // The ops from here to `entry` give the same in every block, and run once.
  std::vector<CacheLine> constants;
  std::vector<std::shared_ptr<const void>> details;
  std::vector<AccessKind> access_kinds;

  uint32_t register_bytes = 0;  // For each warp.
  // The slots that may be read before they are written, each with its size in bytes.
  std::vector<std::pair<Slot, uint32_t>> undefined_registers;
  uint32_t local_bytes = 0;  // For each thread.
  uint32_t static_shared_bytes = 0;
  uint32_t parameter_bytes = 0;
  std::vector<Parameter> parameters;
  std::optional<std::array<uint32_t, 3>> required_block;
  std::array<uint32_t, 3> required_cluster = {1, 1, 1};
  bool blocks_are_clusters = false;

  // Its blocks may see each other's work or print, so their order shows.
  bool needs_one_host_thread = false;
  bool has_dependency_instructions = false;  // griddepcontrol.
  bool atomics_steer_accesses = false;
  bool has_fences = false;            // Or accesses that acquire or release.
  bool has_flags = false;             // Strong accesses to integers that may be in global memory.
  bool has_strong_transfers = false;  // Some of those are loads or stores.
  bool has_volatile_data = false;     // See AccessKind::is_data.
  bool has_waiting_loops = false;     // Loops that only poll.
  bool has_engines = false;           // Asynchronous copies or products.
  // What it may write, for when it is not run.
  WrittenPointers written;
  std::vector<uint64_t> written_variables;  // The addresses of `written.symbols`.
};

}  // namespace racecheck::execute
