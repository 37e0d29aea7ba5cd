// The driver's virtual memory management. Addresses that map one handle are the same real pages.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <iterator>

#include "capture/probe/virtual/cuda/memory.h"

namespace racecheck::virtual_cuda {
namespace {

constexpr std::size_t kGranuleBytes = std::size_t{2} << 20;

struct Reservation {
  std::size_t size = 0;
};

// It lives until its last handle and its last mapping go.
struct Physical {
  std::uint64_t handle = 0;
  std::size_t size = 0;
  CUmemAllocationProp properties = {};
  Device* charged = nullptr;
  void* pages = nullptr;
  int file = -1;  // If it can be exported.
  int handles = 1;
  int mappings = 0;
};

Physical& FindPhysical(std::uint64_t handle) {
  auto& physical = Find<Physical>(At(handle));
  Require(physical.handles > 0);
  return physical;
}

void DropIfUnused(Physical& physical) {
  if (physical.handles != 0 || physical.mappings != 0) return;
  if (physical.pages != nullptr) munmap(physical.pages, physical.size);
  if (physical.file >= 0) close(physical.file);
  if (physical.charged != nullptr) physical.charged->used_bytes -= physical.size;
  All<Physical>().erase(std::uint64_t{physical.handle});
}

// Takes `file`.
Physical& CreatePhysical(std::size_t size, const CUmemAllocationProp& properties, Device* charged,
                         int file) {
  auto& physical = Create<Physical>();
  physical = {
      physical.handle, size, properties, charged, virtual_device::MapShared(file, size), file};
  if (physical.pages == nullptr) {
    physical.handles = 0;
    DropIfUnused(physical);
    Fail(cudaErrorMemoryAllocation);
  }
  return physical;
}

// The identity of the file is the same in every process.
void LogShare(const Physical& physical, bool imported) {
  struct stat status = {};
  fstat(physical.file, &status);
  const std::uint64_t identity[] = {status.st_dev, status.st_ino};
  Log(log::Share{physical.handle, physical.size, log::Share::kPhysical, imported},
      {probe::BytesOf(identity)});
}

bool Reserves(std::uint64_t address, std::size_t size) {
  // A mapping may span reservations that adjoin.
  for (const std::uint64_t end = address + size; address < end;) {
    const auto next = All<Reservation>().upper_bound(address);
    if (next == All<Reservation>().begin()) return false;
    const std::uint64_t last = std::prev(next)->first + std::prev(next)->second.size;
    if (last <= address) return false;
    address = last;
  }
  return true;
}

bool AnyMapping(std::uint64_t address, std::size_t size) {
  const auto next = All<Allocation>().lower_bound(address);
  return AllocationAt(address) != nullptr ||
         (next != All<Allocation>().end() && next->first < address + size);
}

// The whole mappings that make up this range.
std::vector<Allocation*> MappingsOf(std::uint64_t address, std::size_t size) {
  std::vector<Allocation*> mappings;
  std::uint64_t next = address;
  for (; next < address + size; next += mappings.back()->size) {
    mappings.push_back(AllocationAt(next));
    Require(Given(mappings.back()).kind == Allocation::Kind::kMapped &&
            mappings.back()->address == next);
  }
  Require(size != 0 && next == address + size);
  return mappings;
}

void GetGranularity(std::size_t* granularity, const CUmemAllocationProp* properties, unsigned) {
  Require(properties != nullptr);
  Given(granularity) = kGranuleBytes;
}

void AddressReserve(CUdeviceptr* address, std::size_t size, std::size_t alignment, CUdeviceptr hint,
                    std::uint64_t flags) {
  Require(address != nullptr && size != 0 && size % kGranuleBytes == 0 && flags == 0 &&
          (alignment & (alignment - 1)) == 0);
  *address = Word(virtual_device::ReservePages(size, std::max(alignment, kGranuleBytes), hint));
  Require(*address != 0, cudaErrorMemoryAllocation);
  All<Reservation>()[*address] = {size};
}

void AddressFree(CUdeviceptr address, std::size_t size) {
  Require(Find<Reservation>(At(address)).size == size && !AnyMapping(address, size));
  munmap(At(address), size);
  All<Reservation>().erase(address);
}

void MemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
               const CUmemAllocationProp* properties, std::uint64_t flags) {
  Require(handle != nullptr && size != 0 && size % kGranuleBytes == 0 && flags == 0);
  Device& device = DeviceOf(
      {static_cast<cudaMemLocationType>(Given(properties).location.type), properties->location.id},
      static_cast<cudaMemAllocationType>(properties->type));
  // Programs try a fabric handle first, and this is how a machine without one answers.
  Require((properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0,
          cudaErrorNotSupported);
  Charge(device, size);
  const int file =
      properties->requestedHandleTypes != 0 ? virtual_device::CreateSharedFile(size) : -1;
  *handle = CreatePhysical(size, *properties, &device, file).handle;
  Log(log::Map{.handle = *handle, .size = size, .device = device.ordinal});
}

void MemRelease(CUmemGenericAllocationHandle handle) {
  Physical& physical = FindPhysical(handle);
  --physical.handles;
  DropIfUnused(physical);
}

void MemMap(CUdeviceptr address, std::size_t size, std::size_t offset,
            CUmemGenericAllocationHandle handle, std::uint64_t flags) {
  Physical& physical = FindPhysical(handle);
  Require(size != 0 && (address | size | offset) % kGranuleBytes == 0 && flags == 0 &&
          offset <= physical.size && size <= physical.size - offset);
  Require(Reserves(address, size) && !AnyMapping(address, size));
  Require(virtual_device::AliasPages(static_cast<char*>(physical.pages) + offset, size, address),
          cudaErrorMemoryAllocation);
  Context& context = PrimaryContext(FindDevice(physical.properties.location.id));
  Allocation& mapping = Adopt(Allocation::Kind::kMapped, address, size, &context);
  mapping.owner = handle;
  mapping.live = false;
  ++physical.mappings;
  Log(log::Map{handle, address, size, offset, log::Map::kMap});
}

void MemUnmap(CUdeviceptr address, std::size_t size) {
  for (Context* context : {MappingsOf(address, size).front()->context, &CurrentContext()}) {
    Await(context->all_work);  // A copy that is still queued must not fault.
  }
  for (Allocation* mapping : MappingsOf(address, size)) {
    Physical& physical = All<Physical>().at(mapping->owner);
    Log(log::Map{.address = mapping->address, .size = mapping->size, .what = log::Map::kUnmap});
    Frontier none;
    Release(*mapping, none);
    --physical.mappings;
    DropIfUnused(physical);
  }
  virtual_device::UnmapPages(address, size);
}

void SetAccess(CUdeviceptr address, std::size_t size, const cudaMemAccessDesc* access,
               std::size_t count) {
  Require(access != nullptr && count != 0);
  for (Allocation* mapping : MappingsOf(address, size)) {
    for (std::size_t i = 0; i < count; ++i) {
      mapping->access[DeviceOf(access[i].location).ordinal] = access[i].flags;
    }
    std::erase_if(mapping->access, [](const auto& entry) { return entry.second == 0; });
    mapping->live = !mapping->access.empty();
  }
}

Allocation& MappingAt(std::uint64_t address) {
  Allocation& mapping = Given(AllocationAt(address));
  Require(mapping.kind == Allocation::Kind::kMapped);
  return mapping;
}

void GetAccess(std::uint64_t* flags, const cudaMemLocation* location, CUdeviceptr address) {
  Given(flags) = MappingAt(address).access[DeviceOf(Given(location)).ordinal];
}

void RetainHandle(CUmemGenericAllocationHandle* handle, void* address) {
  Given(handle) = MappingAt(Word(address)).owner;
  ++All<Physical>().at(*handle).handles;
}

void GetProperties(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  Given(properties) = FindPhysical(handle).properties;
}

void Export(int* descriptor, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
            std::uint64_t) {
  const Physical& physical = FindPhysical(handle);
  Require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && physical.file >= 0);
  Given(descriptor) = dup(physical.file);
  Require(*descriptor >= 0, cudaErrorOperatingSystem);
  LogShare(physical, false);
}

void Import(CUmemGenericAllocationHandle* handle, void* shared, CUmemAllocationHandleType type) {
  const auto descriptor = static_cast<int>(Word(shared));
  struct stat status = {};
  Require(handle != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
          fstat(descriptor, &status) == 0 && status.st_size > 0 &&
          status.st_size % kGranuleBytes == 0);
  const int file = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  Require(file >= 0, cudaErrorOperatingSystem);
  const CUmemAllocationProp properties = {
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .requestedHandleTypes = type,
      .location = {CU_MEM_LOCATION_TYPE_DEVICE, CurrentContext().device->ordinal}};
  const Physical& physical = CreatePhysical(status.st_size, properties, nullptr, file);
  LogShare(physical, true);
  *handle = physical.handle;
}

}  // namespace

bool IsReserved(std::uint64_t address) { return Reserves(address, 1); }

void DefineVirtualMemory() {
  Define<&GetGranularity>("cuMemGetAllocationGranularity");
  Define<&AddressReserve>("cuMemAddressReserve");
  Define<&AddressFree>("cuMemAddressFree");
  Define<&MemCreate>("cuMemCreate");
  Define<&MemRelease>("cuMemRelease");
  Define<&MemMap>("cuMemMap");
  Define<&MemUnmap>("cuMemUnmap");
  Define<&SetAccess>("cuMemSetAccess");
  Define<&GetAccess>("cuMemGetAccess");
  Define<&RetainHandle>("cuMemRetainAllocationHandle");
  Define<&GetProperties>("cuMemGetAllocationPropertiesFromHandle");
  Define<&Export>("cuMemExportToShareableHandle");
  Define<&Import>("cuMemImportFromShareableHandle");
}

}  // namespace racecheck::virtual_cuda
