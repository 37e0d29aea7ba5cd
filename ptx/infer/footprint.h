// What one kernel launch touches, worked out from its PTX and its actual arguments.
//
// The result is never too small: every byte that the launch touches is in an access of its mode,
// unless the launch is opaque. An exact access touches every byte that it lists. Only launched
// kernels are parsed, and the cost of a launch does not grow with its number of threads.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "geometry/region.h"

namespace racecheck::footprint {

struct Allocation {
  uint64_t address = 0;
  uint64_t size = 0;

  geometry::Region region() const { return {address, size, {}}; }
};

// What a cuTensorMapEncode* call described: the whole tensor, innermost dimension first.
struct TensorMap {
  uint64_t address = 0;
  uint64_t element_bytes = 0;
  std::vector<uint64_t> sizes;          // Elements along each dimension.
  std::vector<uint64_t> strides_bytes;  // Of every dimension but the innermost.
  // Elements that one copy moves along each dimension. Empty unless the map is tiled, with no
  // interleaving and element strides of 1.
  std::vector<uint64_t> box;
};

inline constexpr size_t kTensorMapBytes = 128;

// The process's memory when the launch runs. This base class knows nothing.
class Memory {
 public:
  virtual ~Memory() = default;

  // The live allocation or device variable that holds the byte at `address`.
  virtual std::optional<Allocation> AllocationAt(uint64_t /*address*/) const { return {}; }

  // Fills `bytes` if the host copied all of them in and nothing has written to them since.
  virtual bool Read(uint64_t /*address*/, std::span<char> /*bytes*/) const { return false; }

  // A __device__, __managed__ or __constant__ variable of the launched module, by its PTX name.
  // Nothing if the host cannot name it; accesses to it are then listed in `unplaced`.
  virtual std::optional<Allocation> Variable(std::string_view /*name*/) const { return {}; }

  // Whether the program registered that variable as __constant__, which AMD's code need not show.
  virtual bool IsConstant(std::string_view /*name*/) const { return false; }

  // The tensor map whose kTensorMapBytes encoded bytes are `descriptor`.
  virtual std::optional<TensorMap> FindTensorMap(std::string_view /*descriptor*/) const {
    return {};
  }

  // The live allocations that this one may hold pointers into, going by what the host copied in.
  virtual std::vector<Allocation> PointedToFrom(const Allocation& /*holder*/) const { return {}; }
};

using ModuleId = uint32_t;

struct Launch {
  ModuleId module = 0;
  std::string_view kernel;  // Mangled.
  // As the program gave them. A kernel that declares its own block or cluster overrides them.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  std::vector<std::string_view> arguments;  // The bytes of each, by ordinal.
  uint32_t architecture = 0;                // The device's, such as 90. 0: unknown.
  uint32_t dynamic_shared_bytes = 0;
  // If set, only some blocks count: along that axis, the first or else all the others.
  struct Part {
    uint32_t axis = 0;
    uint32_t is_first = 0;
  };
  std::optional<Part> part;

  double threads() const {
    return 1.0 * grid[0] * grid[1] * grid[2] * block[0] * block[1] * block[2];
  }
};

// Why an access is only an upper bound.
enum class Doubt : uint8_t {
  kNone,  // It is exact.
  kLoadedIndex,
  kLoadedGuard,
  kIrregular,   // The arguments decide the bytes, but they form no few strided regions.
  kTooComplex,  // The kernel is opaque, and this is an argument that it may use.
  kDeviceFlag,  // The kernel polls or publishes a flag, so may be synchronised on the device.
  kTensorMap,
  kNoPtx,
  kOtherArchitecture,  // The device runs machine code that was not built from this PTX.
  kUnknownArchitecture,
  kRule,      // A user's rule gave it as a bound.
  kOwnWrite,  // It was seen to read bytes that it also wrote, in an order that is not known.
  // Why an access may be made before the dependency wait, though it is listed after it.
  kReadOnlyLoad,
  kWaitWithoutPtx,
};

// These three have the values of trace.proto.
enum class Mode : uint8_t { kRead = 1, kWrite, kReadWrite, kAtomic };
enum class DataType : uint8_t { kUnknown, kF16, kBf16, kF32, kF64, kI32 = 7, kU32, kI64, kU64 };
enum class Operator : uint8_t {
  kUnknown,
  kAdd,
  kMin = 3,
  kMax,
  kAnd,
  kOr,
  kXor,
  kExchange,
  kCompareExchange,
  kIncrement,
  kDecrement,
};

struct Atomic {
  Operator op = Operator::kUnknown;
  DataType type = DataType::kUnknown;
  bool returns = false;
  uint32_t addends = 0;  // This launch's values for one element, and not what it held before.
};

// Among which threads an atomic is one. A cluster counts as a block: neither spans two launches.
enum class AtomicScope : uint8_t { kBlock, kDevice, kSystem };

// How much of an access that is listed after the dependency wait may yet be made before it.
enum class Hoisted : uint8_t { kNothing, kReads, kAll };

// A clause for a report, such as "its address depends on a loaded index". Empty for kNone.
std::string_view Describe(Doubt doubt);

struct Access {
  // A kernel that loads and stores the same bytes has a kRead and a kWrite access. kReadWrite is
  // for bounds of unknown direction.
  Mode mode = Mode::kRead;
  geometry::Region region;
  Doubt doubt = Doubt::kNone;
  Atomic atomic;  // For Mode::kAtomic.
  AtomicScope scope = AtomicScope::kDevice;
  // Some thread may make it before `griddepcontrol.wait`. True of all if the kernel never waits.
  bool before_wait = true;
  Hoisted hoisted = Hoisted::kNothing;

  // Where its pointer came from: an argument and the pointer's offset in it, or else a variable.
  // A pointer from a table has the origin of the table.
  std::optional<uint32_t> argument;
  uint32_t argument_offset = 0;
  std::string variable;

  uint64_t address() const { return region.start; }
  bool exact() const { return doubt == Doubt::kNone; }
  // The mode of the part that is `hoisted`, if there is one.
  std::optional<Mode> EarlyMode() const;
};

struct Footprint {
  // An exact access may lie inside an approximate one, when only a part is certain.
  std::vector<Access> accesses;
  // Accesses to variables that Memory::Variable does not know. Their regions are offsets.
  std::vector<Access> unplaced;
  bool waits = false;  // Some thread may run `griddepcontrol.wait`.
  // Some thread may run `griddepcontrol.launch_dependents` before its wait.
  bool triggers_before_wait = false;
  Doubt hoisting = Doubt::kReadOnlyLoad;  // The reason for Access::hoisted.
  // If not empty, why the launch may touch more than is listed: "it calls through a pointer".
  std::string opaque;
};

// The one reason for which an opaque launch can still be taken to stay in its arguments.
inline constexpr char kUntracedPointer[] = "it uses a pointer that cannot be traced to an argument";

struct Statistics {
  uint64_t evaluations = 0;  // Launches that no earlier result served.
  uint64_t steps = 0;        // A measure of their work.
};

}  // namespace racecheck::footprint
