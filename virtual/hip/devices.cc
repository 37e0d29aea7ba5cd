// Virtual devices, and what they say of themselves: roughly an MI210, with more memory.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "virtual/hip/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr char kArchitecture[] = "gfx90a:sramecc+:xnack-";
constexpr int kComputeUnits = 104;
constexpr Size kDeviceBytes = Size{192} << 30;

// A hipDeviceAttribute_t, and its offset in each layout of hipDeviceProp_t; 0 if it has none there.
// The low half of a size_t is at the same place. Attributes that are not listed are 0.
struct Property {
  int attribute;
  Size old_offset;
  Size new_offset;
  int value;
};

constexpr Property kProperties[] = {
    {74, 264, 296, 65536},          // MaxSharedMemoryPerBlock
    {71, 272, 304, 65536},          // MaxRegistersPerBlock
    {87, 276, 308, 64},             // WarpSize
    {56, 280, 320, 1024},           // MaxThreadsPerBlock
    {26, 284, 324, 1024},           // MaxBlockDimX
    {27, 288, 328, 1024},           // MaxBlockDimY
    {28, 292, 332, 1024},           // MaxBlockDimZ
    {29, 296, 336, INT32_MAX},      // MaxGridDimX
    {30, 300, 340, INT32_MAX},      // MaxGridDimY
    {31, 304, 344, INT32_MAX},      // MaxGridDimZ
    {5, 308, 348, 1700000},         // ClockRate
    {60, 312, 608, 1600000},        // MemoryClockRate
    {59, 316, 612, 4096},           // MemoryBusWidth
    {83, 320, 352, INT32_MAX},      // TotalConstantMemory
    {23, 328, 360, 9},              // ComputeCapabilityMajor
    {63, 336, 388, kComputeUnits},  // MultiprocessorCount
    {19, 340, 616, 8388608},        // L2CacheSize
    {57, 344, 624, 2048},           // MaxThreadsPerMultiProcessor
    {10000, 352, 1424, 1000000},    // ClockInstructionRate
    {8, 360, 576, 1},               // ConcurrentKernels
    {10002, 376, 1416, 65536},      // MaxSharedMemoryPerMultiprocessor
    {3, 388, 400, 1},               // CanMapHostMemory
    {10, 656, 688, 1},              // CooperativeLaunch
    {58, 712, 312, INT32_MAX},      // MaxPitch
    {81, 720, 368, 256},            // TextureAlignment
    {82, 728, 376, 256},            // TexturePitchAlignment
    {24, 772, 652, 1},              // ManagedMemory
    {9, 780, 676, 1},               // ConcurrentManagedAccess
    {2, 0, 600, 8},                 // AsyncEngineCount
    {12, 0, 384, 1},                // DeviceOverlap
    {85, 0, 604, 1},                // UnifiedAddressing
    {78, 0, 628, 1},                // StreamPrioritiesSupported
    {76, 0, 640, 65536},            // SharedMemPerMultiprocessor
    {72, 0, 648, 65536},            // MaxRegistersPerMultiprocessor
    {75, 0, 696, 65536},            // SharedMemPerBlockOptin
    {25, 0, 712, 32},               // MaxBlocksPerMultiProcessor
    {4, 0, 684, 1},                 // CanUseHostPointerForRegisteredMem
    {88, 0, 744, 1},                // MemoryPoolsSupported
    {90, 0, 728, 1},                // HostRegisterSupported
    {89, 0, 0, 1},                  // VirtualMemoryManagementSupported
    {10013, 0, 0, 1},               // CanUseStreamWaitValue
    {10015, 0, 0, kComputeUnits},   // PhysicalMultiProcessorCount
    {10016, 0, 0, 1},               // FineGrainSupport
};

constexpr int kPciBusAttribute = 67;
constexpr int kTotalMemoryAttribute = 84;

struct Layout {
  Size size, total_memory, pci_bus, architecture, uuid;
  Size Property::* offset;
};
constexpr Layout kOldLayout = {792, 256, 368, 396, 0, &Property::old_offset};
constexpr Layout kNewLayout = {1472, 288, 584, 1160, 256, &Property::new_offset};

void WriteUuid(char* uuid, int device) {
  char text[32];
  std::snprintf(text, sizeof text, "racecheckhip%04d", FindDevice(device).physical);
  std::memcpy(&Given(uuid), text, 16);
}

