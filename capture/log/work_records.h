// Records of device work. Each can go to a stream or describe a node of a graph. See records.h.
#pragma once

#include <cstdint>

#include "capture/log/format.h"
#include "capture/log/object_records.h"

namespace racecheck::log {

// Where work goes.
struct Target {
  enum How : std::uint32_t {
    kStream,       // `handle` is a stream. If it captures, `node` is the new node, or 0 if unknown.
    kAddNode,      // `handle` is a graph. GraphEdge records follow.
    kSetNode,      // Replaces the work of `node` in its graph. `handle` is unused.
    kSetExecNode,  // Replaces it in the exec `handle`.
  };
  std::uint64_t handle = 0;
  std::uint64_t node = 0;
  How how = kStream;
  std::uint32_t id = 0;  // If not 0, a virtual device will log an Execution for each run.
};

// Tail: `arguments` 32-bit sizes, then each argument's bytes in order, with no padding.
// With kPacked there are no sizes, and the tail is the kernel's parameter buffer.
struct Launch {
  static constexpr Type kType = Type::kLaunch;
  enum Flag : std::uint32_t {
    kProgrammatic = 1,  // Programmatic stream serialization.
    kAnyOrder = 2,      // hipExtAnyOrderLaunch.
    kCooperative = 4,
    kPacked = 8,
    kUnknownArguments = 16,
    kDeviceUpdatable = 32,
  };
  Target target;
  std::uint64_t kernel = 0;
  std::uint64_t programmatic_event = 0;
  std::uint64_t launch_completion_event = 0;
  std::uint32_t grid[3] = {1, 1, 1};  // In blocks.
  std::uint32_t block[3] = {1, 1, 1};
  std::uint32_t cluster[3] = {};
  std::uint32_t shared_bytes = 0;
  std::uint32_t flags = 0;
  std::uint32_t arguments = 0;
  std::uint32_t operation = 0;  // If not 0, the Operation that it is a part of.
  std::uint32_t unused = 0;
};

// One side of a copy or fill, from its first byte. Address 0 is memory with none: a CUDA array.
struct Pitched {
  std::uint64_t address = 0;
  std::uint64_t row_bytes = 0;
  std::uint64_t slice_bytes = 0;
};

// A symbol is logged as its address. Tail: the bytes, if they are one run of at most
// kMaxPayloadBytes from host memory; it may be left out.
struct Copy {
  static constexpr Type kType = Type::kCopy;
  enum Flag : std::uint32_t {
    kBlocking = 1,           // The entry point has no "Async" in its name.
    kPeer = 2,               // cudaMemcpyPeer and cudaMemcpy3DPeer, with or without Async.
    kBatched = 4,            // One of a cudaMemcpyBatchAsync. A thread's are consecutive.
    kLastOfBatch = 8,        // With kBatched.
    kSourceDuringCall = 16,  // srcAccessOrder.
    kSourceAnyTime = 32,
  };
  Target target;
  Pitched to;
  Pitched from;
  std::uint64_t width_bytes = 0;
  std::uint64_t height = 1;
  std::uint64_t depth = 1;
  std::uint32_t flags = 0;
  std::uint16_t to_device = 0;  // With kPeer.
  std::uint16_t from_device = 0;
};

// A memset.
struct Fill {
  static constexpr Type kType = Type::kFill;
  Target target;
  Pitched to;
  std::uint64_t width_bytes = 0;
  std::uint64_t height = 1;
  std::uint64_t depth = 1;
  std::uint32_t value = 0;
  std::uint16_t element_bytes = 1;
  std::uint16_t blocking = 0;
};

// Also a stream callback. `id` is unique in the file; see HostFunctionRun.
struct HostFunction {
  static constexpr Type kType = Type::kHostFunction;
  Target target;
  std::uint64_t id = 0;
  std::uint64_t function = 0;  // Its address.
};

struct EventRecord {
  static constexpr Type kType = Type::kEventRecord;
  Target target;
  std::uint64_t event = 0;
  std::uint32_t external = 0;  // cudaEventRecordExternal: capture makes a node of it.
  std::uint32_t unused = 0;
};

struct EventWait {
  static constexpr Type kType = Type::kEventWait;
  Target target;
  std::uint64_t event = 0;
  std::uint32_t external = 0;
  std::uint32_t unused = 0;
};

// cudaMallocAsync, cudaMallocFromPoolAsync, or an allocation node.
struct AllocateAsync {
  static constexpr Type kType = Type::kAllocateAsync;
  Target target;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  Memory memory = Memory::kDevice;  // Of its pool.
  std::uint32_t is_private = 0;     // 1: the process has no pool whose pointers can be exported.
};

struct FreeAsync {
  static constexpr Type kType = Type::kFreeAsync;
  Target target;
  std::uint64_t address = 0;
};

// cuStreamWriteValue and cuStreamWaitValue. A batch is one record for each, in order.
struct StreamValue {
  static constexpr Type kType = Type::kStreamValue;
  enum What : std::uint16_t { kWrite, kWaitAtLeast, kWaitEqual, kWaitAnd, kWaitNor };
  Target target;
  std::uint64_t address = 0;
  std::uint64_t value = 0;
  What what = kWrite;
  std::uint16_t bytes = 4;
  std::uint32_t no_barrier = 0;
};

// A batch of column-major matrices. A vector with increment k is 1 row with `leading` k.
struct Operand {
  enum Mode : std::uint16_t { kRead = 1, kWrite = 2, kReadWrite = 3 };
  enum Flag : std::uint16_t {
    kTable = 1,        // `address` is a device array of `batch` pointers.
    kApproximate = 2,  // An upper bound, as for a triangular matrix.
    kMayRead = 4,      // With kWrite: it is read too unless a scalar in device memory is 0.
  };
  std::uint64_t address = 0;
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;
  std::int64_t leading = 0;  // Elements, as is `batch_stride`.
  std::uint64_t batch = 1;
  std::int64_t batch_stride = 0;
  std::uint32_t element_bytes = 1;
  Mode mode = kRead;
  std::uint16_t flags = 0;
};

// A cuBLAS or rocBLAS routine, named by its site, or any other call that is known by its operands,
// such as a prefetch with none. Scalars in device memory are operands. Tail: Operand records.
struct LibraryCall {
  static constexpr Type kType = Type::kLibraryCall;
  enum Flag : std::uint32_t {
    kOpaque = 1,      // It touches more than its operands.
    kHostResult = 2,  // It returns a scalar to the host, so it blocks.
    kAtomics = 4,     // The handle allows atomics, and the routine can use them.
  };
  Target target;
  std::uint64_t handle = 0;
  std::uint64_t workspace = 0;  // The user's, if the handle has one now.
  std::uint64_t workspace_bytes = 0;
  std::uint32_t flags = 0;
  std::uint32_t unused = 0;
};

// An NCCL or RCCL call, logged where it is made even inside a group.
struct Collective {
  static constexpr Type kType = Type::kCollective;
  enum Kind : std::uint32_t {
    kAllReduce = 1,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kBroadcast,
    kScatter,
    kReduce,
    kGather,
    kSend,
    kReceive,
  };

