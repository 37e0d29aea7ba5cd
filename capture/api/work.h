// Device work, as a decoder describes it in no vendor's terms.
//
// The same Request is logged, and on a virtual device carried out, whether its work goes to a
// stream or into a graph. Each kind of work is its log record, and what the record's tail or a
// device needs besides. The records' own `target` is not used here.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "capture/log/work_records.h"

namespace racecheck::probe {
struct Kernel;
}

namespace racecheck::api {

// A stream, event, graph, node or the like.
using Handle = std::uint64_t;
using Address = std::uint64_t;
using Size = std::size_t;

// A virtual device defines these three.
struct KernelCode;
struct DeferredLaunches;
struct CollectiveGroup;
// See blas/formula.h.
struct Formula;

struct KernelWork {
  struct OwnArguments {
    std::vector<std::string> values;
    std::vector<void*> pointers;
  };

  log::Launch record;
  const void* function = nullptr;  // As the program names it.
  void** arguments = nullptr;      // These two are as for cuLaunchKernel.
  void** extra = nullptr;
  probe::Kernel* kernel = nullptr;      // Null if `function` is not known.
  std::shared_ptr<OwnArguments> owned;  // What `arguments` points into, once it is in a node.
  // A virtual device that computes fills in the rest.
  std::shared_ptr<const KernelCode> code;
  std::shared_ptr<DeferredLaunches> deferred;  // If its op is computed in its place.
  std::uint32_t multiprocessors = 1;
  std::uint64_t resident_blocks = 1;
  std::uint32_t device = 0;  // Among all of the machine's.
};

// As cudaMemcpyKind and hipMemcpyKind.
enum CopyKind : int { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kDefaultKind };

enum class Residence : std::uint8_t { kPageable, kPinned, kManaged, kDevice };

struct CopyWork {
  // Whether the source's bytes, read now, are those that will be copied.
  enum class Source : std::uint8_t { kFinalIfOnHost, kFinal, kUnknown };
  struct Sides {
    Residence to;
    Residence from;
  };

  log::Copy record;
  CopyKind kind = kDefaultKind;
  // A virtual device fills in these two.
  Source source = Source::kFinalIfOnHost;
  Sides sides = {Residence::kDevice, Residence::kDevice};
};

using HostFunction = void (*)(void* data);
using StreamCallback = void (*)(void* stream, int status, void* data);

struct HostWork {
  log::HostFunction record;
  HostFunction function = nullptr;  // One of these two.
  StreamCallback callback = nullptr;
  void* data = nullptr;
  Handle stream = 0;  // What `callback` is given.
};

struct AllocateWork {
  log::AllocateAsync record;
  Address* result = nullptr;  // Where the runtime puts the address.
  Handle pool = 0;            // 0: the device's current one.
  int device = -1;            // Negative: the stream's.
};

struct LibraryWork {
  log::LibraryCall record;
  std::vector<log::Operand> operands;
  std::span<char> host_result;
  std::shared_ptr<const Formula> formula;  // Null on a GPU, and for a call that is not of BLAS.
};

struct CollectiveWork {
  log::Collective record;
  // In a virtual device's graph, the last node of a group carries out all of its calls.
  std::shared_ptr<const CollectiveGroup> group;
};

struct ConditionalWork {
  log::Conditional record;
  unsigned body_count = 0;
  Handle** bodies = nullptr;  // Where the runtime puts their list.
  Handle condition = 0;
};

using Work = std::variant<log::Empty, KernelWork, CopyWork, log::Fill, HostWork, LibraryWork,
                          log::GraphLaunch, ConditionalWork, log::EventRecord, log::EventWait,
                          AllocateWork, log::FreeAsync, log::StreamValue, CollectiveWork>;

// As CUgraphEdgeData.
struct EdgeData {
  enum Port : std::uint8_t { kEnd, kTrigger, kLaunchCompletion };
  enum Type : std::uint8_t { kFull, kProgrammatic };

  Port from_port = kEnd;
  std::uint8_t to_port = 0;
  Type type = kFull;
  std::uint8_t reserved[5] = {};
};

struct Destination {
  log::Target target;
  Handle* new_node = nullptr;  // With kAddNode, as are the next two.
  std::span<const Handle> dependencies;
  const EdgeData* edge_data = nullptr;  // One for each dependency, unless all are full.
};

struct Request {
  Destination to;
  Work work;
  const char* unmodelled = nullptr;  // What about it the work leaves out.
  // Of a graph launch: what its copies will read from the host, if the device knows.
  std::vector<log::Copy> final_sources;
};

template <typename Transfer>
bool IsEmpty(const Transfer& transfer) {
  return transfer.width_bytes == 0 || transfer.height == 0 || transfer.depth == 0;
}

// A GPU does not even enqueue these.
inline bool IsNothing(const Work& work) {
  if (const auto* copy = std::get_if<CopyWork>(&work)) return IsEmpty(copy->record);
  if (const auto* fill = std::get_if<log::Fill>(&work)) return IsEmpty(*fill);
  if (const auto* free = std::get_if<log::FreeAsync>(&work)) return free->address == 0;
  const auto* allocate = std::get_if<AllocateWork>(&work);
  return allocate != nullptr && allocate->record.size == 0;
}

inline CopyWork CopyOf(Address to, Address from, Size size, CopyKind kind) {
  return {{.to = {to, size, size}, .from = {from, size, size}, .width_bytes = size}, kind};
}

// The side of a copy that starts `x` bytes, `y` rows and `z` slices into an array of rows.
inline log::Pitched PitchedAt(Address base, Size row_bytes, Size rows, Size x, Size y, Size z) {
  return {base + x + (y + z * rows) * row_bytes, row_bytes, rows * row_bytes};
}

inline CopyWork BetweenPeers(CopyWork copy, int to_device, int from_device) {
  copy.record.flags |= log::Copy::kPeer;
  copy.record.to_device = to_device;
  copy.record.from_device = from_device;
  return copy;
}

// As CUmemLocation and hipMemLocation.
struct Location {
  enum Type : int { kNowhere, kDevice, kHost };

  Type type = kNowhere;
  int id = 0;
};

// The start of CUmemPoolProps and hipMemPoolProps.
struct PoolProperties {
  enum AllocationType : int { kInvalid, kPinned, kManaged };

  log::Memory memory() const {
    if (allocation_type == kManaged) return log::Memory::kManaged;
    return location.type == Location::kDevice ? log::Memory::kDevice : log::Memory::kPinned;
  }

  AllocationType allocation_type = kPinned;
  int handle_types = 0;
  Location location;
  void* security_attributes = nullptr;
  Size most_bytes = 0;
  char reserved[56] = {};
};

// As CUDA_MEM_ALLOC_NODE_PARAMS and hipMemAllocNodeParams.
struct AllocationParameters {
  AllocateWork AsWork() {
    const bool is_on_device = pool.location.type == Location::kDevice;
    return {
        {.size = size, .memory = pool.memory()}, &address, 0, is_on_device ? pool.location.id : -1};
  }

  PoolProperties pool;
  const void* access = nullptr;
  Size access_count = 0;
  Size size = 0;
  Address address = 0;
};
static_assert(sizeof(AllocationParameters) == 120);

}  // namespace racecheck::api
