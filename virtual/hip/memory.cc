// Allocation, variables, pools, virtual memory and sharing, under HIP's names.
#include <cstring>
#include <string>
#include <tuple>

#include "virtual/hip/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

using Kind = Allocation::Kind;
using log::Memory;

constexpr int kReadWrite = 3;

// The same variable is another allocation on each device, and after a reset.
Address VariableAt(const hip::Variable& variable) {
  static auto& addresses = *new std::map<std::tuple<probe::Module*, std::string, int>, Address>;
  Address& address = addresses[{variable.module, variable.name, CurrentDevice().ordinal}];
  if (AllocationAt(address) == nullptr) {
    address = Allocate(Kind::kVariable, Memory::kDevice, variable.size, &CurrentContext()).address;
  }
  return address;
}

hip::Variable FindSymbol(const void* symbol) {
  hip::Variable variable = hip::FindVariable(symbol);
  Require(variable.size != 0, kInvalidSymbol);
  return variable;
}

struct PointerAttributes {
  int memory_type;
  int device;
  Address on_device;
  Address on_host;
  int is_managed;
  unsigned flags;
};

PointerAttributes AttributesOf(Address address) {
  const Allocation* allocation = AllocationAt(address);
  const bool is_old = hip::Major() == 5;
  Require(allocation != nullptr || !is_old);
  if (allocation == nullptr) return {hip::kUnregistered, -2};
  const bool on_device = allocation->memory == Memory::kDevice;
  int type = on_device ? hip::kDeviceMemory : hip::kHostMemory;
  if (allocation->managed()) type = hip::kManagedMemory;
  if (is_old) type = on_device ? 1 : 0;
  return {type,
          allocation->device(),
          address,
          on_device ? 0 : address,
          allocation->managed(),
          allocation->flags};
}

void WriteAttribute(void* out, int attribute, Address address) {
  enum : int { kType = 2, kOnDevice, kOnHost, kId = 7, kManaged, kOrdinal, kStart = 11, kSize };
  const Allocation& allocation = Given(AllocationAt(address));
  const PointerAttributes all = AttributesOf(address);
  const auto write = [&](auto value) { Given(static_cast<decltype(value)*>(out)) = value; };
  switch (attribute) {
    case kType:
      return write(all.memory_type);
    case kOnDevice:
      return write(all.on_device);
    case kOnHost:
      return write(all.on_host);
    case kManaged:
      return write(all.is_managed);
    case kOrdinal:
      return write(all.device);
    case kId:
    case kStart:
      return write(allocation.address);
    case kSize:
      return write(allocation.size);
    default:
      Unmodelled("of attribute " + std::to_string(attribute));
  }
}

void DefineQueries() {
  Define("hipMemGetInfo", GetMemoryInfo);
  Define("hipPointerGetAttributes",
         [](PointerAttributes* out, Address address) { Given(out) = AttributesOf(address); });
  Define("hipPointerGetAttribute", WriteAttribute);
  Define("hipDrvPointerGetAttributes",
         [](unsigned count, int* attributes, void** out, Address address) {
           for (unsigned i = 0; i < count; ++i) WriteAttribute(out[i], attributes[i], address);
         });
  Define("hipPointerSetAttribute",
         [](const void*, int, Address address) { Given(AllocationAt(address)); });
  Define("hipMemGetAddressRange", GetAddressRange);
  Define("hipMemPtrGetInfo",
         [](Address address, Size* size) { Given(size) = Given(AllocationAt(address)).size; });
  Define("hipHostGetDevicePointer", [](Address* out, Address address) {
    Require(Given(AllocationAt(address)).memory != Memory::kDevice);
    Given(out) = address;
  });
  Define("hipHostGetFlags", [](unsigned* flags, Address address) {
    Given(flags) = Given(AllocationAt(address)).flags;
  });
  Define("hipMemAdvise hipMemAdvise_v2", [](Address address) { Require(address != 0); });
}

void DefineVariables() {
  Define("hipGetSymbolAddress", [](Address* address, const void* symbol) {
    Given(address) = VariableAt(FindSymbol(symbol));
  });
  Define("hipGetSymbolSize",
         [](Size* size, const void* symbol) { Given(size) = FindSymbol(symbol).size; });
  Define("hipModuleGetGlobal", [](Address* address, Size* size, Handle handle, const char* name) {
    probe::Module* module = hip::FindModule(handle);
    const auto bytes =
        module == nullptr ? std::nullopt : probe::VariableBytes(module, &Given(name));
    Require(bytes.has_value(), kNotFound);
    if (address != nullptr) *address = VariableAt({module, name, *bytes});
    if (size != nullptr) *size = *bytes;
  });
  // It comes before main, and outside any call, so it must not fail or start a device.
  DefinePlain(
      "__hipRegisterManagedVar", [](Handle, void** pointer, void* value, const char*, Size size) {
        Locked([&] {
          *pointer = std::memcpy(
              At(Allocate(Kind::kVariable, Memory::kManaged, size, nullptr).address), value, size);
        });
      });
}

