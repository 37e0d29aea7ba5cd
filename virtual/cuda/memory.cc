// Allocation, pools, virtual memory and sharing, under CUDA's names.
#include <cstring>
#include <string>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

using Kind = Allocation::Kind;
using log::Memory;

void FreeOnDevice(Address address) {
  if (address == 0) return;
  const Allocation& allocation = FindAllocation(address, {Kind::kPlain, Kind::kPool, Kind::kGraph});
  Require(allocation.kind != Kind::kPlain || !allocation.on_host());
  Free(allocation);
}

void FreeOnHost(Address address) {
  if (address == 0) return;
  const Allocation& allocation = FindAllocation(address, {Kind::kPlain});
  Require(allocation.on_host());
  Free(allocation);
}

Allocation& HostAllocationAt(Address address) {
  Require(Given(AllocationAt(address)).on_host());
  return *AllocationAt(address);
}

// CUDA 13 added reserved space, so only the members are written.
void DescribeForRuntime(cudaPointerAttributes* attributes, const void* pointer) {
  const Allocation* allocation = AllocationAt(Word(pointer));
  void* address = At(Word(pointer));
  Given(attributes).type = cudaMemoryTypeUnregistered;
  attributes->device = cudaInvalidDeviceId;
  attributes->devicePointer = nullptr;
  attributes->hostPointer = address;
  if (allocation == nullptr) return;
  attributes->device = allocation->device();
  attributes->devicePointer = address;
  if (allocation->on_host()) {
    attributes->type = cudaMemoryTypeHost;
  } else if (allocation->managed()) {
    attributes->type = cudaMemoryTypeManaged;
  } else {
    attributes->type = cudaMemoryTypeDevice;
    attributes->hostPointer = nullptr;
  }
}

