// Stream-ordered allocation. A pool holds no memory of its own: every allocation is a new block.
#include <algorithm>
#include <cstring>
#include <span>
#include <tuple>

#include "virtual/device/memory.h"

namespace racecheck::virtual_gpu {
namespace {

using AllocationType = PoolProperties::AllocationType;

constexpr int kReadWrite = 3;

// The first three are ints that start as 1, and the rest have 64 bits.
enum Attribute : int {
  kFollowsEvents = 1,
  kIsOpportunistic,
  kAddsDependencies,
  kReleaseThreshold,
  kReservedNow,
  kReservedAtMost,
  kUsedNow,
  kUsedAtMost,
};

// The default and the current pool of one kind of memory at one location.
struct PoolChoice {
  Handle default_pool = 0;
  Handle pool = 0;
};

PoolChoice& ChoiceAt(const Location& location, AllocationType type = PoolProperties::kPinned) {
  static auto& choices = *new std::map<std::tuple<int, int, int>, PoolChoice>;
  PoolChoice& choice = choices[{type, location.type, location.id}];
  if (choice.default_pool == 0) {
    const PoolProperties properties = {type, 0, location};
    CreatePool(&choice.default_pool, &properties);
    Find<Pool>(choice.default_pool).is_default = true;
  }
  if (!All<Pool>().contains(choice.pool)) choice.pool = choice.default_pool;
  return choice;
}

// What is reserved is what is used. A negated count takes bytes away.
void AddUse(Pool& pool, std::uint64_t bytes) {
  const std::uint64_t used = pool.attributes[kUsedNow] += bytes;
  pool.attributes[kReservedNow] = used;
  for (const int most : {kUsedAtMost, kReservedAtMost}) {
    pool.attributes[most] = std::max(pool.attributes[most], used);
  }
}

Size BytesOf(int attribute) {
  Require(attribute >= kFollowsEvents && attribute <= kUsedAtMost);
  return attribute < kReleaseThreshold ? sizeof(int) : sizeof(std::uint64_t);
}

}  // namespace

Device& DeviceOf(const Location& location, AllocationType type) {
  Require(location.type != Location::kNowhere && type != PoolProperties::kInvalid);
  if (location.type != Location::kDevice || type != PoolProperties::kPinned) {
    Unmodelled("for host or managed memory");
  }
  return FindDevice(location.id);
}

void AllocateOrdered(api::AllocateWork& work, Device& device, bool for_graph) {
  Pool& pool =
      Find<Pool>(work.pool != 0 ? work.pool : ChoiceAt({Location::kDevice, device.ordinal}).pool);
  const Size size = work.record.size;
  const Size limit = pool.properties.most_bytes;
  Require(!pool.imported);
  Require(for_graph || limit == 0 || size <= limit - pool.attributes[kUsedNow], kOutOfMemory);
  Allocation& allocation = Allocate(for_graph ? Allocation::Kind::kGraph : Allocation::Kind::kPool,
                                    work.record.memory, size, &PrimaryContext(*pool.device));
  allocation.live = false;
  if (!for_graph) {
    allocation.owner = pool.handle;
    AddUse(pool, size);
  }
  *work.result = work.record.address = allocation.address;
  work.device = pool.device->ordinal;
}

void ReleaseOrdered(Allocation& allocation, Frontier& users) {
  if (allocation.kind == Allocation::Kind::kGraph) {
    allocation.live = false;
    return;
  }
  if (Pool* pool = FindIfAny<Pool>(allocation.owner)) AddUse(*pool, -allocation.size);
  Release(allocation, users);
}

void GetDefaultPool(Handle* pool, int device) {
  Given(pool) = ChoiceAt({Location::kDevice, device}).default_pool;
}
void GetPool(Handle* pool, int device) { Given(pool) = ChoiceAt({Location::kDevice, device}).pool; }

void SetPool(int device, Handle pool) {
  const Location location = {Location::kDevice, device};
  Require(Find<Pool>(pool).device == &FindDevice(device));
  SetPoolAt(&location, PoolProperties::kPinned, pool);
}

void GetDefaultPoolAt(Handle* pool, const Location* location, AllocationType type) {
  Given(pool) = ChoiceAt(Given(location), type).default_pool;
}

void GetPoolAt(Handle* pool, const Location* location, AllocationType type) {
  Given(pool) = ChoiceAt(Given(location), type).pool;
}

void SetPoolAt(const Location* location, AllocationType type, Handle pool) {
  PoolChoice& choice = ChoiceAt(Given(location), type);
  Require(Find<Pool>(pool).properties.memory() ==
          Find<Pool>(choice.default_pool).properties.memory());
  choice.pool = pool;
}

void CreatePool(Handle* pool, const PoolProperties* properties) {
  const Location location = Given(properties).location;
  // Only managed memory may have no location.
  Require(pool != nullptr && properties->allocation_type != PoolProperties::kInvalid &&
          (location.type != Location::kNowhere || properties->memory() == log::Memory::kManaged));
  Device& device = location.type == Location::kDevice ? FindDevice(location.id) : CurrentDevice();
  auto& made = Create<Pool>();
  made.device = &device;
  made.properties = *properties;
  made.attributes = {{kFollowsEvents, 1}, {kIsOpportunistic, 1}, {kAddsDependencies, 1}};
  made.access[device.ordinal] = kReadWrite;
  *pool = made.handle;
}

void DestroyPool(Handle pool) {
  Require(!Find<Pool>(pool).is_default);
  All<Pool>().erase(pool);
}

void TrimPool(Handle pool) { Find<Pool>(pool); }

void GetPoolAttribute(Handle pool, int attribute, void* value) {
  Require(value != nullptr);
  std::memcpy(value, &Find<Pool>(pool).attributes[attribute], BytesOf(attribute));
}

void SetPoolAttribute(Handle pool, int attribute, const void* value) {
  Require(value != nullptr && attribute != kReservedNow && attribute != kUsedNow);
  std::memcpy(&Find<Pool>(pool).attributes[attribute], value, BytesOf(attribute));
  AddUse(Find<Pool>(pool), 0);
}

void SetPoolAccess(Handle pool, const AccessRights* rights, Size count) {
  Require(rights != nullptr || count == 0);
  for (const auto& [location, flags] : std::span(rights, count)) {
    Find<Pool>(pool).access[DeviceOf(location).ordinal] = flags;
  }
}

void GetPoolAccess(int* flags, Handle pool, const Location* location) {
  Given(flags) = Find<Pool>(pool).access[DeviceOf(Given(location)).ordinal];
}

}  // namespace racecheck::virtual_gpu
