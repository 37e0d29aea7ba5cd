#include "capture/lower/memory/lifetimes.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::lower {
namespace {

using Origin = Allocation::Origin;

Op WriteAll(const Allocation& allocation, SiteId site) {
  return {.site = site,
          .accesses = {{.mode = Mode::kWrite,
                        .buffer = allocation.buffer,
                        .size_bytes = allocation.range.size()}}};
}

bool IsFabricHandle(const log::Record& share) {
  constexpr size_t kFabricHandleBytes = 64;
  return share.As<log::Share>().what == log::Share::kPhysical &&
         share.tail.size() == kFabricHandleBytes;
}

}  // namespace

void Lifetimes::Allocate(const Caller& caller, const log::Record& record) {
  const auto allocate = record.As<log::Allocate>();
  const uint32_t device = streams_.devices().NumberOf(record.header.device);
  if (allocate.size == 0) return;
  const Range range = Range::Sized(allocate.address, allocate.size);
  const bool on_device = allocate.memory == log::Memory::kDevice;
  memory_.contents.Forget(range);
  memory_.space.Add(
      {.range = range,
       .memory = allocate.memory,
       .origin = allocate.registered ? Origin::kRegistered : Origin::kOrdinary,
       .device = on_device ? std::optional(device) : std::nullopt,
       .second_address = allocate.device_address == range.begin ? 0 : allocate.device_address},
      {.site = caller.site});
}

Op Lifetimes::End(Allocation& allocation, SiteId site) {
  const BufferId buffer = allocation.buffer;
  memory_.contents.Forget(allocation.range);
  memory_.space.Free(allocation);
  if (const auto exported = exported_.extract(buffer)) {  // I1
    for (const auto& end_import : std::exchange(exported.mapped()->on_free, {})) end_import();
  }
  return {.site = site, .action = capture::Free{buffer}};
}

void Lifetimes::FreeOnceIdle(const Caller& caller, Allocation& allocation) {
  Op join = {.site = caller.site, .join = streams_.AllQueues(), .incidental = true};
  if (join.join.empty()) return streams_.threads().Add(caller, End(allocation, caller.site));
  if (frees_ == QueueId{}) {
    frees_ = out_.AddQueue({{.given = "(frees)"}, allocation.device.value_or(0)});
  }
  for (Op op : {std::move(join), End(allocation, caller.site)}) {
    op.queue = frees_;
    op.issuer = caller.queue;
    out_.Add(op);
  }
}

void Lifetimes::Free(const Caller& caller, const log::Record& record) {
  const uint64_t address = record.As<log::Free>().address;
  const log::Vendor vendor = record.header.vendor;
  Context& current = streams_.ContextOf(record);
  Allocation* allocation = memory_.space.At(address);
  if (allocation == nullptr) return;
  const bool is_hip = vendor == log::Vendor::kHip;
  if (!is_hip && allocation->origin == Origin::kPool) {  // M3
    for (Op& op : FreeAsync(address, caller.site).ops)
      streams_.threads().Add(caller, std::move(op));
    return;
  }
  if (is_hip || allocation->origin == Origin::kOrdinary) {  // M2, M4, H2
    const uint32_t device = allocation->device.value_or(current.device);
    Context& owner = device == current.device ? current : streams_.ContextOf(vendor, device, 0);
    streams_.Synchronize(caller, owner, Order::kIncidental);
  }
  FreeOnceIdle(caller, *allocation);
}

Task Lifetimes::AllocateAsync(const log::AllocateAsync& allocate, uint32_t device, SiteId site) {
  Task task;
  // A graph that frees on launch what its last launch left (G11).
  if (Allocation* left = memory_.space.At(allocate.address);
      left && left->origin == Origin::kPool) {
    task.ops.push_back(End(*left, site));
  }
  const Range range = Range::Sized(allocate.address, allocate.size);
  memory_.contents.Forget(range);
  const bool on_device = allocate.memory == log::Memory::kDevice;
  const auto allocation =
      memory_.space.Add({.range = range,
                         .memory = allocate.memory,
                         .origin = Origin::kPool,
                         .device = on_device ? std::optional(device) : std::nullopt},
                        {.site = site});
  task.ops.push_back({.site = site, .action = capture::Alloc{allocation->buffer}});  // M5
  // Another process's uses must lie between a pool pointer's allocation and its free (I3). No op
  // can say that across processes, so both then count as writes of all of it.
  if (facts_.exports_pool_memory) task.ops.push_back(WriteAll(*allocation, site));
  return task;
}

Task Lifetimes::FreeAsync(uint64_t address, SiteId site) {
  Allocation* allocation = memory_.space.At(address);
  if (allocation == nullptr) return {.ops = {{site}}};
  Task task;
  if (exported_.contains(allocation->buffer)) task.ops.push_back(WriteAll(*allocation, site));
  task.ops.push_back(End(*allocation, site));  // M6
  return task;
}