// Memory that CUDA does not know has zeros for all.
void Describe(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Allocation* found = AllocationAt(address);
  const Allocation none;
  const Allocation& allocation = found != nullptr ? *found : none;
  const Context& context = allocation.context != nullptr ? *allocation.context : CurrentContext();
  const auto give = [&](auto value) {
    if (found == nullptr) value = {};
    std::memcpy(&Given(static_cast<char*>(out)), &value, sizeof(value));
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(context.handle);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(allocation.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return give(allocation.on_host() || allocation.managed() ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return give(int{allocation.sync_memops});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return give(allocation.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(int{allocation.managed()});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(context.device->ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return give(int{allocation.kind == Kind::kPlain && allocation.memory == Memory::kDevice});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(allocation.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(allocation.size);
    default:
      Unmodelled("for the attribute " + std::to_string(attribute));
  }
}

// Graphs keep their memory between launches, so all that they have allocated stays reserved.
void GetGraphMemAttribute(int ordinal, cudaGraphMemAttributeType attribute, std::uint64_t* bytes) {
  const Device& device = FindDevice(ordinal);
  Given(bytes) = 0;
  for (const auto& [address, allocation] : All<Allocation>()) {
    if (allocation.kind != Allocation::Kind::kGraph || allocation.context->device != &device)
      continue;
    if (allocation.live || attribute != cudaGraphMemAttrUsedMemCurrent) *bytes += allocation.size;
  }
}

void DefineQueries() {
  Define("cuMemGetInfo_v2 cudaMemGetInfo", GetMemoryInfo);
  Define("cuMemGetAddressRange_v2", GetAddressRange);
  Define("cudaPointerGetAttributes", DescribeForRuntime);
  Define("cuPointerGetAttribute", [](void* out, CUpointer_attribute attribute, Address address) {
    Require(AllocationAt(address) != nullptr);
    Describe(out, attribute, address);
  });
  Define("cuPointerGetAttributes",
         [](unsigned count, const CUpointer_attribute* attributes, void** out, Address address) {
           Require(attributes != nullptr && out != nullptr);
           for (unsigned i = 0; i < count; ++i) Describe(out[i], attributes[i], address);
         });
  Define("cuPointerSetAttribute", [](const char* value, int attribute, Address address) {
    Require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    Given(AllocationAt(address)).sync_memops = Given(value) != 0;
  });
  Define("cuMemHostGetDevicePointer_v2 cudaHostGetDevicePointer",
         [](Address* out, Address address, unsigned flags) {
           HostAllocationAt(address);
           Require(flags == 0);
           Given(out) = address;
         });
  Define("cuMemHostGetFlags cudaHostGetFlags", [](unsigned* flags, Address address) {
    Given(flags) = HostAllocationAt(address).flags | cudaHostAllocMapped;
  });
  Define("cuDeviceGetGraphMemAttribute cudaDeviceGetGraphMemAttribute", GetGraphMemAttribute);
}

void DefinePools() {
  Define("cuDeviceGetDefaultMemPool cudaDeviceGetDefaultMemPool", GetDefaultPool);
  Define("cuDeviceGetMemPool cudaDeviceGetMemPool", GetPool);
  Define("cuDeviceSetMemPool cudaDeviceSetMemPool", SetPool);
  Define("cuMemGetDefaultMemPool cudaMemGetDefaultMemPool", GetDefaultPoolAt);
  Define("cuMemGetMemPool cudaMemGetMemPool", GetPoolAt);
  Define("cuMemSetMemPool cudaMemSetMemPool", SetPoolAt);
  Define("cuMemPoolCreate cudaMemPoolCreate", CreatePool);
  Define("cuMemPoolDestroy cudaMemPoolDestroy", DestroyPool);
  Define("cuMemPoolTrimTo cudaMemPoolTrimTo", TrimPool);
  Define("cuMemPoolGetAttribute cudaMemPoolGetAttribute", GetPoolAttribute);
  Define("cuMemPoolSetAttribute cudaMemPoolSetAttribute", SetPoolAttribute);
  Define("cuMemPoolSetAccess cudaMemPoolSetAccess", SetPoolAccess);
  Define("cuMemPoolGetAccess cudaMemPoolGetAccess", GetPoolAccess);
  DefineSameWork("cuMemAllocFromPoolAsync cudaMallocFromPoolAsync");
  DefineSameWork("cuMemAllocAsync cudaMallocAsync");
  DefineSameWork("cuMemFreeAsync cudaFreeAsync");
}

void DefineSharing() {
  Define("cuIpcGetMemHandle cudaIpcGetMemHandle",
         [](IpcHandle* handle, Address address) { ExportMemory(handle, address, /*whole=*/true); });
  Define("cuIpcOpenMemHandle_v2 cuIpcOpenMemHandle cudaIpcOpenMemHandle",
         [](Address* address, IpcHandle handle, unsigned flags) {
           Require(flags <= cudaIpcMemLazyEnablePeerAccess);
           OpenMemory(address, handle, /*reuses=*/true);
         });
  Define("cuIpcCloseMemHandle cudaIpcCloseMemHandle",
         [](Address address) { CloseMemory(Find<Allocation>(address).address); });
  Define("cuIpcGetEventHandle cudaIpcGetEventHandle", ExportEvent);
  Define("cuIpcOpenEventHandle cudaIpcOpenEventHandle", OpenEvent);
  Define("cuMemPoolExportToShareableHandle cudaMemPoolExportToShareableHandle", ExportPool);
  Define("cuMemPoolImportFromShareableHandle cudaMemPoolImportFromShareableHandle", ImportPool);
  Define("cuMemPoolExportPointer cudaMemPoolExportPointer", ExportPoolMemory);
  Define("cuMemPoolImportPointer cudaMemPoolImportPointer", ImportPoolMemory);
}

void DefineVirtualMemory() {
  Define("cuMemGetAllocationGranularity", GetGranularity);
  Define("cuMemAddressReserve", ReserveAddresses);
  Define("cuMemAddressFree", FreeAddresses);
  Define("cuMemCreate", [](Handle* physical, Size size, const CUmemAllocationProp* properties) {
    const CUmemLocation location = Given(properties).location;
    Device& device = DeviceOf({static_cast<Location::Type>(location.type), location.id},
                              static_cast<PoolProperties::AllocationType>(properties->type));
    // Programs try a fabric handle first, and this is how a machine without one answers.
    Require((properties->requestedHandleTypes & ~kFileDescriptorHandle) == 0, kNotSupported);
    CreatePhysical(physical, size, device, properties->requestedHandleTypes != 0);
  });
  Define(
      "cuMemGetAllocationPropertiesFromHandle", [](CUmemAllocationProp* properties, Handle handle) {
        const Physical& physical = FindPhysical(handle);
        Given(properties) = {
            CU_MEM_ALLOCATION_TYPE_PINNED,
            physical.file >= 0 ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
            {CU_MEM_LOCATION_TYPE_DEVICE, physical.device->ordinal}};
      });
  Define("cuMemRelease", ReleasePhysical);
  Define("cuMemMap", Map);
  Define("cuMemUnmap", Unmap);
  Define("cuMemSetAccess", SetAccess);
  Define("cuMemGetAccess", GetAccess);
  Define("cuMemRetainAllocationHandle", RetainPhysical);
  Define("cuMemExportToShareableHandle", ExportPhysical);
  Define("cuMemImportFromShareableHandle", ImportPhysical);
}

}  // namespace

void DefineMemory() {
  Define("cuMemAlloc_v2 cudaMalloc ncclMemAlloc", AllocateOnDevice);
  Define("cuMemAllocPitch_v2 cudaMallocPitch", AllocatePitched);
  Define("cudaMalloc3D", [](cudaPitchedPtr* result, cudaExtent extent) {
    Given(result) = {.xsize = extent.width, .ysize = extent.height};
    RACECHECK_DRIVER(cuMemAllocPitch_v2)(reinterpret_cast<CUdeviceptr*>(&result->ptr),
                                         &result->pitch, extent.width, extent.height * extent.depth,
                                         4);
  });
  Define("cuMemAllocManaged cudaMallocManaged", [](Address* address, Size size, unsigned flags) {
    Require(flags == cudaMemAttachGlobal || flags == cudaMemAttachHost);
    AllocatePlain(address, size, Memory::kManaged, flags);
  });
  Define("cuMemAllocHost_v2 cudaMallocHost",
         [](Address* address, Size size) { AllocatePlain(address, size, Memory::kPinned); });
  Define("cuMemHostAlloc cudaHostAlloc", [](Address* address, Size size, unsigned flags) {
    Require((flags & ~(cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined)) ==
            0);
    AllocatePlain(address, size, Memory::kPinned, flags);
  });
  Define("cuMemFree_v2 cudaFree ncclMemFree", FreeOnDevice);
  Define("cuMemFreeHost cudaFreeHost", FreeOnHost);
  Define("cuMemHostRegister_v2 cuMemHostRegister cudaHostRegister", Register);
  Define("cuMemHostUnregister cudaHostUnregister", Unregister);
  DefineQueries();
  DefinePools();
  DefineSharing();
  DefineVirtualMemory();
}

}  // namespace racecheck::virtual_gpu
