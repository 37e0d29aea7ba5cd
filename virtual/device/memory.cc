#include "virtual/device/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "capture/log/environment.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/streams.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Kind = Allocation::Kind;
using log::Memory;

// Apart, so that a stale address still tells what kind of memory it was.
struct Arenas {
  Arena device;
  Arena pool;
  Arena host;
};

Arenas& TheArenas() {
  static auto& arenas = *new Arenas;
  return arenas;
}

Arena* ArenaFor(Kind kind, Memory memory) {
  if (kind == Kind::kRegistered || kind == Kind::kMapped) return nullptr;
  if (memory == Memory::kPinned) return &TheArenas().host;
  return kind == Kind::kPool || kind == Kind::kGraph ? &TheArenas().pool : &TheArenas().device;
}

bool IsCharged(Kind kind, Memory memory) {
  return memory == Memory::kDevice && (kind == Kind::kPlain || kind == Kind::kPool);
}

void FillWithGarbageIfAsked(Address address, Size size) {
  constexpr Size kMostBytes = 64 << 20;  // Each page that is filled takes real memory.
  constexpr int kGarbage = 0x3c;         // Floats of every width are small and finite with it.
  static const bool is_asked = std::getenv(log::kGarbageVariable) != nullptr;
  if (is_asked) std::memset(At(address), kGarbage, std::min(size, kMostBytes));
}

}  // namespace

Allocation* AllocationAt(Address address) {
  const auto next = All<Allocation>().upper_bound(address);
  if (next == All<Allocation>().begin()) return nullptr;
  Allocation& before = std::prev(next)->second;
  return address - before.address < before.size ? &before : nullptr;
}

Allocation* AllocationIn(Address address, Size size) {
  if (Allocation* first = AllocationAt(address)) return first;
  const auto next = All<Allocation>().lower_bound(address);
  return next != All<Allocation>().end() && next->first - address < size ? &next->second : nullptr;
}

Allocation& FindAllocation(Address address, std::initializer_list<Kind> kinds,
                           api::Error otherwise) {
  auto& found = Find<Allocation>(address, otherwise);
  Require(found.live && std::ranges::count(kinds, found.kind) != 0, otherwise);
  return found;
}

Residence ResidenceOf(Address address, Size size) {
  Require(address != 0 && address + size > address);
  const Allocation* allocation = AllocationAt(address);
  if (allocation == nullptr) {
    for (const Arena* arena : {&TheArenas().device, &TheArenas().pool, &TheArenas().host}) {
      if (!arena->Contains(address)) continue;
      Require(arena->Contains(address + size - 1));
      return arena == &TheArenas().host ? Residence::kPinned : Residence::kDevice;
    }
    Require(!IsReserved(address));
    return Residence::kPageable;
  }
  // Only mappings that adjoin count as one.
  for (const Allocation* part = allocation;; part = AllocationAt(part->address + part->size)) {
    Require(part != nullptr && (part->kind == Kind::kMapped ? part->live : part == allocation));
    if (address + size <= part->address + part->size) break;
  }
  if (allocation->on_host()) return Residence::kPinned;
  return allocation->managed() ? Residence::kManaged : Residence::kDevice;
}

bool IsUnmapped(Address address) {
  return AllocationAt(address) == nullptr && TheArenas().device.Contains(address);
}

void Charge(Device& device, Size size) {
  Require(size <= ThePlatform().device_bytes - device.used_bytes, kOutOfMemory);
  device.used_bytes += size;
}

Allocation& Allocate(Kind kind, Memory memory, Size size, Context* context) {
  const bool is_charged = IsCharged(kind, memory);
  if (is_charged) Charge(*context->device, size);
  const void* block = ArenaFor(kind, memory)->Allocate(size);
  if (block == nullptr && is_charged) context->device->used_bytes -= size;
  Require(block != nullptr, kOutOfMemory);
  const auto address = reinterpret_cast<Address>(block);
  if (is_charged) FillWithGarbageIfAsked(address, size);
  // The device's variables start as zeros.
  if (memory == Memory::kDevice && kind != Kind::kVariable)
    ThePacer().BeginLife(Range::Sized(address, size));
  return Adopt(kind, memory, address, size, context);
}

