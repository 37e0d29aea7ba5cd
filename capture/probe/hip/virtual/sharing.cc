// Memory with more than one address: that of other processes, and virtual memory management.
// Both lie in files in memory, so that a write through one address is seen through the others.
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "capture/probe/hip/virtual/memory.h"
#include "capture/probe/virtual/core/pages.h"

namespace racecheck::hip::model {
namespace {

using virtual_device::kPageBytes;
using virtual_device::RoundUp;

// What an IpcHandle holds. No two objects of a job have the same.
struct Ticket {
  static constexpr std::uint64_t kMark = 0x7069687472697672;
  std::uint64_t mark = kMark;
  std::int32_t process = getpid();
  std::int32_t descriptor = -1;
  Handle object = 0;
  Size size = 0;
  Size offset = 0;
};

void Write(const Ticket& ticket, IpcHandle* handle) {
  Given(handle) = {};
  std::memcpy(handle->bytes, &ticket, sizeof ticket);
}

Ticket Read(const IpcHandle& handle) {
  Ticket ticket;
  std::memcpy(static_cast<void*>(&ticket), handle.bytes, sizeof ticket);
  Require(ticket.mark == Ticket::kMark);
  return ticket;
}

void ExportMemory(IpcHandle* handle, Address address) {
  Block& block = Given(BlockAt(address));
  Require(block.kind == Block::kDevice);
  if (block.descriptor < 0) {
    block.descriptor =
        virtual_device::SharePages(block.address, RoundUp(block.size, kPageBytes), false);
  }
  Require(block.descriptor >= 0, kOutOfMemory);
  Write({.descriptor = block.descriptor,
         .object = block.address,
         .size = block.size,
         .offset = address - block.address},
        handle);
}

Address ImportMemory(const Ticket& ticket) {
  const int descriptor = virtual_device::OpenSharedFile(ticket.process, ticket.descriptor);
  Require(descriptor >= 0);
  void* pages = virtual_device::MapShared(descriptor, RoundUp(ticket.size, kPageBytes));
  close(descriptor);
  Require(pages != nullptr, kOutOfMemory);
  return AddBlock(Word(pages), ticket.size, Block::kImported).address + ticket.offset;
}

void ModelProcesses() {
  Model("hipIpcGetMemHandle hipMemPoolExportPointer",
        [](IpcHandle* handle, Address address) { ExportMemory(handle, address); });
  Model("hipIpcOpenMemHandle", [](Address* address, IpcHandle handle) {
    Require(Read(handle).process != getpid(), kInvalidContext);
    Given(address) = ImportMemory(Read(handle));
  });
  Model("hipMemPoolImportPointer", [](Address* address, Handle pool, const IpcHandle* handle) {
    Find<Pool>(pool), Given(address) = ImportMemory(Read(Given(handle)));
  });
  // A pool has nothing of its own to share: each pointer brings its memory.
  Model("hipMemPoolExportToShareableHandle", [](int* descriptor, Handle pool) {
    Find<Pool>(pool), Given(descriptor) = virtual_device::CreateSharedFile(kPageBytes);
  });
  Model("hipMemPoolImportFromShareableHandle",
        [](Handle* pool) { Given(pool) = Add(Pool{ThisThread().device}); });
  // Work is done when it is enqueued, so another process's record is never waited for.
  Model("hipIpcGetEventHandle", [](IpcHandle* handle, Handle event) {
    Require((Find<Event>(event).flags & kEventInterprocess) != 0, kInvalidConfiguration);
    Write({.object = event}, handle);
  });
  Model("hipIpcOpenEventHandle", [](Handle* event, IpcHandle handle) {
    Read(handle), Given(event) = Add(Event{kEventInterprocess | kEventDisableTiming});
  });
}

struct Physical {
  int descriptor = -1;
  Size size = 0;
  int references = 1;  // Its handles and its mappings.
};

struct Mapping {  // By address.
  Size size = 0;
  Handle physical = 0;
};

void Drop(Handle handle) {
  Physical& physical = Find<Physical>(handle);
  if (--physical.references != 0) return;
  close(physical.descriptor);
  Live<Physical>().erase(handle);
}

void RequireReserved(Address address, Size size) {
  Require(size != 0 && (address | size) % kPageBytes == 0);
  const Block& block = Given(BlockAt(address));
  Require(block.kind == Block::kReserved && size <= block.address + block.size - address);
}

void ModelVirtualMemory() {
  Model("hipMemGetAllocationGranularity",
        [](Size* granularity) { Given(granularity) = kPageBytes; });
  Model("hipMemAddressReserve", [](Address* address, Size size, Size alignment, Address hint) {
    Require(size != 0 && size % kPageBytes == 0 && (alignment & (alignment - 1)) == 0);
    void* pages = virtual_device::ReservePages(size, std::max(alignment, kPageBytes), hint);
    Require(pages != nullptr, kOutOfMemory);
    Given(address) = AddBlock(Word(pages), size, Block::kReserved).address;
  });
  // The addresses are not given out again, so a stale pointer still names them.
  Model("hipMemAddressFree", [](Address address, Size size) {
    RequireReserved(address, size), Blocks().erase(address);
  });
  Model("hipMemCreate", [](Handle* handle, Size size) {
    Require(size != 0 && size % kPageBytes == 0);
    const int descriptor = size <= kDeviceBytes ? virtual_device::CreateSharedFile(size) : -1;
    Require(descriptor >= 0, kOutOfMemory);
    Given(handle) = Add(Physical{descriptor, size});
  });
  Model("hipMemRelease", [](Handle handle) { Drop(handle); });
  Model("hipMemMap", [](Address address, Size size, Size offset, Handle handle) {
    Physical& physical = Find<Physical>(handle);
    RequireReserved(address, size);
    Require(offset == 0 && size <= physical.size && !Live<Mapping>().contains(address));
    Require(virtual_device::MapShared(physical.descriptor, size, address) != nullptr, kOutOfMemory);
    Live<Mapping>()[address] = {size, handle};
    ++physical.references;
  });
  Model("hipMemUnmap", [](Address address, Size size) {
    Find<Mapping>(address);
    for (auto at = Live<Mapping>().find(address);
         at != Live<Mapping>().end() && at->first < address + size;) {
      // Work may still be queued on these pages, so some stay there.
      virtual_device::DiscardPages(at->first, at->second.size);
      Drop(at->second.physical);
      at = Live<Mapping>().erase(at);
    }
  });
  Model("hipMemRetainAllocationHandle", [](Handle* handle, Address address) {
    const auto after = Live<Mapping>().upper_bound(address);
    Require(after != Live<Mapping>().begin());
    const auto& [start, mapping] = *std::prev(after);
    Require(address - start < mapping.size);
    ++Find<Physical>(Given(handle) = mapping.physical).references;
  });
  Model("hipMemSetAccess", [](Address address) { Given(BlockAt(address)); });
  Model("hipMemGetAccess", [](std::uint64_t* flags) { Given(flags) = 3; });
  Model("hipMemExportToShareableHandle", [](int* descriptor, Handle handle) {
    Given(descriptor) = dup(Find<Physical>(handle).descriptor);
  });
  Model("hipMemImportFromShareableHandle", [](Handle* handle, Address shareable) {
    struct stat status = {};
    Require(fstat(DescriptorIn(shareable), &status) == 0);
    Given(handle) = Add(Physical{dup(DescriptorIn(shareable)), static_cast<Size>(status.st_size)});
  });
}

}  // namespace

void ModelSharing() {
  ModelProcesses();
  ModelVirtualMemory();
}

}  // namespace racecheck::hip::model
