// What a virtual device says of itself. The figures are those of an H100.
#include <cstdlib>
#include <cstring>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

std::uint64_t Setting(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  const std::uint64_t value = text == nullptr ? 0 : std::strtoull(text, nullptr, 10);
  return value == 0 ? otherwise : value;
}

// The runtime and the driver number attributes alike. These have a name in only one.
constexpr int kCooperativeMultiDevice = 96;
constexpr int kVirtualMemory = 102;
constexpr int kPosixHandles = 103;
constexpr int k64BitStreamOperations = 122;
constexpr int kStreamWaitNor = 123;
constexpr int kTensorMaps = 127;
constexpr int kLastAttribute = 160;

// Any other is 0: the device lacks the feature, as it does textures.
constexpr std::pair<int, int> kAttributes[] = {
    {cudaDevAttrMaxThreadsPerBlock, 1024},
    {cudaDevAttrMaxBlockDimX, 1024},
    {cudaDevAttrMaxBlockDimY, 1024},
    {cudaDevAttrMaxBlockDimZ, 64},
    {cudaDevAttrMaxGridDimX, 0x7fffffff},
    {cudaDevAttrMaxGridDimY, 65535},
    {cudaDevAttrMaxGridDimZ, 65535},
    {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
    {cudaDevAttrTotalConstantMemory, 64 << 10},
    {cudaDevAttrWarpSize, 32},
    {cudaDevAttrMaxPitch, 0x7fffffff},
    {cudaDevAttrMaxRegistersPerBlock, 65536},
    {cudaDevAttrClockRate, 1980000},
    {cudaDevAttrTextureAlignment, 512},
    {cudaDevAttrTexturePitchAlignment, 32},
    {cudaDevAttrSurfaceAlignment, 512},
    {cudaDevAttrGpuOverlap, 1},
    {cudaDevAttrMultiProcessorCount, 132},
    {cudaDevAttrCanMapHostMemory, 1},
    {cudaDevAttrConcurrentKernels, 1},
    {cudaDevAttrMemoryClockRate, 2619000},
    {cudaDevAttrGlobalMemoryBusWidth, 5120},
    {cudaDevAttrL2CacheSize, 50 << 20},
    {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
    {cudaDevAttrAsyncEngineCount, 3},
    {cudaDevAttrUnifiedAddressing, 1},
    {cudaDevAttrStreamPrioritiesSupported, 1},
    {cudaDevAttrGlobalL1CacheSupported, 1},
    {cudaDevAttrLocalL1CacheSupported, 1},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, 228 << 10},
    {cudaDevAttrMaxRegistersPerMultiprocessor, 65536},
    {cudaDevAttrManagedMemory, 1},
    {cudaDevAttrSingleToDoublePrecisionPerfRatio, 2},
    {cudaDevAttrConcurrentManagedAccess, 1},
    {cudaDevAttrComputePreemptionSupported, 1},
    {cudaDevAttrCanUseHostPointerForRegisteredMem, 1},
    {cudaDevAttrCooperativeLaunch, 1},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, 227 << 10},
    {cudaDevAttrHostRegisterSupported, 1},
    {cudaDevAttrMaxBlocksPerMultiprocessor, 32},
    {cudaDevAttrMaxPersistingL2CacheSize, 30 << 20},
    {cudaDevAttrMaxAccessPolicyWindowSize, 128 << 20},
    {cudaDevAttrReservedSharedMemoryPerBlock, 1 << 10},
    {cudaDevAttrHostRegisterReadOnlySupported, 1},
    {cudaDevAttrMemoryPoolsSupported, 1},
    {cudaDevAttrHostMemoryPoolsSupported, 1},
    {cudaDevAttrHostNumaMemoryPoolsSupported, 1},
    {cudaDevAttrMemoryPoolSupportedHandleTypes, cudaMemHandleTypePosixFileDescriptor},
    {cudaDevAttrIpcEventSupport, 1},
    {cudaDevAttrMemSyncDomainCount, 4},
    {cudaDevAttrHostNumaId, -1},
    {kVirtualMemory, 1},
    {kPosixHandles, 1},
    {k64BitStreamOperations, 1},
    {kStreamWaitNor, 1},
};

// A member of cudaDeviceProp. CUDA 13 dropped some from the middle, and one build serves both
// versions, so the struct is laid out from this list and not taken from the header.
struct Member {
  enum Type : std::uint8_t { kInt, kSize, kIntUntil13 };

