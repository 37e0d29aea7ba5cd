// Gives each live id of one kind a small index, and remembers which ids were released.
//
// Ids mostly count upward, so a lookup is one read at the id's low bits; ids that collide go to a
// hash table. Memory follows the most ids ever live at once plus the runs of consecutive released
// ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "trace/op.h"

namespace racecheck::trace {

class IntervalSet {
 public:
  bool Contains(uint64_t value) const { return value <= highest_ && Search(value); }
  // `value` must be new.
  void Insert(uint64_t value);
  size_t runs() const { return last_by_first_.size(); }

 private:
  bool Search(uint64_t value) const;

  absl::btree_map<uint64_t, uint64_t> last_by_first_;
  uint64_t highest_ = 0;
};

// Methods throw when the trace breaks a rule; see invalid.h.
template <class Index>
class IdTable {
 public:
  static constexpr Index kNoIndex{UINT32_MAX};

  // `noun` is what messages call such an id.
  explicit IdTable(const char* noun) : noun_(noun) {}

  // kNoIndex unless the id is live.
  Index Find(uint64_t id) const {
    const Slot& slot = slots_[id & mask_];
    if (slot.id == id) [[likely]] {
      return slot.index;
    }
    return collided_.empty() ? kNoIndex : FindCollided(id);
  }

  // For an id that must be live.
  Index Get(uint64_t id) const {
    const Index index = Find(id);
    if (index == kNoIndex) RejectNotLive(id);
    return index;
  }

  // For an id that must be new.
  Index Declare(uint64_t id);

  // For kinds that need no declaration, such as events.
  Index Name(uint64_t id) {
    const Index index = Find(id);
    return index != kNoIndex ? index : Add(id);
  }

  // Returns the index that becomes free, or kNoIndex if the id was never named.
  Index Release(uint64_t id);

  bool IsReleased(uint64_t id) const { return released_.Contains(id); }
  bool WasDeclared(uint64_t id) const { return Find(id) != kNoIndex || IsReleased(id); }
  [[noreturn]] void RejectNotLive(uint64_t id) const;

  // Whoever depends on some ids staying live watches them, and looks again when the count moves.
  void Watch(Index index) { watched_[static_cast<uint32_t>(index)] = true; }
  uint64_t watched_releases() const { return watched_releases_; }

  // One more than the highest index so far.
  size_t size() const { return watched_.size(); }

 private:
  struct Slot {
    uint64_t id = 0;
    Index index = kNoIndex;
  };

  Index FindCollided(uint64_t id) const;
  void Grow();
  Index Add(uint64_t id);

  const char* noun_;
  uint64_t mask_ = 0;
  std::vector<Slot> slots_ = {Slot()};  // A live id is here or in `collided_`, never in both.
  absl::flat_hash_map<uint64_t, Index> collided_;
  std::vector<Index> free_;
  std::vector<bool> watched_;  // By index.
  uint64_t watched_releases_ = 0;
  IntervalSet released_;
};

}  // namespace racecheck::trace
