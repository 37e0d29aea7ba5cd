// Records about code, memory, streams, events, graphs and communicators. See records.h.
// Handles are the vendor's own values, or any others that are unique while the object lives.
#pragma once

#include <cstdint>

#include "capture/log/format.h"

namespace racecheck::log {

// A log never holds stream 0. These two belong to the header's device, context and thread.
inline constexpr std::uint64_t kLegacyStream = 1;
inline constexpr std::uint64_t kPerThreadStream = 2;

// A fatbin (from its 0xBA55ED50 header), cubin, PTX text or HIP bundle. Log it just before the
// first Kernel or Variable that needs it. Records with one id are parts of one module, as with
// -rdc. Tail: the image, or if `in_file`, the path of the file that holds it.
struct Module {
  static constexpr Type kType = Type::kModule;
  std::uint64_t id = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t size = 0;
  std::uint32_t in_file = 0;
  std::uint32_t arch = 0;  // Of the device, as 90 for sm_90; 0 if unknown.
};

// Before its first launch. Tail: its mangled name.
struct Kernel {
  static constexpr Type kType = Type::kKernel;
  std::uint64_t id = 0;
  std::uint64_t module = 0;  // 0: its image is unknown.
};

// A __device__, __constant__ or __managed__ variable on the header's device. It needs no Allocate,
// and its module need not be logged yet. With address 0, it only says that the variable is
// __constant__. Tail: its mangled name.
struct Variable {
  static constexpr Type kType = Type::kVariable;
  std::uint64_t module = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t managed = 0;
  std::uint32_t unused = 0;
};

// cuTensorMapEncode* or ReplaceAddress. Kernels get the map by value, so `bytes` identifies it.
struct TensorMap {
  static constexpr Type kType = Type::kTensorMap;
  std::uint8_t bytes[128] = {};     // As the call left them.
  std::uint8_t replaced[128] = {};  // With rank 0: the map before its address was replaced.
  std::uint64_t address = 0;
  std::uint64_t extent[5] = {};        // Elements, innermost first.
  std::uint64_t stride_bytes[5] = {};  // The first is the size of an element.
  std::uint32_t box[5] = {};           // All 0 unless tiled.
  std::uint32_t rank = 0;
};

inline constexpr std::uint64_t kMaxPayloadBytes = 16384;

// Optional: what host, pinned or managed memory holds now. Before a graph launch it gives the
// sources of the graph's small copies. Tail: the bytes.
struct Contents {
  static constexpr Type kType = Type::kContents;
  std::uint64_t address = 0;
};

enum class Memory : std::uint32_t { kDevice, kPinned, kManaged };

// Also cudaHostRegister, as kPinned. An address in no allocation is pageable memory.
struct Allocate {
  static constexpr Type kType = Type::kAllocate;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t device_address = 0;  // Of pinned memory, if not `address`.
  Memory memory = Memory::kDevice;
  std::uint32_t registered = 0;  // By cudaHostRegister: the memory outlives its Free.
};

// Also cudaFreeHost, cudaHostUnregister and cudaIpcCloseMemHandle. Log it before the address can
// be given out again.
struct Free {
  static constexpr Type kType = Type::kFree;
  std::uint64_t address = 0;
};

// Passes an object between processes. Tail: bytes that are equal on both sides and unique in the
// job, such as the IPC handle, or a file descriptor's device and inode.
struct Share {
  static constexpr Type kType = Type::kShare;
  enum What : std::uint32_t { kMemory, kPoolMemory, kEvent, kPhysical };
  std::uint64_t handle = 0;  // An address, an event, or a handle of Map. An import creates it.
  std::uint64_t size = 0;    // Of imported memory; 0 if unknown.
  What what = kMemory;
  std::uint32_t imported = 0;
};

// Virtual memory management.
struct Map {
  static constexpr Type kType = Type::kMap;
  enum What : std::uint32_t {
    kCreate,  // `handle`, `size` and `device`.
    kMap,     // All but `device`.
    kUnmap,   // `address` and `size`.
  };
  std::uint64_t handle = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  What what = kCreate;
  std::int32_t device = 0;  // Negative: the host.
};

// On the header's device and context. Tail on kName: the name.
struct Stream {
  static constexpr Type kType = Type::kStream;
  enum What : std::uint32_t { kCreate, kDestroy, kName };
  std::uint64_t stream = 0;
  What what = kCreate;
  std::uint32_t non_blocking = 0;
};

struct Event {
  static constexpr Type kType = Type::kEvent;
  enum What : std::uint32_t { kCreate, kDestroy };
  enum Flag : std::uint32_t { kNoSystemFence = 1 };  // hipEventDisableSystemFence, ReleaseToDevice.
  std::uint64_t event = 0;
  What what = kCreate;
  std::uint32_t flags = 0;
};

// A synchronize or query that succeeded; cudaEventElapsedTime is one for each event.
// Over real hardware, log a synchronize on entry too, with `entering`: work that other threads
// enqueue meanwhile is then not counted as waited for.
struct Synchronize {
  static constexpr Type kType = Type::kSynchronize;
  enum What : std::uint32_t { kStream, kEvent, kDevice };  // kDevice: the header's context.
  std::uint64_t handle = 0;
  What what = kStream;
  std::uint32_t entering = 0;
};

// Acts on the header's context.
struct Context {
  static constexpr Type kType = Type::kContext;
  enum What : std::uint32_t {
    kReset,        // cudaDeviceReset, cuCtxDestroy.
    kRecordEvent,  // cuCtxRecordEvent of `handle`.
    kWaitEvent,    // cuCtxWaitEvent.
    kSyncMemops,   // SYNC_MEMOPS for the allocation at `handle`, or with 0, for the context.
    kAsyncMemops,  // Undoes that.
  };
  std::uint64_t handle = 0;
  What what = kReset;
  std::uint32_t unused = 0;
};

// Work on a capturing stream is logged as on any other, and so are the events that fork and join.
struct Capture {
  static constexpr Type kType = Type::kCapture;
  enum What : std::uint32_t {
    kBegin,            // `graph` if known. Tail, when capturing to a graph: the nodes to depend on.
    kEnd,              // Also when it fails, with `graph` 0.
    kAddDependencies,  // Tail: 64-bit nodes.
    kSetDependencies,
  };
  std::uint64_t stream = 0;
  std::uint64_t graph = 0;
  What what = kBegin;
  std::uint32_t unused = 0;
};

// Nodes are added and changed by the records of work_records.h.
struct Graph {
  static constexpr Type kType = Type::kGraph;
  enum What : std::uint32_t {
    kCreate,       // `graph`.
    kDestroy,      // `graph`.
    kClone,        // `graph` is a copy of `other`.
    kInstantiate,  // The exec `graph` is made from `other`, with `flags`.
    kUpdate,       // The exec `graph` takes the parameters of `other`.
    kDestroyExec,  // `graph`.
    kRemoveNode,   // `node`.
    kEnableNode,   // `node` in the exec `graph`.
    kDisableNode,
    kNameNode,   // In the clone or child `graph`, `node` is the copy of the node `other`.
    kNameChild,  // `graph` is the copy that the child-graph node `node` holds.
  };
  enum Flag : std::uint32_t { kAutoFree = 1, kDeviceLaunch = 2 };
  std::uint64_t graph = 0;
  std::uint64_t other = 0;
  std::uint64_t node = 0;
  What what = kCreate;
  std::uint32_t flags = 0;
};

// After both its nodes. Not for the edges that capture makes.
struct GraphEdge {
  static constexpr Type kType = Type::kGraphEdge;
  enum Kind : std::uint32_t { kFull, kProgrammatic, kLaunchCompletion };
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  Kind kind = kFull;
  std::uint32_t removed = 0;
};

// One rank's handle. Tail: bytes that all its ranks share and no other communicator has, such as
// the ncclUniqueId. A split has no tail: the n-th splits of `parent` with one colour are one.
// Log a split that gives no communicator too, with `handle` 0.
struct Communicator {
  static constexpr Type kType = Type::kCommunicator;
  enum What : std::uint32_t {
    kCreate,
    kSplit,
    kDestroy,
    kReady,    // ncclCommGetAsyncError has reported success: no call is in progress any more.
    kFlushed,  // ncclCommFinalize or ncclCommDestroy has waited for its calls.
  };
  // NCCL_SPLIT_NOCOLOR. The colours below it stand for shrinks.
  static constexpr std::int32_t kNoColor = -1;
  std::uint64_t handle = 0;
  std::uint64_t parent = 0;
  What what = kCreate;
  std::uint32_t ranks = 0;
  std::uint32_t rank = 0;
  std::uint32_t device = 0;
  std::int32_t color = 0;
  // All its calls count as in progress. It is for logs that do not hold what each returned.
  std::uint32_t non_blocking = 0;
};

// ncclGroupStart and ncclGroupEnd, nested ones too.
struct Group {
  static constexpr Type kType = Type::kGroup;
  std::uint32_t ended = 0;
  std::uint32_t in_progress = 0;  // The end returned ncclInProgress.
};

}  // namespace racecheck::log