  int attribute = 0;
  Type type = kInt;
  int count = 1;
};

constexpr Size kTotalMemoryOffset = 288;
// From the member after totalGlobalMem.
constexpr Member kMembers[] = {
    {cudaDevAttrMaxSharedMemoryPerBlock, Member::kSize},
    {cudaDevAttrMaxRegistersPerBlock},
    {cudaDevAttrWarpSize},
    {cudaDevAttrMaxPitch, Member::kSize},
    {cudaDevAttrMaxThreadsPerBlock},
    {cudaDevAttrMaxBlockDimX},
    {cudaDevAttrMaxBlockDimY},
    {cudaDevAttrMaxBlockDimZ},
    {cudaDevAttrMaxGridDimX},
    {cudaDevAttrMaxGridDimY},
    {cudaDevAttrMaxGridDimZ},
    {cudaDevAttrClockRate, Member::kIntUntil13},
    {cudaDevAttrTotalConstantMemory, Member::kSize},
    {cudaDevAttrComputeCapabilityMajor},
    {cudaDevAttrComputeCapabilityMinor},
    {cudaDevAttrTextureAlignment, Member::kSize},
    {cudaDevAttrTexturePitchAlignment, Member::kSize},
    {cudaDevAttrGpuOverlap, Member::kIntUntil13},
    {cudaDevAttrMultiProcessorCount},
    {cudaDevAttrKernelExecTimeout, Member::kIntUntil13},
    {cudaDevAttrIntegrated},
    {cudaDevAttrCanMapHostMemory},
    {cudaDevAttrComputeMode, Member::kIntUntil13},
    {cudaDevAttrMaxTexture1DLinearWidth, Member::kIntUntil13},
    {cudaDevAttrMaxTexture1DWidth, Member::kInt, 39},  // The limits of textures and surfaces.
    {cudaDevAttrSurfaceAlignment, Member::kSize},
    {cudaDevAttrConcurrentKernels},
    {cudaDevAttrEccEnabled},
    {cudaDevAttrPciBusId},
    {cudaDevAttrPciDeviceId},
    {cudaDevAttrPciDomainId},
    {cudaDevAttrTccDriver},
    {cudaDevAttrAsyncEngineCount},
    {cudaDevAttrUnifiedAddressing},
    {cudaDevAttrMemoryClockRate, Member::kIntUntil13},
    {cudaDevAttrGlobalMemoryBusWidth},
    {cudaDevAttrL2CacheSize},
    {cudaDevAttrMaxPersistingL2CacheSize},
    {cudaDevAttrMaxThreadsPerMultiProcessor},
    {cudaDevAttrStreamPrioritiesSupported},
    {cudaDevAttrGlobalL1CacheSupported},
    {cudaDevAttrLocalL1CacheSupported},
    {cudaDevAttrMaxSharedMemoryPerMultiprocessor, Member::kSize},
    {cudaDevAttrMaxRegistersPerMultiprocessor},
    {cudaDevAttrManagedMemory},
    {cudaDevAttrIsMultiGpuBoard},
    {cudaDevAttrMultiGpuBoardGroupID},
    {cudaDevAttrHostNativeAtomicSupported},
    {cudaDevAttrSingleToDoublePrecisionPerfRatio, Member::kIntUntil13},
    {cudaDevAttrPageableMemoryAccess},
    {cudaDevAttrConcurrentManagedAccess},
    {cudaDevAttrComputePreemptionSupported},
    {cudaDevAttrCanUseHostPointerForRegisteredMem},
    {cudaDevAttrCooperativeLaunch},
    {kCooperativeMultiDevice, Member::kIntUntil13},
    {cudaDevAttrMaxSharedMemoryPerBlockOptin, Member::kSize},
    {cudaDevAttrPageableMemoryAccessUsesHostPageTables},
    {cudaDevAttrDirectManagedMemAccessFromHost},
    {cudaDevAttrMaxBlocksPerMultiprocessor},
    {cudaDevAttrMaxAccessPolicyWindowSize},
    {cudaDevAttrReservedSharedMemoryPerBlock, Member::kSize},
    {cudaDevAttrHostRegisterSupported},
    {cudaDevAttrSparseCudaArraySupported},
    {cudaDevAttrHostRegisterReadOnlySupported},
    {cudaDevAttrTimelineSemaphoreInteropSupported},
    {cudaDevAttrMemoryPoolsSupported},
    {cudaDevAttrGPUDirectRDMASupported},
    {cudaDevAttrGPUDirectRDMAFlushWritesOptions},
    {cudaDevAttrGPUDirectRDMAWritesOrdering},
    {cudaDevAttrMemoryPoolSupportedHandleTypes},
    {cudaDevAttrDeferredMappingCudaArraySupported},
    {cudaDevAttrIpcEventSupport},
    {cudaDevAttrClusterLaunch},
};

