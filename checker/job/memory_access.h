// The bytes that one access touches, with who touches them and how.
//
// A program repeats the same few thousand accesses at every step. So equal ones share a
// MemoryAccess, and the rules note in it where their state for it lies, which spares them a lookup
// each.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "checker/job/buffer.h"
#include "checker/job/catalog.h"
#include "checker/order/clock.h"
#include "trace/op.h"

namespace racecheck::checker {

// Who makes an access, and how. Accesses with equal accessors race with the same things.
struct Accessor {
  SiteId site{};
  trace::Mode mode : 3 = trace::Mode::kRead;
  bool approximate : 1 = false;
  bool host_access : 1 = false;
  // Atomics of one scope commute if they have the same value here, other than 0.
  uint32_t commutes_as : 7 = 0;
  // One more than the device within which an atomic holds. 0: throughout the system.
  uint32_t scope : 20 = 0;

  bool writes() const { return mode != trace::Mode::kRead; }
  uint64_t bits() const { return std::bit_cast<uint64_t>(*this); }
  friend bool operator==(Accessor a, Accessor b) { return a.bits() == b.bits(); }
};
static_assert(sizeof(Accessor) == 8 && std::has_unique_object_representations_v<Accessor>);

inline bool AreAtomicTogether(Accessor a, Accessor b) {
  return a.mode == trace::Mode::kAtomic && b.mode == trace::Mode::kAtomic && a.scope == b.scope;
}

// Whether two unordered accesses that share a byte are a race.
inline bool Conflicts(Accessor a, Accessor b) {
  if (a.host_access && b.host_access) return false;
  const bool commute = a.commutes_as != 0 && a.commutes_as == b.commutes_as && a.scope == b.scope;
  return (a.writes() || b.writes()) && !commute;
}

// A site as one file declares it.
struct Origin {
  SiteId site{};
  bool host_access = false;
};

struct ShadowCell;
struct ShadowGroup;
struct BufferUses;

// Where the rules' state for one access lies. All of it can be found again, so it is no part of the
// access's value, and a rule may fill it in through a const access.
struct LookupCache {
  uint64_t shadow_generation = 0;  // Of the Shadow that the next two point into.
  ShadowCell* shadow_cell = nullptr;
  ShadowGroup* shadow_group = nullptr;
  BufferUses* buffer_uses = nullptr;
  // If set, whatever follows this op follows writes of all the bytes.
  Stamp initialized_by;
  // While the count of tagged regions is below this, none of them overlaps it.
  uint64_t clear_of_tags_until = 0;
};

// Never empty. An approximate access that had to be clipped is several.
struct MemoryAccess : Counted {
  bool leaves_buffer = false;
  bool may_be_uninitialized = false;
  bool returns_old_value = false;  // For an atomic.
  Accessor accessor;
  uint64_t tag = 0;
  uint32_t float_addends = 0;  // For a floating-point atomic ADD.

  mutable LookupCache cache;
  Shared<Buffer> buffer;  // Null for a raw address.
  SpaceId space;
  geometry::Region region;
};

// Copies share one list, since each launch of a graph copies those of all its ops.
class MemoryAccesses {
 public:
  using List = std::vector<Shared<MemoryAccess>>;

  class Iterator {
   public:
    explicit Iterator(const Shared<MemoryAccess>* at) : at_(at) {}
    const MemoryAccess& operator*() const { return **at_; }
    void operator++() { ++at_; }
    bool operator==(const Iterator&) const = default;

   private:
    const Shared<MemoryAccess>* at_;
  };

  Iterator begin() const { return Iterator(items_.data()); }
  Iterator end() const { return Iterator(items_.data() + items_.size()); }
  bool empty() const { return items_.empty(); }

  // These two fetch into the cache what a copy, and then a walk, will look at.
  void PrefetchList() const {
    __builtin_prefetch(owner_.get());
    __builtin_prefetch(items_.data());
  }
  void PrefetchEach() const {
    for (const MemoryAccess& access : *this) {
      __builtin_prefetch(&access);
      __builtin_prefetch(&access.cache.initialized_by.slot);
    }
  }

  // Replaces the contents with what `fill` adds to an empty list.
  template <class Fill>
  [[gnu::always_inline]] void Assign(Fill fill) {
    if (!owner_ || owner_->references > 1) owner_ = Shared<Owner>(new Owner);
    owner_->list.clear();
    fill(owner_->list);
    items_ = owner_->list;
  }

 private:
  struct Owner : Counted {
    List list;
  };

  std::span<const Shared<MemoryAccess>> items_;
  Shared<Owner> owner_;
};

// Makes the accesses of one process, and remembers a bounded number of recent ones.
class AccessCache {
 public:
  // `addresses` is the space of an access with no buffer.
  explicit AccessCache(SpaceId addresses = {}) : addresses_(addresses), recent_(kFewestRecent) {}

  [[gnu::flatten]] void Append(const trace::Access& listed, Origin origin, Buffer* buffer,
                               MemoryAccesses::List& accesses) {
    const Key key{buffer, listed.offset, listed.size, listed.tag,
                  uint64_t{Raw(origin.site)} << 32 | listed.dimensions.size() << 16 |
                      uint64_t{origin.host_access} << 9 | uint64_t{listed.approximate} << 8 |
                      static_cast<uint8_t>(listed.mode)};
    const size_t index = IndexOf(key);
    const Recent& recent = recent_[index];
    if (recent.key == key && (listed.dimensions.empty() || HasDimensions(recent, listed))) {
      accesses.push_back(recent.access);
    } else {
      Make(listed, origin, key, index, accesses);
    }
  }

 private:
  static constexpr size_t kFewestRecent = 64;
  static constexpr size_t kMostRecent = 1 << 14;

  struct Key {
    Buffer* buffer = nullptr;
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t tag = 0;
    uint64_t rest = 0;  // Never 0 for an access, which has a mode.

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct Recent {
    Key key;
    Shared<MemoryAccess> access;  // Keeps the key's buffer from being replaced at its address.
    std::array<trace::Dimension, 2> dimensions;
  };

  static size_t Hash(const Key& key) {
    const uint64_t place =
        (key.buffer != nullptr ? key.buffer->place_hash : 0) + key.offset * 0x9e3779b1;
    return (place + (key.rest ^ key.rest >> 29) + (key.size << 20)) * 0x9e3779b97f4a7c15 >> 32;
  }
  size_t IndexOf(const Key& key) const { return Hash(key) >> 16 & (recent_.size() - 1); }
  static bool HasDimensions(const Recent& recent, const trace::Access& listed);
  static bool Adapt(Recent& recent, const Key& key, const trace::Access& listed);
  bool MissedBefore(const Key& key, const trace::Access& listed);
  [[gnu::noinline]] void Make(const trace::Access& listed, Origin origin, const Key& key,
                              size_t index, MemoryAccesses::List& accesses);

  SpaceId addresses_;
  std::vector<Recent> recent_;  // A key is at its index, or else in the other place of that pair.
  // Traces of the keys that missed. A key pushes another out only at its second miss, and the table
  // grows only if such keys are common, so accesses that never recur cost it nothing.
  std::vector<uint16_t> missed_;
  size_t misses_ = 0;
  size_t second_misses_ = 0;
};

}  // namespace racecheck::checker
