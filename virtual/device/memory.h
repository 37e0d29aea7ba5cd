// The allocations of a virtual GPU, its pools, and memory with more than one address. A look-up by
// address costs O(log n). See objects.h.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>

#include "virtual/device/devices.h"
#include "virtual/device/pages.h"

namespace racecheck::virtual_gpu {

using api::Location;
using api::PoolProperties;
using api::Residence;

// All<Allocation> is keyed by address.
struct Allocation {
  enum class Kind : std::uint8_t {
    kPlain,
    kRegistered,
    kPool,
    kGraph,  // An allocation node's. It keeps its address from launch to launch.
    kImported,
    kMapped,
    kVariable,
  };

  bool on_host() const { return memory == log::Memory::kPinned; }
  bool managed() const { return memory == log::Memory::kManaged; }
  int device() const { return context != nullptr ? context->device->ordinal : 0; }

  Address address = 0;
  Size size = 0;
  Kind kind = Kind::kPlain;
  log::Memory memory = log::Memory::kDevice;
  Context* context = nullptr;  // Null for a managed variable.
  Handle id = 0;
  unsigned flags = 0;
  Handle owner = 0;  // Its pool, the physical memory that it maps, or the file that it imports.
  bool live = true;  // A graph's is not between launches, nor is a mapping without access.
  bool written = false;
  bool sync_memops = false;
  int shared_file = -1;       // Once exported.
  int opens = 0;              // Of an import.
  std::map<int, int> access;  // Of a mapping, by device.
};

// The one that holds `address`, or null.
Allocation* AllocationAt(Address address);
// The first that holds any of these bytes, or null.
Allocation* AllocationIn(Address address, Size size);
// The one that starts at `address`. It fails unless that is live and of one of these kinds.
Allocation& FindAllocation(Address address, std::initializer_list<Allocation::Kind> kinds,
                           api::Error otherwise = kInvalidValue);
// Where these bytes are. It fails unless a copy may use them all. Freed memory still counts as what
// it was, so that its use is a finding rather than a crash.
Residence ResidenceOf(Address address, Size size);
// Whether it was freed, and a GPU would notice. It would not for a pool's or the host's.
bool IsUnmapped(Address address);

Allocation& Allocate(Allocation::Kind kind, log::Memory memory, Size size, Context* context);
// For memory that is there already.
Allocation& Adopt(Allocation::Kind kind, log::Memory memory, Address address, Size size,
                  Context* context);
// Forgets it, and gives its pages back after `users`.
void Release(Allocation& allocation, Frontier& users);
void ReleaseAllOf(const Context& context);
// Counts `size` against the device's capacity, or fails.
void Charge(Device& device, Size size);
// What a free that takes no stream does.
void Free(const Allocation& allocation);

void AllocatePlain(Address* address, Size size, log::Memory memory, unsigned flags = 0);
void AllocateOnDevice(Address* address, Size size);
void AllocatePitched(Address* address, Size* pitch, Size width, Size height);
void Register(Address address, Size size, unsigned flags);
void Unregister(Address address);
void GetAddressRange(Address* base, Size* size, Address address);

// pools.cc.
struct Pool {
  Handle handle = 0;
  Device* device = nullptr;  // For host memory, the one that was current when it was made.
  PoolProperties properties;
  bool is_default = false;
  bool imported = false;
  std::map<int, std::uint64_t> attributes;
  std::map<int, int> access;
};

struct AccessRights {
  Location location;
  int flags;
};

// The device that `location` names. Other locations are not modelled.
Device& DeviceOf(const Location& location,
                 PoolProperties::AllocationType type = PoolProperties::kPinned);
// Finds stream-ordered work its memory, which is live once the work has run.
void AllocateOrdered(api::AllocateWork& work, Device& device, bool for_graph);
void ReleaseOrdered(Allocation& allocation, Frontier& users);

void GetDefaultPool(Handle* pool, int device);
void GetPool(Handle* pool, int device);
void SetPool(int device, Handle pool);
void GetDefaultPoolAt(Handle* pool, const Location* location, PoolProperties::AllocationType type);
void GetPoolAt(Handle* pool, const Location* location, PoolProperties::AllocationType type);
void SetPoolAt(const Location* location, PoolProperties::AllocationType type, Handle pool);
void CreatePool(Handle* pool, const PoolProperties* properties);
void DestroyPool(Handle pool);
void TrimPool(Handle pool);
void GetPoolAttribute(Handle pool, int attribute, void* value);
void SetPoolAttribute(Handle pool, int attribute, const void* value);
void SetPoolAccess(Handle pool, const AccessRights* rights, Size count);
void GetPoolAccess(int* flags, Handle pool, const Location* location);

// sharing.cc.
struct IpcHandle {
  char bytes[64];
};

// `whole`: the importer gets the start of the allocation, and not the byte at `address`.
void ExportMemory(IpcHandle* handle, Address address, bool whole);
// `reuses`: opening one handle again gives the same address, and takes one more close.
void OpenMemory(Address* address, const IpcHandle& handle, bool reuses);
void CloseMemory(Address address);
void ExportEvent(IpcHandle* handle, Handle event);
void OpenEvent(Handle* event, IpcHandle handle);
void ExportPool(int* descriptor, Handle pool, int handle_type);
void ImportPool(Handle* pool, int descriptor, int handle_type);
void ExportPoolMemory(IpcHandle* handle, Address address);
void ImportPoolMemory(Address* address, Handle pool, const IpcHandle* handle);

// mappings.cc.
inline constexpr int kFileDescriptorHandle = 1;

// It lives until its last handle and its last mapping go.
struct Physical {
  Handle handle = 0;
  Size size = 0;
  Device* device = nullptr;
  bool is_charged = false;
  void* pages = nullptr;
  int file = -1;  // If it can be exported.
  int handles = 1;
  int mappings = 0;
};

bool IsReserved(Address address);
Physical& FindPhysical(Handle physical);
void GetGranularity(Size* granularity);
void ReserveAddresses(Address* address, Size size, Size alignment, Address hint);
void FreeAddresses(Address address, Size size);
void CreatePhysical(Handle* physical, Size size, Device& device, bool is_exportable);
void ReleasePhysical(Handle physical);
void Map(Address address, Size size, Size offset, Handle physical);
void Unmap(Address address, Size size);
void SetAccess(Address address, Size size, const AccessRights* rights, Size count);
void GetAccess(std::uint64_t* flags, const Location* location, Address address);
void RetainPhysical(Handle* physical, Address address);
void ExportPhysical(int* descriptor, Handle physical, int handle_type);
void ImportPhysical(Handle* physical, int descriptor, int handle_type);

}  // namespace racecheck::virtual_gpu
