#include "checker/rules/lifetimes.h"

#include <bit>
#include <map>
#include <optional>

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
};

namespace {

struct Life : Buffer::State {
  static constexpr Buffer::Topic kTopic = Buffer::Topic::kLifetime;

  void CopyTo(BufferUses& to) const {
    if (alloc) to.alloc = alloc->op;
    to.freed = free.has_value();
  }

  std::optional<Boundary> alloc;
  std::optional<Boundary> free;
  std::map<uint64_t, BufferUses> uses;  // By the bits of their user.
};

// The footprint has a buffer.
[[gnu::always_inline]] inline BufferUses& UsesOf(const Footprint& footprint) {
  if (footprint.buffer_uses == nullptr) {
    Life& life = footprint.buffer->Get<Life>();
    footprint.buffer_uses = &life.uses[footprint.user.bits()];
    life.CopyTo(*footprint.buffer_uses);
  }
  return *footprint.buffer_uses;
}

[[gnu::always_inline]] inline void Record(BufferUses& uses, Order& order) {
  if (uses.latest.empty()) uses.first = order.stamp();
  uses.latest.AddCurrent(order);
}

// Records the task's uses up to the first that is not plainly sound, and says whether that was all.
// Recording a use does not change which faults a task without an alloc or a free has.
bool RecordSoundUses(const Task& task, Order& order) {
  for (const Footprint& footprint : task.footprints) {
    if (footprint.buffer_uses == nullptr && !footprint.buffer) continue;
    BufferUses& uses = UsesOf(footprint);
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
    for (auto& [user, uses] : task.buffer->Get<Life>().uses) {
      const std::optional<Stamp> use = frees ? uses.latest.FindUnordered(order) : uses.first;
      if (!use) continue;
      faults.push_back({frees ? Kind::kUseAfterFree : Kind::kUseBeforeAlloc, task.buffer.get(),
                        std::bit_cast<User>(user), *use, task.op.site, order.stamp()});
    }
  }
  for (const Footprint& use : task.footprints) {
    if (!use.buffer) continue;
    const auto add = [&](Kind kind, const Boundary& boundary) {
      faults.push_back(
          {kind, use.buffer.get(), use.user, order.stamp(), boundary.site, boundary.op});
    };
    const Life& life = use.buffer->Get<Life>();
    if (life.alloc && !order.Covers(life.alloc->op)) add(Kind::kUseBeforeAlloc, *life.alloc);
    if (life.free) add(Kind::kUseAfterFree, *life.free);
  }
  return faults;
}

void RecordLifetimes(const Task& task, Order& order) {
  for (const Footprint& use : task.footprints) {
    if (use.buffer) Record(UsesOf(use), order);
  }
  if (!task.buffer) return;
  Life& life = task.buffer->Get<Life>();
  (task.action == trace::Action::kFree ? life.free : life.alloc) = {task.op.site, order.stamp()};
  for (auto& [user, uses] : life.uses) life.CopyTo(uses);
}

void PrefetchLifetime(const Footprint& footprint) { PrefetchWhole(footprint.buffer_uses); }

void CheckLifetimes(const Task& task, Order& order, Findings& findings) {
  if (!task.buffer && RecordSoundUses(task, order)) return;
  for (const LifetimeFault& fault : FindLifetimeFaults(task, order)) {
    const Doubt doubt = fault.user.approximate ? Doubt::kApproximate : Doubt::kNone;
    Witness* witness = findings.Add(fault.key(), SeverityOf(doubt), order.time());
    if (witness == nullptr) continue;
    witness->parties = {Party::Earlier(fault.user.site, fault.use.time, Role(fault.user.mode)),
                        Party::Earlier(fault.boundary_site, fault.boundary.time,
                                       fault.kind == Kind::kUseAfterFree ? "free" : "alloc")};
    witness->parties.front().buffer = fault.buffer->info;
    witness->doubt = doubt;
    if (fault.kind == Kind::kUseAfterFree && order.Precedes(fault.boundary)) {
      witness->details = {"the use comes after the free in every schedule"};
    } else if (fault.kind == Kind::kUseBeforeAlloc && order.Precedes(fault.use)) {
      witness->details = {"the use comes before the alloc in every schedule"};
    }
  }
  RecordLifetimes(task, order);
}

}  // namespace racecheck::checker