void WriteProperties(char* out, int device, const Layout& layout) {
  const int bus = FindDevice(device).bus();
  std::memset(&Given(out), 0, layout.size);
  std::memcpy(out, kDeviceName, sizeof kDeviceName);
  std::memcpy(out + layout.architecture, kArchitecture, sizeof kArchitecture);
  std::memcpy(out + layout.total_memory, &kDeviceBytes, sizeof kDeviceBytes);
  std::memcpy(out + layout.pci_bus, &bus, sizeof bus);
  if (layout.uuid != 0) WriteUuid(out + layout.uuid, device);
  for (const Property& property : kProperties) {
    const Size offset = property.*layout.offset;
    if (offset != 0) std::memcpy(out + offset, &property.value, sizeof property.value);
  }
}

int AttributeOf(int attribute, int device) {
  const int bus = FindDevice(device).bus();
  if (attribute == kPciBusAttribute) return bus;
  if (attribute == kTotalMemoryAttribute) return INT32_MAX;
  const Property* found = std::ranges::find(kProperties, attribute, &Property::attribute);
  return found == std::end(kProperties) ? 0 : found->value;
}

void DefineQueries() {
  Define("hipDriverGetVersion hipRuntimeGetVersion", [](int* version) {
    constexpr int kVersions[] = {50221153, 60342134, 70125424};
    Given(version) = kVersions[std::clamp(hip::Major(), 5, 7) - 5];
  });
  Define("hipGetDeviceCount", GetDeviceCount);
  Define("hipGetDevice hipCtxGetDevice", GetDevice);
  Define("hipChooseDevice hipChooseDeviceR0000 hipChooseDeviceR0600",
         [](int* device) { Given(device) = 0; });
  Define("hipDeviceGet", DeviceGet);
  Define("hipGetDeviceProperties hipGetDevicePropertiesR0000",
         [](char* out, int device) { WriteProperties(out, device, kOldLayout); });
  Define("hipGetDevicePropertiesR0600",
         [](char* out, int device) { WriteProperties(out, device, kNewLayout); });
  Define("hipDeviceGetAttribute", [](int* value, int attribute, int device) {
    Given(value) = AttributeOf(attribute, device);
  });
  Define("hipDeviceGetName", DeviceGetName);
  Define("hipDeviceGetUuid", WriteUuid);
  Define("hipDeviceGetPCIBusId", DeviceGetBusId);
  Define("hipDeviceGetByPCIBusId", DeviceGetByBusId);
  Define("hipDeviceComputeCapability", [](int* major, int* minor, int device) {
    FindDevice(device);
    Given(major) = 9;
    Given(minor) = 0;
  });
  Define("hipDeviceTotalMem", DeviceTotalMemory);
  Define("hipDeviceGetStreamPriorityRange", GetPriorityRange);
}

void DefineSettings() {
  Define("hipSetDevice", SetDevice);
  Define("hipDeviceReset", [] { Reset(CurrentContext()); });
  Define("hipSetDeviceFlags", [](unsigned flags) { CurrentContext().flags = flags; });
  Define("hipGetDeviceFlags", [](unsigned* flags) { Given(flags) = CurrentContext().flags; });
  Define("hipDeviceSetLimit",
         [](int limit, Size value) { CurrentDevice().settings[limit] = value; });
  Define("hipDeviceGetLimit", [](Size* value, int limit) {
    Given(value) = CurrentDevice().settings.try_emplace(limit, Size{8} << 20).first->second;
  });
  // The last three are hints, which AMD's hardware ignores too.
  Define("hipInit hipDeviceSetCacheConfig hipDeviceSetSharedMemConfig hipSetValidDevices",
         [] { CurrentDevice(); });
  Define("hipDeviceGetCacheConfig hipDeviceGetSharedMemConfig",
         [](int* value) { Given(value) = 0; });
  Define("hipProfilerStart hipProfilerStop", [] {});
}

// A context is only another name for its device.
void DefineContexts() {
  Define("hipDevicePrimaryCtxRetain", RetainPrimaryContext);
  Define("hipCtxCreate", [](Handle* context, unsigned, int device) {
    RetainPrimaryContext(context, device);
    PushContext(*context);
  });
  Define("hipCtxGetCurrent", GetCurrentContext);
  Define("hipCtxSetCurrent", SetCurrentContext);
  Define("hipCtxDestroy", [](Handle context) { FindContext(context); });
  Define("hipCtxPushCurrent", PushContext);
  Define("hipCtxPopCurrent", PopContext);
  // The rest answer as AMD's do, in clr's hip_context.cpp.
  Define(
      "hipCtxGetApiVersion hipCtxGetCacheConfig hipCtxGetFlags hipCtxSetCacheConfig "
      "hipCtxSetSharedMemConfig hipCtxSynchronize",
      [] { Fail(kNotSupported); });
  Define("hipCtxGetSharedMemConfig", [](int* bank_size) {
    constexpr int kFourBytes = 1;
    Given(bank_size) = kFourBytes;
  });
  Define("hipDevicePrimaryCtxReset", [] {});
  Define("hipDevicePrimaryCtxRelease", [](int device) { FindDevice(device); });
  Define("hipDevicePrimaryCtxGetState", GetPrimaryContextState);
}

