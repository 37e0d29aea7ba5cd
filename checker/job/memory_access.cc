#include "checker/job/memory_access.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

bool IsFloat(int32_t type) {
  return type == v1::F16 || type == v1::BF16 || type == v1::F32 || type == v1::F64 ||
         type == v1::F8_E4M3 || type == v1::F8_E5M2;
}

bool IsInteger(int32_t type) { return type >= v1::I8 && type <= v1::U64; }

bool Commutes(const trace::Atomic& atomic) {
  if (atomic.returns) return false;
  switch (atomic.op) {
    case v1::MIN:
    case v1::MAX:
    case v1::AND:
    case v1::OR:
    case v1::XOR:
      return IsInteger(atomic.type) || IsFloat(atomic.type);
    case v1::ADD:
    case v1::MUL:
      return IsInteger(atomic.type);
    default:
      return false;
  }
}

Shared<MemoryAccess> Describe(const trace::Access& listed, Origin origin, Buffer* buffer,
                              geometry::Region&& region) {
  Shared<MemoryAccess> made(new MemoryAccess);
  MemoryAccess& access = *made;
  access.accessor = Accessor{origin.site, listed.mode, listed.approximate, origin.host_access};
  access.tag = listed.tag;
  access.region = std::move(region);
  if (listed.mode == trace::Mode::kAtomic) {
    const trace::Atomic& atomic = listed.atomic;
    static_assert(v1::XOR < 8 && v1::DataType_MAX < 16, "Accessor::commutes_as has 7 bits");
    if (Commutes(atomic)) access.accessor.commutes_as = atomic.op << 4 | atomic.type;
    if (atomic.device) access.accessor.scope = *atomic.device + 1;
    access.returns_old_value = atomic.returns;
    if (atomic.op == v1::ADD && IsFloat(atomic.type)) access.float_addends = atomic.addends;
  }
  if (buffer == nullptr) return made;
  const BufferInfo& info = buffer->info;
  access.buffer = Shared<Buffer>(buffer);
  access.space = buffer->space;
  access.may_be_uninitialized = buffer->uninitialized;
  access.leaves_buffer =
      access.region.start < info.base || access.region.end() > info.base + info.size;
  return made;
}

}  // namespace

bool AccessCache::HasDimensions(const Recent& recent, const trace::Access& listed) {
  const auto same = [](const trace::Dimension& a, const trace::Dimension& b) {
    return a.count == b.count && a.stride_bytes == b.stride_bytes;
  };
  return std::equal(listed.dimensions.begin(), listed.dimensions.end(), recent.dimensions.begin(),
                    same);
}

bool AccessCache::MissedBefore(const Key& key, const trace::Access& listed) {
  if (++misses_ < kFewestRecent && missed_.empty()) return true;
  missed_.resize(kMostRecent);
  const size_t hash = Hash(key);
  const uint64_t rows = listed.dimensions.empty() ? 0 : listed.dimensions.back().count;
  const auto trace = static_cast<uint16_t>(hash + rows);
  const bool again = std::exchange(missed_[hash >> 16 & (kMostRecent - 1)], trace) == trace;
  second_misses_ += again ? 1 : 0;
  return again;
}

// A state that is tagged with its step differs from the last in nothing else, and so does an access
// of the next block that an allocator puts in one place. Most of what the rules have noted holds.
bool AccessCache::Adapt(Recent& recent, const Key& key, const trace::Access& listed) {
  Buffer* const old = recent.key.buffer;
  if (Key{old, key.offset, key.size, recent.key.tag, key.rest} != recent.key ||
      !HasDimensions(recent, listed)) {
    return false;
  }
  if (old != key.buffer &&
      (old == nullptr || key.buffer == nullptr || old->space.number != key.buffer->space.number ||
       old->info.base != key.buffer->info.base || old->info.size != key.buffer->info.size)) {
    return false;
  }
  if (recent.key == key) return true;
  if (recent.access->references > 1) {
    recent.access = Shared<MemoryAccess>(new MemoryAccess(*recent.access));
    recent.access->references = 1;
  }
  MemoryAccess& access = *recent.access;
  access.tag = key.tag;
  if (old != key.buffer) {
    access.buffer = Shared<Buffer>(key.buffer);
    access.may_be_uninitialized = key.buffer->uninitialized;
    access.cache.buffer_uses = nullptr;
    access.cache.initialized_by = {};
  }
  recent.key = key;
  return true;
}

void AccessCache::Make(const trace::Access& listed, Origin origin, const Key& key, size_t index,
                       MemoryAccesses::List& accesses) {
  for (const size_t place : {index, index ^ 1}) {
    if (Adapt(recent_[place], key, listed)) return accesses.push_back(recent_[place].access);
  }
  Recent& recent = recent_[recent_[index].access && !recent_[index ^ 1].access ? index ^ 1 : index];

  const geometry::Address base = key.buffer != nullptr ? key.buffer->info.base : 0;
  std::optional<geometry::Region> region =
      geometry::Region::Of(base + listed.offset, listed.size, listed.dimensions);
  if (!region) return;
  Shared<MemoryAccess> whole = Describe(listed, origin, key.buffer, std::move(*region));
  if (key.buffer == nullptr) {
    whole->space = addresses_;
  } else if (listed.approximate && whole->leaves_buffer) {
    for (geometry::Region& piece :
         geometry::Clip(whole->region, base, base + key.buffer->info.size)) {
      accesses.push_back(Describe(listed, origin, key.buffer, std::move(piece)));
    }
    return;
  }
  accesses.push_back(std::move(whole));

  // The key tells neither atomics nor further dimensions apart.
  if (listed.mode == trace::Mode::kAtomic || listed.dimensions.size() > recent.dimensions.size())
    return;
  if (recent.access && !MissedBefore(key, listed)) return;
  recent.key = key;
  recent.access = accesses.back();
  std::ranges::copy(listed.dimensions, recent.dimensions.begin());
  if (second_misses_ <= recent_.size()) return;
  if (4 * second_misses_ > misses_ && recent_.size() < kMostRecent) {
    recent_ = std::vector<Recent>(4 * recent_.size());
  }
  misses_ = second_misses_ = 0;
}

}  // namespace racecheck::checker
