// The parts of HIP's binary interface that the decoder reads, for libamdhip64.so.5, .6 and .7.
//
// They are stated here because one decoder serves all three, whichever headers are installed, if
// any. The tests compile programs against the real headers.
#pragma once

#include <cstdint>

#include "capture/api/work.h"

namespace racecheck::api::hip {

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;
inline constexpr unsigned kEventDisableSystemFence = 0x20000000;
inline constexpr unsigned kEventReleaseToDevice = 0x40000000;
inline constexpr unsigned kEventExternal = 1;
inline constexpr unsigned kAnyOrderLaunch = 1;

struct Dim3 {
  std::uint32_t x, y, z;
};

struct Triple {  // hipPos and hipExtent.
  Size x, y, z;
};

struct PitchedPointer {
  Address address;
  Size pitch, width, height;
};

struct Copy3D {  // hipMemcpy3DParms.
  struct Side {
    Handle array;
    Triple position;
    PitchedPointer pointer;
  };
  Side from, to;
  Triple extent;
  CopyKind kind;
};

struct PeerCopy3D {
  Copy3D::Side from;
  int from_device;
  Copy3D::Side to;
  int to_device;
  Triple extent;
};

// hipMemoryType, as from version 6. Version 5 counts host, device, array and unified from 0.
enum MemoryType : int {
  kUnregistered,
  kHostMemory,
  kDeviceMemory,
  kManagedMemory,
  kArrayMemory = 10
};

struct DriverCopy2D {  // hip_Memcpy2D.
  struct Side {
    Size x, y;
    int memory_type;
    Address host, device;
    Handle array;
    Size pitch;
  };
  Side from, to;
  Size width_bytes, height;
};

// HIP_MEMCPY3D. Its numbers are 32 bits wide in version 5.
template <typename Number>
struct DriverCopy3D {
  struct Side {
    Number x, y, z, level;
    int memory_type;
    Address host, device;
    Handle array;
    Number pitch, height;
  };
  Side from, to;
  Number width_bytes, height, depth;
};

struct KernelParameters {  // hipKernelNodeParams.
  Dim3 block;
  void** extra;
  const void* function;
  Dim3 grid;
  void** arguments;
  unsigned shared_bytes;
};

struct LaunchConfiguration {  // hipLaunchConfig_t.
  Dim3 grid, block;
  Size shared_bytes;
  Handle stream;
};

struct DriverLaunchConfiguration {
  Dim3 grid, block;
  unsigned shared_bytes;
  Handle stream;
};

struct FillParameters {  // hipMemsetParams.
  Address to;
  unsigned element_bytes;
  Size height, pitch;
  unsigned value;
  Size width;
};

struct DriverFillParameters {  // HIP_MEMSET_NODE_PARAMS, which version 7 dropped for the above.
  Address to;
  Size pitch;
  unsigned value;
  unsigned element_bytes;
  Size width, height;
};

struct HostParameters {
  HostFunction function;
  void* data;
};

// hipGraphNodeType, as from version 6. Version 5.2 counts from 1.
enum NodeType : int {
  kKernelNode,
  kCopyNode,
  kFillNode,
  kHostNode,
  kChildNode,
  kEmptyNode,
  kWaitNode,
  kRecordNode,
  kAllocateNode = 10,
  kFreeNode,
};

struct NodeParameters {  // hipGraphNodeParams.
  NodeType type;
  int reserved[3];
  union {
    std::int64_t size[29] = {};
    KernelParameters kernel;
    struct {
      int flags[4];
      Copy3D parameters;
    } copy;
    FillParameters fill;
    HostParameters host;
    AllocationParameters allocation;
    Handle handle;  // A graph, an event, or the address to free.
  };
  std::int64_t after;
};

struct InstantiateParameters {
  Handle failed_node;
  std::uint64_t flags;
  int result;
};

struct IpcHandle {
  char bytes[64];
};

// Version 7 takes a shareable handle's descriptor itself, and earlier ones a pointer to it.
inline int DescriptorIn(Address shareable) {
  constexpr Address kMostDescriptors = 1 << 20;
  return shareable < kMostDescriptors ? shareable : *reinterpret_cast<const int*>(shareable);
}

static_assert(sizeof(Copy3D) == 160 && sizeof(PeerCopy3D) == 168 && sizeof(DriverCopy2D) == 128);
static_assert(sizeof(KernelParameters) == 64);

}  // namespace racecheck::api::hip