void DefinePools() {
  Define("hipDeviceGetDefaultMemPool", GetDefaultPool);
  Define("hipDeviceGetMemPool", GetPool);
  Define("hipDeviceSetMemPool", SetPool);
  Define("hipMemGetDefaultMemPool", GetDefaultPoolAt);
  Define("hipMemGetMemPool", GetPoolAt);
  Define("hipMemPoolCreate", CreatePool);
  Define("hipMemPoolDestroy", DestroyPool);
  Define("hipMemPoolSetAttribute", SetPoolAttribute);
  Define("hipMemPoolGetAttribute", GetPoolAttribute);
  Define("hipMemPoolTrimTo", TrimPool);
  Define("hipMemPoolSetAccess", SetPoolAccess);
  Define("hipMemPoolGetAccess", GetPoolAccess);
}

void DefineSharing() {
  Define("hipIpcGetMemHandle", [](IpcHandle* handle, Address address) {
    ExportMemory(handle, address, /*whole=*/false);
  });
  Define("hipIpcOpenMemHandle",
         [](Address* address, IpcHandle handle) { OpenMemory(address, handle, /*reuses=*/false); });
  Define("hipIpcCloseMemHandle", CloseMemory);
  Define("hipIpcGetEventHandle", ExportEvent);
  Define("hipIpcOpenEventHandle", OpenEvent);
  Define("hipMemPoolExportToShareableHandle", ExportPool);
  Define("hipMemPoolImportFromShareableHandle", [](Handle* pool, Address shareable, int type) {
    ImportPool(pool, hip::DescriptorIn(shareable), type);
  });
  Define("hipMemPoolExportPointer", ExportPoolMemory);
  Define("hipMemPoolImportPointer", ImportPoolMemory);
}

void DefineVirtualMemory() {
  Define("hipMemGetAllocationGranularity", GetGranularity);
  Define("hipMemAddressReserve", ReserveAddresses);
  Define("hipMemAddressFree", FreeAddresses);
  Define("hipMemCreate", [](Handle* physical, Size size) {
    CreatePhysical(physical, size, CurrentDevice(), /*is_exportable=*/true);
  });
  Define("hipMemRelease", ReleasePhysical);
  // Access is not modelled, so a mapping can be used at once.
  Define("hipMemMap", [](Address address, Size size, Size offset, Handle physical) {
    Map(address, size, offset, physical);
    AllocationAt(address)->live = true;
  });
  Define("hipMemUnmap", Unmap);
  Define("hipMemRetainAllocationHandle", RetainPhysical);
  Define("hipMemSetAccess", [](Address address) { Given(AllocationAt(address)); });
  Define("hipMemGetAccess", [](std::uint64_t* flags) { Given(flags) = kReadWrite; });
  Define("hipMemExportToShareableHandle", ExportPhysical);
  Define("hipMemImportFromShareableHandle", [](Handle* physical, Address shareable, int type) {
    ImportPhysical(physical, hip::DescriptorIn(shareable), type);
  });
}

}  // namespace

void DefineMemory() {
  Define("hipMalloc hipExtMallocWithFlags", AllocateOnDevice);
  Define("hipMallocManaged",
         [](Address* address, Size size) { AllocatePlain(address, size, Memory::kManaged); });
  Define("hipMallocHost hipMemAllocHost",
         [](Address* address, Size size) { AllocatePlain(address, size, Memory::kPinned); });
  Define("hipHostMalloc hipHostAlloc", [](Address* address, Size size, unsigned flags) {
    AllocatePlain(address, size, Memory::kPinned, flags);
  });
  Define("hipMallocPitch hipMemAllocPitch", AllocatePitched);
  Define("hipMalloc3D", [](hip::PitchedPointer* result, hip::Triple extent) {
    Given(result) = {.width = extent.x, .height = extent.y};
    AllocatePitched(&result->address, &result->pitch, extent.x, extent.y * extent.z);
  });
  Define("hipHostRegister", Register);
  Define("hipHostUnregister", Unregister);
  // Each frees what any of the others allocates.
  Define("hipFree hipHostFree hipFreeHost", [](Address address) {
    if (address != 0) Free(FindAllocation(address, {Kind::kPlain, Kind::kPool, Kind::kGraph}));
  });
  DefineQueries();
  DefineVariables();
  DefinePools();
  DefineSharing();
  DefineVirtualMemory();
}

}  // namespace racecheck::virtual_gpu
