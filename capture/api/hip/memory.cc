// Allocation, and memory and events that are shared between processes.
#include <optional>
#include <string>

#include "capture/api/hip/work.h"

namespace racecheck::api::hip {
namespace {

using log::Memory;
using log::Share;

void LogAllocation(Address address, Size size, Memory memory, bool registered = false) {
  if (address == 0 || !CurrentCall().outermost()) return;
  Address on_device = address;
  if (registered) Ask("hipHostGetDevicePointer", &on_device, address, 0u);
  Log(log::Allocate{address, size, on_device == address ? 0 : on_device, memory, registered});
  const probe::Pages pages = registered ? probe::Pages::kShared : PagesAt(address);
  Remember({address, size, memory, CurrentCall().device(), pages});
}

// The watch ends before `free` runs, and goes on if that fails.
template <typename Free>
void Release(Address address, Free free) {
  const std::optional<Block> block = Forget(address);
  try {
    free();
  } catch (const Failure&) {
    if (block) Remember(*block);
    throw;
  }
}

template <Memory kMemory>
void DefineAllocation(std::string_view names) {
  DefineHandler(names, [](Address* address, Size size) {
    Forward();
    LogAllocation(*address, size, kMemory);
  });
}

void DefinePools() {
  DefineHandler("hipMemPoolCreate", [](Handle* pool, const PoolProperties* properties) {
    Forward();
    AddPool(*pool, *properties);
  });
  DefineHandler("hipMemGetDefaultMemPool hipMemGetMemPool",
                [](Handle* pool, const Location* location, PoolProperties::AllocationType type) {
                  Forward();
                  AddPool(*pool, {type, 0, *location});
                });
  DefineHandler("hipMallocAsync", [](Address* address, Size size, Handle stream) {
    Submit(On(stream), AllocateWork{{.size = size}, &Given(address)});
  });
  DefineHandler("hipMallocFromPoolAsync",
                [](Address* address, Size size, Handle pool, Handle stream) {
                  Submit(On(stream), AllocationFrom(pool, size, &Given(address)));
                });
  DefineHandler("hipFreeAsync", [](Address address, Handle stream) {
    Release(address, [&] { Submit(On(stream), log::FreeAsync{{}, address}); });
  });
}

void LogImport(Address address, Share::What what, const IpcHandle& key) {
  Address base = address;
  Size size = 0;
  Ask("hipMemGetAddressRange", &base, &size, address);
  Log(Share{address, size - (address - base), what, 1}, {probe::BytesOf(key.bytes)});
}

void DefineSharing() {
  DefineHandler("hipIpcGetMemHandle", [](IpcHandle* key, Address address) {
    Forward();
    Log(Share{address, 0, Share::kMemory}, {probe::BytesOf(key->bytes)});
  });
  DefineHandler("hipIpcOpenMemHandle", [](Address* address, IpcHandle key, unsigned) {
    Forward();
    LogImport(*address, Share::kMemory, key);
  });
  DefineHandler("hipMemPoolExportPointer", [](IpcHandle* key, Address address) {
    Forward();
    Log(Share{address, 0, Share::kPoolMemory}, {probe::BytesOf(key->bytes)});
  });
  DefineHandler("hipMemPoolImportPointer", [](Address* address, Handle, IpcHandle* key) {
    Forward();
    LogImport(*address, Share::kPoolMemory, *key);
  });
  DefineHandler("hipIpcGetEventHandle", [](IpcHandle* key, Handle event) {
    Forward();
    Log(Share{event, 0, Share::kEvent}, {probe::BytesOf(key->bytes)});
  });
  DefineHandler("hipIpcOpenEventHandle", [](Handle* event, IpcHandle key) {
    Forward();
    Log(Share{*event, 0, Share::kEvent, 1}, {probe::BytesOf(key.bytes)});
  });
}

void DefineVirtualMemory() {
  DefineHandler("hipMemCreate", [](Handle* handle, Size size, const int* properties,
                                   std::uint64_t) {
    Forward();
    const Location& place = *reinterpret_cast<const Location*>(properties + (Major() == 5 ? 1 : 2));
    Log(log::Map{.handle = *handle,
                 .size = size,
                 .device = place.type == Location::kDevice ? place.id : -1});
  });
  DefineHandler("hipMemMap",
                [](Address address, Size size, Size offset, Handle handle, std::uint64_t) {
                  Forward();
                  Log(log::Map{handle, address, size, offset, log::Map::kMap});
                });
  DefineHandler("hipMemUnmap", [](Address address, Size size) {
    Log(log::Map{0, address, size, 0, log::Map::kUnmap});
    Forward();
  });
  DefineHandler("hipMemExportToShareableHandle",
                [](int* descriptor, Handle handle, int, std::uint64_t) {
                  Forward();
                  Log(Share{handle, 0, Share::kPhysical}, {KeyOfFile(*descriptor)});
                });
  DefineHandler("hipMemImportFromShareableHandle", [](Handle* handle, Address shareable, int) {
    const std::string key = KeyOfFile(DescriptorIn(shareable));
    Forward();
    Log(Share{*handle, 0, Share::kPhysical, 1}, {key});
  });
}

}  // namespace

void DefineMemory() {
  DefineAllocation<Memory::kDevice>("hipMalloc hipExtMallocWithFlags");
  DefineAllocation<Memory::kPinned>("hipHostMalloc hipHostAlloc hipMallocHost hipMemAllocHost");
  DefineAllocation<Memory::kManaged>("hipMallocManaged");
  DefineHandler("hipMallocPitch hipMemAllocPitch",
                [](Address* address, Size* pitch, Size, Size rows, unsigned) {
                  Forward();
                  LogAllocation(*address, *pitch * rows, Memory::kDevice);
                });
  DefineHandler("hipMalloc3D", [](PitchedPointer* result, Triple extent) {
    Forward();
    LogAllocation(result->address, result->pitch * extent.y * extent.z, Memory::kDevice);
  });
  DefineHandler("hipHostRegister", [](Address address, Size size, unsigned) {
    {
      // The system cannot pin a protected page, and the block may share one with a watched block.
      const probe::OpenHostMemory open(reinterpret_cast<void*>(address), size);
      Forward();
    }
    LogAllocation(address, size, Memory::kPinned, true);
  });
  // Logged first, since another thread may be given the address at once.
  DefineHandler("hipFree hipHostFree hipFreeHost hipHostUnregister hipIpcCloseMemHandle",
                [](Address address) {
                  if (address != 0) Log(log::Free{address});
                  Release(address, Forward);
                });
  DefineHandler("hipDeviceReset", [] {
    ForgetAllOf(CurrentCall().device());
    Forward();
    Log(log::Context{});
  });
  DefineHandler(
      "hipPointerSetAttribute", [](const unsigned* value, int attribute, Address address) {
        constexpr int kSyncMemops = 6;
        Require(attribute == kSyncMemops);
        Forward();
        Log(log::Context{address,
                         *value != 0 ? log::Context::kSyncMemops : log::Context::kAsyncMemops});
      });

  DefinePools();
  DefineSharing();
  DefineVirtualMemory();
}

}  // namespace racecheck::api::hip