  bool Reduces() const { return kind == kAllReduce || kind == kReduce || kind == kReduceScatter; }

  Target target;
  std::uint64_t communicator = 0;
  std::uint64_t send = 0;
  std::uint64_t receive = 0;
  std::uint64_t count = 0;  // As passed.
  Kind kind = kAllReduce;
  std::uint32_t peer = 0;       // The root, or the other end.
  std::uint32_t data_type = 0;  // ncclDataType_t.
  std::uint32_t reduce = 0;     // ncclRedOp_t.
  std::uint64_t scalar = 0;     // Where `reduce` reads its factor, if that is on the device.
  // It returned ncclInProgress, so it is enqueued later. In a group, only the group's end counts.
  std::uint32_t in_progress = 0;
  std::uint32_t unused = 0;
};

// To a stream, `graph` is an exec. As a node, it is a graph, which the node copies.
struct GraphLaunch {
  static constexpr Type kType = Type::kGraphLaunch;
  Target target;
  std::uint64_t graph = 0;
};

// An empty node, or one of a kind that is not modelled, beside its Unmodelled record.
struct Empty {
  static constexpr Type kType = Type::kEmpty;
  Target target;
};

// A conditional node. Tail: the 64-bit handles of its bodies, which this record creates.
struct Conditional {
  static constexpr Type kType = Type::kConditional;
  enum Kind : std::uint32_t { kIf, kWhile, kSwitch };
  Target target;
  Kind kind = kIf;
  std::uint32_t unused = 0;
};

}  // namespace racecheck::log
