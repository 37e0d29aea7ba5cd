// Virtual memory management. Addresses that map one handle are the same real pages.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <span>

#include "virtual/device/memory.h"
#include "virtual/device/streams.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

// All<Reservation> is keyed by address.
struct Reservation {
  Size size = 0;
};

bool IsWholeGranules(Size size) { return size % ThePlatform().granule_bytes == 0; }

void DropIfUnused(Physical& physical) {
  if (physical.handles != 0 || physical.mappings != 0) return;
  if (physical.pages != nullptr) munmap(physical.pages, physical.size);
  if (physical.file >= 0) close(physical.file);
  if (physical.is_charged) physical.device->used_bytes -= physical.size;
  All<Physical>().erase(Handle{physical.handle});
}

// Takes `file`.
Handle AddPhysical(Size size, Device& device, bool is_charged, int file) {
  auto& physical = Create<Physical>();
  physical = {physical.handle, size, &device, is_charged, MapShared(file, size), file};
  if (physical.pages != nullptr) return physical.handle;
  ReleasePhysical(physical.handle);
  Fail(kOutOfMemory);
}

bool Reserves(Address address, Size size) {
  // A mapping may span reservations that adjoin.
  for (const Address end = address + size; address < end;) {
    const auto next = All<Reservation>().upper_bound(address);
    if (next == All<Reservation>().begin()) return false;
    const Address last = std::prev(next)->first + std::prev(next)->second.size;
    if (last <= address) return false;
    address = last;
  }
  return true;
}

Allocation& MappingAt(Address address) {
  Allocation& mapping = Given(AllocationAt(address));
  Require(mapping.kind == Allocation::Kind::kMapped);
  return mapping;
}

// The whole mappings that make up this range.
std::vector<Allocation*> MappingsOf(Address address, Size size) {
  std::vector<Allocation*> mappings;
  Address next = address;
  for (; next < address + size; next += mappings.back()->size) {
    mappings.push_back(&MappingAt(next));
    Require(mappings.back()->address == next);
  }
  Require(size != 0 && next == address + size);
  return mappings;
}

}  // namespace

bool IsReserved(Address address) { return Reserves(address, 1); }

Physical& FindPhysical(Handle physical) {
  Require(Find<Physical>(physical).handles > 0);
  return Find<Physical>(physical);
}

void GetGranularity(Size* granularity) { Given(granularity) = ThePlatform().granule_bytes; }

void ReserveAddresses(Address* address, Size size, Size alignment, Address hint) {
  Require(address != nullptr && size != 0 && IsWholeGranules(size) &&
          (alignment & (alignment - 1)) == 0);
  *address = reinterpret_cast<Address>(
      ReservePages(size, std::max(alignment, ThePlatform().granule_bytes), hint));
  Require(*address != 0, kOutOfMemory);
  All<Reservation>()[*address] = {size};
}

void FreeAddresses(Address address, Size size) {
  Require(Find<Reservation>(address).size == size && AllocationIn(address, size) == nullptr);
  munmap(At(address), size);
  All<Reservation>().erase(address);
}

void CreatePhysical(Handle* physical, Size size, Device& device, bool is_exportable) {
  Require(physical != nullptr && size != 0 && IsWholeGranules(size));
  Charge(device, size);
  *physical =
      AddPhysical(size, device, /*is_charged=*/true, is_exportable ? CreateSharedFile(size) : -1);
}

void ReleasePhysical(Handle physical) {
  --FindPhysical(physical).handles;
  DropIfUnused(Find<Physical>(physical));
}

void Map(Address address, Size size, Size offset, Handle physical) {
  Physical& memory = FindPhysical(physical);
  Require(size != 0 && IsWholeGranules(address | size | offset) && offset <= memory.size &&
          size <= memory.size - offset);
  Require(Reserves(address, size) && AllocationIn(address, size) == nullptr);
  Require(AliasPages(static_cast<char*>(memory.pages) + offset, size, address), kOutOfMemory);
  Allocation& mapping = Adopt(Allocation::Kind::kMapped, log::Memory::kDevice, address, size,
                              &PrimaryContext(*memory.device));
  mapping.owner = physical;
  mapping.live = false;
  ++memory.mappings;
}

void Unmap(Address address, Size size) {
  for (Context* context : {MappingsOf(address, size).front()->context, &CurrentContext()}) {
    Await(context->all_work);  // A copy that is still queued must not fault.
  }
  for (Allocation* mapping : MappingsOf(address, size)) {
    auto& physical = Find<Physical>(mapping->owner);
    Frontier none;
    Release(*mapping, none);
    --physical.mappings;
    DropIfUnused(physical);
  }
  UnmapPages(address, size);
}

void SetAccess(Address address, Size size, const AccessRights* rights, Size count) {
  Require(rights != nullptr && count != 0);
  for (Allocation* mapping : MappingsOf(address, size)) {
    for (const auto& [location, flags] : std::span(rights, count)) {
      mapping->access[DeviceOf(location).ordinal] = flags;
    }
    std::erase_if(mapping->access, [](const auto& entry) { return entry.second == 0; });
    mapping->live = !mapping->access.empty();
  }
}

void GetAccess(std::uint64_t* flags, const Location* location, Address address) {
  Given(flags) = MappingAt(address).access[DeviceOf(Given(location)).ordinal];
}

void RetainPhysical(Handle* physical, Address address) {
  Given(physical) = MappingAt(address).owner;
  ++Find<Physical>(*physical).handles;
}

void ExportPhysical(int* descriptor, Handle physical, int handle_type) {
  Require(handle_type == kFileDescriptorHandle && FindPhysical(physical).file >= 0);
  Given(descriptor) = dup(FindPhysical(physical).file);
  Require(*descriptor >= 0, kOperatingSystem);
  NoteSharedMemory();
}

void ImportPhysical(Handle* physical, int descriptor, int handle_type) {
  struct stat status = {};
  Require(physical != nullptr && handle_type == kFileDescriptorHandle &&
          fstat(descriptor, &status) == 0 && status.st_size > 0 && IsWholeGranules(status.st_size));
  const int file = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  Require(file >= 0, kOperatingSystem);
  *physical = AddPhysical(status.st_size, CurrentDevice(), /*is_charged=*/false, file);
  NoteSharedMemory();
}

}  // namespace racecheck::virtual_gpu