Allocation& Adopt(Kind kind, Memory memory, Address address, Size size, Context* context) {
  TheMemoryMap().Add(
      {Range::Sized(address, size), memory != Memory::kDevice, kind == Kind::kMapped});
  return All<Allocation>()[address] = {address, size, kind, memory, context, NewHandle()};
}

void Release(Allocation& allocation, Frontier& users) {
  const Address address = allocation.address;
  const Range bytes = Range::Sized(address, allocation.size);
  if (IsCharged(allocation.kind, allocation.memory)) {
    allocation.context->device->used_bytes -= allocation.size;
  }
  if (allocation.shared_file >= 0) close(allocation.shared_file);
  if (Arena* arena = ArenaFor(allocation.kind, allocation.memory)) {
    arena->Free(address);
    const auto discard = [bytes](Executor::Urgency) {
      ThePacer().EndLife(bytes);
      TheMemoryMap().Remove(bytes);
      DiscardPages(bytes.begin, RoundUp(bytes.size(), kPageBytes));
      return Executor::Progress::kDone;
    };
    TheExecutor().Add(users, CurrentThread().held, Executor::Kind::kNeverBlocks, discard);
  } else {
    TheMemoryMap().Remove(bytes);
  }
  All<Allocation>().erase(address);
}

void ReleaseAllOf(const Context& context) {
  for (auto next = All<Allocation>().begin(); next != All<Allocation>().end();) {
    Allocation& allocation = (next++)->second;
    // These belong to the device, and outlive its contexts.
    const Kind kind = allocation.kind;
    const bool lasts = kind == Kind::kPool || kind == Kind::kGraph || kind == Kind::kMapped;
    Frontier none;
    if (allocation.context == &context && !lasts) Release(allocation, none);
  }
}

// It waits for the work that might use the memory, as a GPU does in practice.
void Free(const Allocation& allocation) {
  const Address address = allocation.address;
  const Kind kind = allocation.kind;
  const bool is_ordered = kind == Kind::kPool || kind == Kind::kGraph;
  RequireSafeDuringCapture();
  if (!is_ordered) Await(allocation.context->all_work);
  Allocation& still_there = FindAllocation(address, {kind});
  Frontier users = still_there.context->all_work;
  (is_ordered ? ReleaseOrdered : Release)(still_there, users);
}

void AllocatePlain(Address* address, Size size, Memory memory, unsigned flags) {
  Given(address) = 0;
  RequireSafeDuringCapture();
  if (size == 0) return;
  Allocation& allocation = Allocate(Kind::kPlain, memory, size, &CurrentContext());
  allocation.flags = flags;
  *address = allocation.address;
}

void AllocateOnDevice(Address* address, Size size) {
  AllocatePlain(address, size, Memory::kDevice);
}

void AllocatePitched(Address* address, Size* pitch, Size width, Size height) {
  Given(pitch) = RoundUp(width, ThePlatform().pitch_bytes);
  Size size = 0;
  Require(*pitch >= width && !__builtin_mul_overflow(*pitch, height, &size), kOutOfMemory);
  AllocateOnDevice(address, size);
}

void Register(Address address, Size size, unsigned flags) {
  Require(address != 0 && address + size > address);
  RequireSafeDuringCapture();
  const Allocation* other = AllocationIn(address, size);
  Require(other == nullptr || other->kind == Kind::kRegistered);
  Require(other == nullptr, kHostMemoryAlreadyRegistered);
  Adopt(Kind::kRegistered, Memory::kPinned, address, size, &CurrentContext()).flags = flags;
}

void Unregister(Address address) {
  Free(FindAllocation(address, {Kind::kRegistered}, kHostMemoryNotRegistered));
}

void GetAddressRange(Address* base, Size* size, Address address) {
  const Allocation* allocation = AllocationAt(address);
  Require(allocation != nullptr, kNotFound);
  if (base != nullptr) *base = allocation->address;
  if (size != nullptr) *size = allocation->size;
}

}  // namespace racecheck::virtual_gpu