void DefinePeers() {
  Define("hipDeviceCanAccessPeer", CanAccessPeer);
  Define("hipDeviceGetP2PAttribute", [](int* value, int attribute, int device, int peer) {
    Require(&FindDevice(device) != &FindDevice(peer), kInvalidDevice);
    Given(value) = attribute == 0 ? 0 : 1;
  });
  Define("hipExtGetLinkTypeAndHopCount", [](int device, int peer, unsigned* type, unsigned* hops) {
    constexpr unsigned kXgmi = 4;
    Require(&FindDevice(device) != &FindDevice(peer));
    Given(type) = kXgmi;
    Given(hops) = 1;
  });
  Define("hipDeviceEnablePeerAccess", EnablePeerAccess);
  Define("hipDeviceDisablePeerAccess", DisablePeerAccess);
}

struct FunctionAttributes {
  int binary_version = 90;
  int cache_mode = 0;
  Size constant_bytes = 0;
  Size local_bytes = 0;
  int most_dynamic_shared_bytes = kSharedBytes;
  int most_threads = kMostThreads;
  int registers = 32;
  int carveout = 0;
  int ptx_version = 90;
  Size shared_bytes = 0;
};

void RequireKernel(const void* function) {
  Require(hip::FindKernel(function) != nullptr, kInvalidDeviceFunction);
}

void DefineFunctions() {
  Define("hipFuncSetAttribute hipFuncSetCacheConfig hipFuncSetSharedMemConfig", RequireKernel);
  Define("hipFuncGetAttributes", [](FunctionAttributes* attributes, const void* function) {
    RequireKernel(function);
    Given(attributes) = {};
  });
  Define("hipFuncGetAttribute", [](int* value, unsigned attribute, const void* function) {
    constexpr int kValues[] = {kMostThreads, 0, 0, 0, 32, 90, 90, 0, kSharedBytes, 0};
    RequireKernel(function);
    Require(attribute < std::size(kValues));
    Given(value) = kValues[attribute];
  });
  Define(
      "hipOccupancyMaxActiveBlocksPerMultiprocessor "
      "hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
      "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor "
      "hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
      [](int* blocks, const void* function, int threads, Size shared_bytes) {
        RequireKernel(function);
        Require(threads > 0);
        Given(blocks) = std::min<Size>(2 * kMostThreads / std::max(threads, 64),
                                       kSharedBytes / std::max<Size>(shared_bytes, 1));
      });
  Define("hipOccupancyAvailableDynamicSMemPerBlock",
         [](Size* shared_bytes, const void* function, int blocks, int threads) {
           RequireKernel(function);
           Require(blocks > 0 && threads > 0);
           Given(shared_bytes) = kSharedBytes / blocks;
         });
  Define("hipKernelGetName", [](const char** name, const void* function) {
    RequireKernel(function);
    Given(name) = probe::NameOf(hip::FindKernel(function));
  });
  Define(
      "hipOccupancyMaxPotentialBlockSize hipModuleOccupancyMaxPotentialBlockSize "
      "hipModuleOccupancyMaxPotentialBlockSizeWithFlags",
      [](int* blocks, int* threads, const void* function, Size, int most) {
        RequireKernel(function);
        Given(threads) = most > 0 ? std::min(most, kMostThreads) : kMostThreads;
        Given(blocks) = kComputeUnits * (2 * kMostThreads / std::max(*threads, 64));
      });
}

}  // namespace

const Platform& ThePlatform() {
  static const auto& platform = *[] {
    const char* list = std::getenv("HIP_VISIBLE_DEVICES");
    if (list == nullptr) list = std::getenv("CUDA_VISIBLE_DEVICES");
    return new Platform{
        .visible_devices = Pick(Pick(AllDevices(), std::getenv("ROCR_VISIBLE_DEVICES")), list),
        .device_bytes = kDeviceBytes,
        .pitch_bytes = 256,
        .granule_bytes = kPageBytes,
        .least_priority = 1,
        .greatest_priority = -1,
        .first_handle = Handle{0x4869} << 48,
        .forgets_captured_events = true,
        .isolates_captures = false};
  }();
  return platform;
}

void DefineDevices() {
  DefineQueries();
  DefineSettings();
  DefineContexts();
  DefinePeers();
  DefineFunctions();
}

}  // namespace racecheck::virtual_gpu