// The sizes of cudaDeviceProp. CUDA 11's is a prefix of 12's.
constexpr Size kBytesIn11 = 728;
constexpr Size kBytesIn12 = 1032;
constexpr Size kBytesIn13 = 1008;
static_assert(sizeof(cudaDeviceProp) == (CUDART_VERSION >= 13000 ? kBytesIn13 : kBytesIn12));
static_assert(offsetof(cudaDeviceProp, totalGlobalMem) == kTotalMemoryOffset);

template <Size kBytes>
void GetDeviceProperties(char* properties, int ordinal) {
  const Device& device = FindDevice(ordinal);
  char bytes[kBytesIn12] = {};
  const std::uint64_t total = ThePlatform().device_bytes;
  std::memcpy(bytes, kDeviceName, sizeof(kDeviceName));
  std::memcpy(bytes + offsetof(cudaDeviceProp, uuid), UuidOf(device).bytes, sizeof(cudaUUID_t));
  std::memcpy(bytes + kTotalMemoryOffset, &total, sizeof(total));
  Size offset = kTotalMemoryOffset + sizeof(total);
  for (const Member& member : kMembers) {
    if (member.type == Member::kIntUntil13 && kBytes == kBytesIn13) continue;
    const Size size = member.type == Member::kSize ? sizeof(Size) : sizeof(int);
    const std::int64_t value = AttributeOf(device, member.attribute);
    offset += offset % size;
    std::memcpy(bytes + offset, &value, size);
    offset += size * member.count;
  }
  std::memcpy(&Given(properties), bytes, kBytes);
}

void DeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  Require(attribute > 0 && attribute <= kLastAttribute);
  Given(value) = AttributeOf(FindDevice(device), attribute);
}

}  // namespace

std::uint32_t Architecture() {
  static const auto architecture = static_cast<std::uint32_t>(Setting("RACECHECK_VIRTUAL_SM", 90));
  return architecture;
}

Size DeviceBytes() { return Setting("RACECHECK_VIRTUAL_GIB", 80) << 30; }

const Platform& ThePlatform() {
  static const auto& platform =
      *new Platform{.visible_devices = Pick(AllDevices(), std::getenv("CUDA_VISIBLE_DEVICES")),
                    .device_bytes = DeviceBytes(),
                    .pitch_bytes = 512,
                    .granule_bytes = 2 << 20,
                    .least_priority = 0,
                    .greatest_priority = -5,
                    .first_handle = Handle{1} << 44};
  return platform;
}

cudaUUID_t UuidOf(const Device& device) {
  cudaUUID_t uuid = {"racecheck"};
  std::memcpy(uuid.bytes + sizeof(uuid) - sizeof(int), &device.physical, sizeof(int));
  return uuid;
}

int AttributeOf(const Device& device, int attribute) {
  const auto architecture = static_cast<int>(Architecture());
  if (attribute == cudaDevAttrComputeCapabilityMajor) return architecture / 10;
  if (attribute == cudaDevAttrComputeCapabilityMinor) return architecture % 10;
  if (attribute == cudaDevAttrClusterLaunch || attribute == kTensorMaps) return architecture >= 90;
  if (attribute == cudaDevAttrPciBusId) return device.bus();
  for (const auto& [known, value] : kAttributes) {
    if (known == attribute) return value;
  }
  return 0;
}

void DefineProperties() {
  Define("cuDeviceGetAttribute cudaDeviceGetAttribute", DeviceGetAttribute);
  Define("cudaGetDeviceProperties@12", GetDeviceProperties<kBytesIn11>);
  Define("cudaGetDeviceProperties_v2", GetDeviceProperties<kBytesIn12>);
  Define("cudaGetDeviceProperties", GetDeviceProperties<kBytesIn13>);
}

}  // namespace racecheck::virtual_gpu
