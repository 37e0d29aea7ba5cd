// Memory and events that pass between processes. Exported memory moves into a file that the
// importer maps too, so a copy in one process is seen in the other.
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <chrono>

#include "virtual/device/computing.h"
#include "virtual/device/memory.h"
#include "virtual/device/streams.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Kind = Allocation::Kind;

// What an IpcHandle holds. It is the same each time that one object is exported.
struct Ticket {
  enum What : std::uint32_t { kNothing, kMemory, kPoolMemory, kEvent };

  What what = kNothing;
  std::int32_t process = 0;
  std::int64_t process_time = 0;  // Process ids are reused.
  Handle id = 0;
  Size size = 0;
  Size offset = 0;
  std::uint64_t inode = 0;
  std::int64_t descriptor = 0;
  std::uint64_t unused = 0;
};

std::uint64_t InodeOf(int descriptor) {
  struct stat status = {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

IpcHandle Issue(Ticket ticket) {
  static const std::int64_t time = std::chrono::steady_clock::now().time_since_epoch().count();
  ticket.process = getpid();
  ticket.process_time = time;
  return std::bit_cast<IpcHandle>(ticket);
}

Ticket TicketIn(const IpcHandle& handle, Ticket::What what) {
  const auto ticket = std::bit_cast<Ticket>(handle);
  Require(ticket.what == what);
  Require(ticket.process != getpid() || what == Ticket::kPoolMemory, kInvalidContext);
  return ticket;
}

IpcHandle Export(Allocation& allocation, Ticket::What what, Size offset) {
  if (allocation.shared_file < 0) {
    // What kernels and libraries compute does not mark it as written.
    const bool is_all_zero = !allocation.written && !Computes();
    allocation.shared_file =
        SharePages(allocation.address, RoundUp(allocation.size, kPageBytes), is_all_zero);
    Require(allocation.shared_file >= 0, kMapFailed);
  }
  NoteSharedMemory();
  return Issue({.what = what,
                .id = allocation.id,
                .size = allocation.size,
                .offset = offset,
                .inode = InodeOf(allocation.shared_file),
                .descriptor = allocation.shared_file});
}

Allocation& Import(const Ticket& ticket, Kind kind) {
  Allocation& allocation = Allocate(kind, log::Memory::kDevice, ticket.size, &CurrentContext());
  const int file = OpenSharedFile(ticket.process, static_cast<int>(ticket.descriptor));
  const bool mapped = file >= 0 && InodeOf(file) == ticket.inode &&
                      MapShared(file, RoundUp(ticket.size, kPageBytes), allocation.address);
  if (file >= 0) close(file);
  if (!mapped) {  // The exporter has freed it, or has ended.
    Frontier none;
    Release(allocation, none);
    Fail(kInvalidHandle);
  }
  NoteSharedMemory();
  allocation.written = true;
  return allocation;
}

}  // namespace

void ExportMemory(IpcHandle* handle, Address address, bool whole) {
  Allocation& allocation = Given(AllocationAt(address));
  Require(allocation.kind == Kind::kPlain && allocation.memory == log::Memory::kDevice);
  Given(handle) = Export(allocation, Ticket::kMemory, whole ? 0 : address - allocation.address);
}

void OpenMemory(Address* address, const IpcHandle& handle, bool reuses) {
  Require(address != nullptr);
  const Ticket ticket = TicketIn(handle, Ticket::kMemory);
  Allocation* opened = nullptr;
  for (auto& [start, allocation] : All<Allocation>()) {
    const bool is_same = allocation.kind == Kind::kImported && allocation.owner == ticket.inode;
    if (reuses && is_same && allocation.context == &CurrentContext()) opened = &allocation;
  }
  if (opened == nullptr) opened = &Import(ticket, Kind::kImported);
  opened->owner = ticket.inode;
  ++opened->opens;
  *address = opened->address + ticket.offset;
}

void CloseMemory(Address address) {
  Allocation& allocation = Given(AllocationAt(address));
  Require(allocation.kind == Kind::kImported);
  Frontier users = allocation.context->all_work;
  if (--allocation.opens == 0) Release(allocation, users);
}

void ExportEvent(IpcHandle* handle, Handle event) {
  Require((FindEvent(event).flags & kEventInterprocess) != 0 && !FindEvent(event).imported,
          kInvalidHandle);
  Given(handle) = Issue({.what = Ticket::kEvent, .id = event});
}

// Another process's record is never waited for.
void OpenEvent(Handle* event, IpcHandle handle) {
  TicketIn(handle, Ticket::kEvent);
  CreateEvent(event, kEventInterprocess | kEventDisableTiming);
  FindEvent(*event).imported = true;
}

// Each pointer brings its own memory along, so the pool's descriptor need only be passable.
void ExportPool(int* descriptor, Handle pool, int handle_type) {
  Require((Find<Pool>(pool).properties.handle_types & handle_type) != 0);
  if (handle_type != kFileDescriptorHandle) Unmodelled("with this type of handle");
  Given(descriptor) = CreateSharedFile(0);
  Require(*descriptor >= 0, kOperatingSystem);
}

void ImportPool(Handle* pool, int descriptor, int handle_type) {
  if (handle_type != kFileDescriptorHandle) Unmodelled("with this type of handle");
  Require(InodeOf(descriptor) != 0);
  const PoolProperties properties = {.location = {Location::kDevice, CurrentDevice().ordinal}};
  CreatePool(pool, &properties);
  Find<Pool>(*pool).imported = true;
}

void ExportPoolMemory(IpcHandle* handle, Address address) {
  Allocation& allocation = Given(AllocationAt(address));
  Require(allocation.kind == Kind::kPool);
  if (allocation.memory != log::Memory::kDevice) Unmodelled("for host or managed memory");
  Given(handle) = Export(allocation, Ticket::kPoolMemory, 0);
}

void ImportPoolMemory(Address* address, Handle pool, const IpcHandle* handle) {
  Require(address != nullptr && Find<Pool>(pool).imported);
  *address = Import(TicketIn(Given(handle), Ticket::kPoolMemory), Kind::kPool).address;
}

}  // namespace racecheck::virtual_gpu