void Lifetimes::Map(const Caller& caller, const log::Record& record) {
  const auto map = record.As<log::Map>();
  const Range range = Range::Sized(map.address, map.size);
  if (map.what == log::Map::kUnmap) {                 // V3
    if (record.header.vendor == log::Vendor::kHip) {  // H15
      streams_.Synchronize(caller, streams_.ContextOf(record).streams.front(), Order::kIncidental);
    }
    for (Allocation* mapping : memory_.space.Within(range, AddressSpace::Accessor::kHost)) {
      if (!mapping->freed) streams_.threads().Add(caller, End(*mapping, caller.site));
    }
    return;
  }
  std::shared_ptr<Backing>& backing = physical_[map.handle];
  if (map.what == log::Map::kCreate || !backing) {
    backing = std::make_shared<Backing>(Backing{{keys_.New("memory")}, map.size});
    if (map.device >= 0) backing->device = streams_.devices().NumberOf(map.device);
  }
  if (map.what != log::Map::kMap) return;
  memory_.contents.Forget(range);
  backing->mappings.push_back(  // V1
      memory_.space.Add({.range = range,
                         .memory = backing->device ? log::Memory::kDevice : log::Memory::kPinned,
                         .origin = Origin::kMapping,
                         .device = backing->device},
                        {.site = caller.site}, Shared{backing->place.key, map.offset}));
  if (backing->mappings.size() == 1 && !backing->is_shared) return;
  std::erase_if(backing->mappings, [](const auto& mapping) { return mapping.expired(); });
  for (const auto& mapping : backing->mappings) mapping.lock()->aliased = true;
  memory_.contents.ForgetValues(kEverywhere);
}

// Only a fabric handle means the same on every node.
std::string Lifetimes::KeyOf(const log::Record& share) const {
  const std::string bytes(share.tail);
  return IsFabricHandle(share) ? "fabric " + bytes : absl::StrCat(node_, " ", bytes);
}

bool Lifetimes::AwaitsExport(const log::Record& share) const {
  return IsFabricHandle(share) && share.As<log::Share>().imported != 0 &&
         !exports_.contains(KeyOf(share));
}

void Lifetimes::Share(const Caller& caller, const log::Record& record, SiteId exporters_free) {
  const auto share = record.As<log::Share>();
  std::shared_ptr<Backing>& backing = exports_[KeyOf(record)];
  if (share.imported) {
    if (!backing) {
      remarks_.Gap("{} opens memory of a process that was not traced", caller.site);
      backing = std::make_shared<Backing>(Backing{{keys_.New("memory")}, share.size, 0, true});
    }
    if (share.what == log::Share::kPhysical) physical_[share.handle] = backing;
    if (share.what != log::Share::kPhysical) Import(caller, share, *backing, exporters_free);
    return;
  }
  memory_.contents.ForgetValues(kEverywhere);
  if (share.what == log::Share::kPhysical) {
    if (!physical_.contains(share.handle)) return;
    backing = physical_[share.handle];
  } else {
    Allocation* allocation = memory_.space.At(share.handle);
    if (allocation == nullptr) return;
    allocation->aliased = true;
    std::shared_ptr<Backing>& own = exported_[allocation->buffer];
    if (!own) {
      own = std::make_shared<Backing>(Backing{memory_.space.MakeShared(*allocation),
                                              allocation->range.size(), allocation->device});
    }
    backing = own;
  }
  backing->is_shared = true;
  for (const auto& mapping : backing->mappings) {
    if (!mapping.expired()) mapping.lock()->aliased = true;
  }
}

void Lifetimes::ShareFile(const log::HostMemory& memory) {
  Allocation* allocation = memory_.space.At(memory.address);
  // A driver maps its own pinned blocks from a device file, at offsets that mean nothing.
  if (allocation == nullptr || allocation->origin != Origin::kRegistered) return;
  std::shared_ptr<Backing>& file = exports_[absl::StrCat(node_, " file ", memory.file)];
  if (!file) file = std::make_shared<Backing>(Backing{{keys_.New("memory")}});
  allocation->aliased = true;
  out_.declarations().Revise(allocation->buffer).place = {file->place.key,
                                                          memory.file_offset};  // I4
}

void Lifetimes::Import(const Caller& caller, const log::Share& share, Backing& backing,
                       SiteId exporters_free) {
  if (memory_.space.At(share.handle) != nullptr) return;  // Opened twice.
  const bool is_pool = share.what == log::Share::kPoolMemory;
  const Range range = Range::Sized(share.handle, backing.size);
  memory_.contents.Forget(range);
  const std::weak_ptr<Allocation> import =
      memory_.space.Add({.range = range,
                         .origin = is_pool ? Origin::kPool : Origin::kImport,
                         .device = backing.device,
                         .aliased = true},
                        {.site = caller.site}, backing.place);
  if (is_pool) return;
  backing.on_free.emplace_back([this, import, thread = caller.thread, exporters_free] {
    const std::shared_ptr<Allocation> open = import.lock();
    if (open && !open->freed) FreeOnceIdle(streams_.threads().Enter(thread, exporters_free), *open);
  });
}

}  // namespace racecheck::lower
