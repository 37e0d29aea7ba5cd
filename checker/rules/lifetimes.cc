#include "checker/rules/lifetimes.h"

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <span>

#include "checker/order/prefetch.h"
#include "checker/order/stamp_sets.h"

namespace racecheck::checker {
namespace {

struct Boundary {
  SiteId site{};
  Stamp op;
};

}  // namespace

struct BufferUses {
  // Copies of what a use is checked against, since the buffer's own are seldom in the cache.
  std::optional<Stamp> alloc;
  bool freed = false;

  LatestOps latest;
  Stamp first;
  Accessor accessor;
};

namespace {

class Life : public Buffer::State {
 public:
  static constexpr Buffer::Topic kTopic = Buffer::Topic::kLifetime;

  // It never moves.
  BufferUses& UsesBy(Accessor accessor) {
    for (BufferUses& uses : near()) {
      if (uses.accessor == accessor) return uses;
    }
    BufferUses& uses = near_count_ < near_.size() ? near_[near_count_++] : far_[accessor.bits()];
    uses.accessor = accessor;
    CopyTo(uses);
    return uses;
  }

  template <class Visit>
  void ForEachAccessor(Visit visit) {
    for (BufferUses& uses : near()) visit(uses);
    for (auto& [accessor, uses] : far_) visit(uses);
  }

  void CopyTo(BufferUses& to) const {
    if (alloc) to.alloc = alloc->op;
    to.freed = free.has_value();
  }

  std::optional<Boundary> alloc;
  std::optional<Boundary> free;

 private:
  std::span<BufferUses> near() { return {near_.data(), near_count_}; }

  // Most blocks of an allocator have a writer and a few readers.
  size_t near_count_ = 0;
  std::array<BufferUses, 4> near_;
  std::map<uint64_t, BufferUses> far_;  // By the bits of their accessor.
};

// The access has a buffer.
[[gnu::always_inline]] inline BufferUses& UsesOf(const MemoryAccess& access) {
  if (access.cache.buffer_uses == nullptr) {
    access.cache.buffer_uses = &access.buffer->Get<Life>().UsesBy(access.accessor);
  }
  return *access.cache.buffer_uses;
}

[[gnu::always_inline]] inline void Record(BufferUses& uses, Order& order) {
  if (uses.latest.empty()) uses.first = order.stamp();
  uses.latest.AddCurrent(order);
}

// Records the task's uses up to the first that is not plainly sound, and says whether that was all.
// Recording a use does not change which faults a task without an alloc or a free has.
bool RecordSoundUses(const Task& task, Order& order) {
  for (const MemoryAccess& access : task.accesses) {
    if (access.cache.buffer_uses == nullptr && !access.buffer) continue;
    BufferUses& uses = UsesOf(access);
    if (uses.freed || (uses.alloc && !order.Covers(*uses.alloc))) return false;
    Record(uses, order);
  }
  return true;
}

}  // namespace

std::vector<LifetimeFault> FindLifetimeFaults(const Task& task, Order& order) {
  std::vector<LifetimeFault> faults;
  if (task.buffer) {
    // An alloc precedes nothing that ran before it; a free has to follow all of that.
    const bool frees = task.action == trace::Action::kFree;
    task.buffer->Get<Life>().ForEachAccessor([&](BufferUses& uses) {
      const std::optional<Stamp> use = frees ? uses.latest.FindUnordered(order) : uses.first;
      if (!use) return;
      faults.push_back({frees ? Kind::kUseAfterFree : Kind::kUseBeforeAlloc, task.buffer.get(),
                        uses.accessor, *use, task.op.site, order.stamp()});
    });
  }
  for (const MemoryAccess& use : task.accesses) {
    if (!use.buffer) continue;
    const auto add = [&](Kind kind, const Boundary& boundary) {
      faults.push_back(
          {kind, use.buffer.get(), use.accessor, order.stamp(), boundary.site, boundary.op});
    };
    const Life& life = use.buffer->Get<Life>();
    if (life.alloc && !order.Covers(life.alloc->op)) add(Kind::kUseBeforeAlloc, *life.alloc);
    if (life.free) add(Kind::kUseAfterFree, *life.free);
  }
  return faults;
}

void RecordLifetimes(const Task& task, Order& order) {
  for (const MemoryAccess& use : task.accesses) {
    if (use.buffer) Record(UsesOf(use), order);
  }
  if (!task.buffer) return;
  Life& life = task.buffer->Get<Life>();
  (task.action == trace::Action::kFree ? life.free : life.alloc) = {task.op.site, order.stamp()};
  life.ForEachAccessor([&](BufferUses& uses) { life.CopyTo(uses); });
}

void PrefetchLifetime(const MemoryAccess& access) { PrefetchWhole(access.cache.buffer_uses); }

void CheckLifetimes(const Task& task, Order& order, Findings& findings) {
  if (!task.buffer && RecordSoundUses(task, order)) return;
  for (const LifetimeFault& fault : FindLifetimeFaults(task, order)) {
    const Doubt doubt = fault.accessor.approximate ? Doubt::kApproximate : Doubt::kNone;
    Witness* witness = findings.Add(fault.key(), order.time(), doubt);
    if (witness == nullptr) continue;
    witness->parties = {
        Party::Earlier(fault.accessor.site, fault.use.time, Role(fault.accessor.mode)),
        Party::Earlier(fault.boundary_site, fault.boundary.time,
                       fault.kind == Kind::kUseAfterFree ? "free" : "alloc")};
    witness->parties.front().buffer = fault.buffer->info;
    witness->ordered_wrongly =
        order.Precedes(fault.kind == Kind::kUseAfterFree ? fault.boundary : fault.use);
  }
  RecordLifetimes(task, order);
}

}  // namespace racecheck::checker
