// Allocation, virtual memory, and what is shared between processes.
#include <map>
#include <mutex>
#include <string>

#include "capture/api/backend.h"
#include "capture/api/cuda/handlers.h"

namespace racecheck::api::cuda {
namespace {

using log::Memory;
using log::Share;

void LogAllocation(DriverCall& call, std::uint64_t address, std::uint64_t size, Memory memory,
                   bool registered = false) {
  if (address == 0 || !call.outermost()) return;
  call.Log(log::Allocate{address, size, 0, memory, registered});
  const probe::Pages pages = registered ? probe::Pages::kShared : OwnPages();
  Remember({address, size, memory, call.context.AsOwner(), pages});
}

// Logged before the call, since another thread may be given the address at once.
void LogFree(DriverCall& call, Address address) {
  if (address == 0) return;
  call.Log(log::Free{address});
  call.freed = Forget(address);
}

template <typename Parameters>
void AddPoolAt(CUmemoryPool pool, const Parameters& p) {
  AddPool(Word(pool),
          {static_cast<PoolProperties::AllocationType>(p.type), 0, *As<Location>(p.location)});
}

void AddPoolOf(CUmemoryPool pool, CUdevice device) {
  AddPool(Word(pool), {.location = {Location::kDevice, device}});
}

void DefinePools() {
  RACECHECK_ON(cuMemPoolCreate, [](DriverCall&, auto& p) {
    AddPool(Word(*p.pool), *As<PoolProperties>(p.poolProps));
  });
  RACECHECK_ON(cuMemGetDefaultMemPool, [](DriverCall&, auto& p) { AddPoolAt(*p.pool_out, p); });
  RACECHECK_ON(cuMemGetMemPool, [](DriverCall&, auto& p) { AddPoolAt(*p.pool, p); });
  RACECHECK_ON(cuDeviceGetDefaultMemPool,
               [](DriverCall&, auto& p) { AddPoolOf(*p.pool_out, p.dev); });
  RACECHECK_ON(cuDeviceGetMemPool, [](DriverCall&, auto& p) { AddPoolOf(*p.pool, p.dev); });
  RACECHECK_STREAM_WORK(cuMemAllocAsync, [](DriverCall& call, auto& p) {
    call.Ask(call.On(p.hStream), AllocateWork{{.size = p.bytesize}, As<Address>(&Given(p.dptr))});
  });
  RACECHECK_STREAM_WORK(cuMemAllocFromPoolAsync, [](DriverCall& call, auto& p) {
    Require(p.pool != nullptr);
    call.Ask(call.On(p.hStream),
             AllocationFrom(Word(p.pool), p.bytesize, As<Address>(&Given(p.dptr))));
  });
  RACECHECK_BEFORE(cuMemFreeAsync, [](DriverCall& call, auto& p) { call.freed = Forget(p.dptr); });
  RACECHECK_STREAM_WORK(cuMemFreeAsync, [](DriverCall& call, auto& p) {
    call.Ask(call.On(p.hStream), log::FreeAsync{{}, p.dptr});
  });
}

// Opening one handle again gives the same address, and takes one more close. Returns the new count.
int CountOpens(Address address, int change) {
  static std::mutex mutex;
  static auto& opens = *new std::map<Address, int>;
  const std::lock_guard lock(mutex);
  const int count = opens[address] += change;
  if (count <= 0) opens.erase(address);
  return count;
}

// A handle is for the whole allocation, whichever of its bytes was named.
void DefineSharing() {
  RACECHECK_ON(cuIpcGetMemHandle, [](DriverCall& call, auto& p) {
    call.Log(Share{StartOfBlock(p.dptr), 0, Share::kMemory}, {probe::BytesOf(p.pHandle->reserved)});
  });
  const auto opened = [](DriverCall& call, auto& p) {
    if (CountOpens(*p.pdptr, 1) > 1) return;
    call.Log(Share{*p.pdptr, 0, Share::kMemory, 1}, {probe::BytesOf(p.handle.reserved)});
  };
  RACECHECK_ON(cuIpcOpenMemHandle, opened);
  RACECHECK_ON(cuIpcOpenMemHandle_v2, opened);
  RACECHECK_BEFORE(cuIpcCloseMemHandle, [](DriverCall& call, auto& p) {
    if (CountOpens(p.dptr, -1) <= 0) LogFree(call, p.dptr);
  });
  RACECHECK_ON(cuIpcGetEventHandle, [](DriverCall& call, auto& p) {
    call.Log(Share{Word(p.event), 0, Share::kEvent}, {probe::BytesOf(p.pHandle->reserved)});
  });
  RACECHECK_ON(cuIpcOpenEventHandle, [](DriverCall& call, auto& p) {
    call.Log(Share{Word(*p.phEvent), 0, Share::kEvent, 1}, {probe::BytesOf(p.handle.reserved)});
  });
  RACECHECK_ON(cuMemPoolExportPointer, [](DriverCall& call, auto& p) {
    call.Log(Share{StartOfBlock(p.ptr), 0, Share::kPoolMemory},
             {probe::BytesOf(p.shareData_out->reserved)});
  });
  RACECHECK_ON(cuMemPoolImportPointer, [](DriverCall& call, auto& p) {
    call.Log(Share{*p.ptr_out, 0, Share::kPoolMemory, 1}, {probe::BytesOf(p.shareData->reserved)});
  });
}

// Empty if nothing tells this allocation's handle from another's. NVIDIA's descriptors are all of
// one device file, and taking them for one would invent aliases.
std::string KeyOf(CUmemAllocationHandleType type, const void* fabric_handle, int descriptor) {
  if (type != CU_MEM_HANDLE_TYPE_FABRIC) return backend::IsVirtual() ? KeyOfFile(descriptor) : "";
  return {static_cast<const char*>(fabric_handle), sizeof(CUmemFabricHandle)};
}

void DefineVirtualMemory() {
  RACECHECK_ON(cuMemCreate, [](DriverCall& call, auto& p) {
    const CUmemLocation& place = p.prop->location;
    call.Log(log::Map{.handle = *p.handle,
                      .size = p.size,
                      .device = place.type == CU_MEM_LOCATION_TYPE_DEVICE ? place.id : -1});
  });
  RACECHECK_ON(cuMemMap, [](DriverCall& call, auto& p) {
    call.Log(log::Map{p.handle, p.ptr, p.size, p.offset, log::Map::kMap});
  });
  RACECHECK_BEFORE(cuMemUnmap, [](DriverCall& call, auto& p) {
    call.Log(log::Map{0, p.ptr, p.size, 0, log::Map::kUnmap});
  });
  RACECHECK_ON(cuMemExportToShareableHandle, [](DriverCall& call, auto& p) {
    const std::string key =
        KeyOf(p.handleType, p.shareableHandle, *static_cast<int*>(p.shareableHandle));
    if (!key.empty()) call.Log(Share{p.handle, 0, Share::kPhysical}, {key});
  });
  RACECHECK_ON(cuMemImportFromShareableHandle, [](DriverCall& call, auto& p) {
    const std::string key = KeyOf(p.shHandleType, p.osHandle, Word(p.osHandle));
    if (key.empty()) return call.Unmodelled("of a file descriptor");
    call.Log(Share{*p.handle, 0, Share::kPhysical, 1}, {key});
  });
}

}  // namespace

void DefineMemory() {
  RACECHECK_ON(cuMemAlloc_v2, [](DriverCall& call, auto& p) {
    LogAllocation(call, *p.dptr, p.bytesize, Memory::kDevice);
  });
  RACECHECK_ON(cuMemAllocPitch_v2, [](DriverCall& call, auto& p) {
    LogAllocation(call, *p.dptr, *p.pPitch * p.Height, Memory::kDevice);
  });
  RACECHECK_ON(cuMemAllocManaged, [](DriverCall& call, auto& p) {
    LogAllocation(call, *p.dptr, p.bytesize, Memory::kManaged);
  });
  const auto pinned = [](DriverCall& call, auto& p) {
    LogAllocation(call, Word(*p.pp), p.bytesize, Memory::kPinned);
  };
  RACECHECK_ON(cuMemAllocHost_v2, pinned);
  RACECHECK_ON(cuMemHostAlloc, pinned);
  // The system cannot pin a protected page, and the block may share one with another that is
  // watched.
  const auto registering = [](DriverCall& call, auto& p) {
    call.open_memory.emplace(p.p, p.bytesize);
  };
  RACECHECK_BEFORE(cuMemHostRegister, registering);
  RACECHECK_BEFORE(cuMemHostRegister_v2, registering);
  const auto registered = [](DriverCall& call, auto& p) {
    call.open_memory.reset();
    LogAllocation(call, Word(p.p), p.bytesize, Memory::kPinned, true);
  };
  RACECHECK_ON(cuMemHostRegister, registered);
  RACECHECK_ON(cuMemHostRegister_v2, registered);
  RACECHECK_ON(cuMemHostGetDevicePointer_v2, [](DriverCall& call, auto& p) {
    if (*p.pdptr != Word(p.p)) call.Unmodelled("where the device's address is not the host's");
  });

  RACECHECK_BEFORE(cuMemFree_v2, [](DriverCall& call, auto& p) { LogFree(call, p.dptr); });
  const auto releasing = [](DriverCall& call, auto& p) { LogFree(call, Word(p.p)); };
  RACECHECK_BEFORE(cuMemFreeHost, releasing);
  RACECHECK_BEFORE(cuMemHostUnregister, releasing);

  DefinePools();
  DefineSharing();
  DefineVirtualMemory();
}

}  // namespace racecheck::api::cuda
