#include "ptx/execute/races/monitor.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/dcheck.h"
#include "ptx/execute/cluster.h"

namespace racecheck::execute {
namespace {

using Mode = AccessKind::Mode;

Accessor::Reach ReachOf(const AccessKind& kind) {
  if (!kind.is_strong()) return Accessor::kWeak;
  if (kind.scope == Scope::kBlock) return Accessor::kBlock;
  if (kind.scope == Scope::kCluster) return Accessor::kCluster;
  const bool stores = kind.mode == Mode::kWrite && kind.strength == AccessKind::Strength::kVolatile;
  return stores || kind.is_data ? Accessor::kVolatile : Accessor::kDevice;
}

// A wider one is hashed.
uint64_t ValueAt(const std::byte* place, uint32_t size) {
  std::array<uint64_t, 4> words = {};
  DCHECK(size <= sizeof words);
  std::memcpy(words.data(), place, size);
  return words[0] + 0x9e37'79b9'7f4a'7c15 * (words[1] + 31 * words[2] + 961 * words[3]);
}

// Calls visit(lane, size) for each run of lanes whose bytes follow each other.
template <typename Visit>
void ForEachRun(const Touch& touch, const Visit& visit) {
  if (touch.is_contiguous) return visit(0, kLanes * touch.size);
  for (Mask lanes = touch.lanes; lanes != 0;) {
    const uint32_t first = std::countr_zero(lanes);
    uint64_t end = touch.addresses[first] + touch.size;
    lanes &= lanes - 1;
    for (uint32_t next = first + 1; lanes != 0 && (lanes >> next & 1) != 0; ++next) {
      if (touch.addresses[next] != end) break;
      end += touch.size;
      lanes &= lanes - 1;
    }
    visit(first, end - touch.addresses[first]);
  }
}

}  // namespace

Monitor::Monitor(Cluster& cluster, Watch& watch, std::span<const std::byte> shared)
    : cluster_(cluster),
      watch_(watch),
      program_(watch.program),
      shared_(shared),
      cluster_size_(Volume(watch.grid.cluster)),
      watches_shared_(program_.has_engines || cluster_size_ > 1 ||
                      Volume(watch.grid.block) > kLanes),
      may_log_(!program_.has_engines && cluster_size_ == 1),
      shadow_(/*blocks_meet=*/true),
      flags_(cluster_size_ == 1 ? Scope::kBlock : Scope::kCluster) {}

void Monitor::Start(uint64_t cluster_number) {
  first_block_ = cluster_number * cluster_size_;
  is_logging_ = may_log_;
  shadow_.Clear();
  visits_.clear();
  has_unfinished_stores_ = has_published_ = has_unfollowed_flags_ = false;
  const Time now = ++watch_.now;
  for (Block& block : cluster_.blocks) {
    block.settled = now;
    block.settled_epoch = 1;
  }
  if (!std::exchange(has_knowledge_, false) && !program_.has_engines) return;
  flags_.Clear();
  mbarriers_.clear();
  cluster_barrier = {};
  for (Block& block : cluster_.blocks) {
    for (Warp& warp : block.warps) warp.strand = {};
  }
}

void Monitor::End() {
  log_.DrainContested(
      [this](const auto& entry, const std::byte* written) { Replay(entry, written); });
  watch_.in_shared.insert(shadow_.clashes.begin(), shadow_.clashes.end());
  watch_.has_missed_accesses |= shadow_.may_hide_races();
  CheckVisits();
  watch_.global.End(first_block_, cluster_size_, has_published_);
  if (has_knowledge_) watch_.flags.End(first_block_, cluster_size_);
}

void Monitor::CheckVisits() {
  for (auto& [key, clash] : visits_) {
    const Accessor& visit = clash.sides[0];
    std::deque<Warp>& hosts = cluster_.blocks[key.first].warps;
    const auto may_outlive_it = [&](const Warp& warp) {
      const Knowledge& known = warp.strand.knowledge;
      return warp.live != 0 || visit.IsIn(known.ordered) || visit.IsIn(known.reached);
    };
    if (std::ranges::any_of(hosts, may_outlive_it)) continue;
    // A flag that nothing has fenced is not followed, and yet may have kept the block waiting.
    if (has_unfollowed_flags_) {
      watch_.has_missed_accesses = true;
      continue;
    }
    clash.sides[1] = {.block = first_block_ + key.first,
                      .op = static_cast<uint32_t>(hosts.front().last_exit - program_.ops.data()),
                      .mode = Mode::kWrite};
    watch_.in_shared.try_emplace({visit.op, clash.sides[1].op}, clash);
  }
}

Viewpoint Monitor::ViewOf(Warp& warp) const {
  return {warp.strand,        first_block_ + warp.block.rank,
          cluster_size_,      static_cast<uint8_t>(warp.index),
          warp.block.settled, warp.block.settled_epoch};
}

Accessor Monitor::AccessorOf(const Viewpoint& view, const Op* op, uint32_t kind_index) {
  const AccessKind& kind = program_.access_kinds[kind_index];
  return {.time = watch_.TimeFor(view),
          .epoch = view.epoch(),
          .block = view.block,
          .op = static_cast<uint32_t>(op - program_.ops.data()),
          .slot = view.warp,
          .warp = view.warp,
          .mode = kind.mode,
          .reach = ReachOf(kind),
          .has_passed_old_value = view.strand.knowledge.has_passed_old_value};
}

void Monitor::Check(Shadow& shadow, Warp& warp, const Touch& touch, uint64_t base, bool writes,
                    const std::byte* written) {
  const Viewpoint view = ViewOf(warp);
  Accessor self = AccessorOf(view, touch.op, touch.kind);
  if (&shadow != &shadow_) watch_.warps_at[self.op] |= 1U << warp.index;
  const Engine engine = &shadow == &shadow_ ? touch.op->engine : Engine::kThread;
  if (&shadow != &shadow_ && touch.op->engine == Engine::kBulkStores && self.mode == Mode::kWrite) {
    self.slot = SlotOf(Engine::kBulkWrites, warp.index);
    self.time = self.epoch = warp.strand.groups[static_cast<size_t>(Engine::kBulkStores)];
  } else if (engine == Engine::kBulkLoads && writes) {
    self.block = bulk_load_ >> 16;
    self.slot = bulk_load_ & UINT16_MAX;
    self.epoch = self.time;  // Any warp may start one, so only the time counts them.
  } else if (engine != Engine::kThread && engine != Engine::kBulkLoads) {
    self.slot = SlotOf(engine, warp.index);
    self.time = self.epoch = warp.strand.groups[static_cast<size_t>(engine)];
  }
  if (!std::has_single_bit(touch.lanes)) self.lane_shift = std::countr_zero(touch.size);
  shadow.Begin(view, self);
  uint64_t last = 0;
  ForEachRun(touch, [&](uint32_t lane, uint32_t size) {
    const uint64_t address = touch.addresses[lane];
    const auto* in_place = reinterpret_cast<const std::byte*>(address);
    Shadow::Run run = {address - base, size, lane};
    if (writes) run.written = written != nullptr ? written : in_place;
    if (written != nullptr) written += size;
    if (size == touch.size && std::exchange(last, address) == address) return;
    shadow.Check(run);
    if (cluster_size_ == 1 || &shadow != &shadow_ || engine != Engine::kThread) return;
    const uint32_t owner = run.address / watch_.grid.shared_stride();
    if (owner == warp.block.rank) return;
    visits_[{owner, AgentOf(self.block, self.slot)}] = {
        {self}, {static_cast<int>(lane), Clash::kAnyLane}, run.address, touch.size, Lack::kLife};
  });
}

void Monitor::TouchGlobal(Warp& warp, const Touch& touch) {
  const bool writes = program_.access_kinds[touch.kind].mode != Mode::kRead;
  Check(watch_.global, warp, touch, 0, writes);
  has_unfinished_stores_ |= writes && touch.op->engine == Engine::kBulkStores;
  if (!watch_.phases || !watch_.phases->is_cut()) return;
  const Viewpoint view = ViewOf(warp);
  ForEachRun(touch, [&](uint32_t lane, uint32_t size) {
    watch_.phases->Record(view, watch_.now, touch.op, touch.kind,
                          Range::Sized(touch.addresses[lane], size));
  });
}

[[gnu::noinline]] void Monitor::CheckShared(Warp& warp, const Touch& touch) {
  StopLogging();
  const bool writes = program_.access_kinds[touch.kind].mode != Mode::kRead;
  Check(shadow_, warp, touch, reinterpret_cast<uintptr_t>(shared_.data()), writes);
}

void Monitor::Replay(const SharedLog::Entry& entry, const std::byte* written) {
  const auto base = reinterpret_cast<uintptr_t>(shared_.data());
  std::array<uint64_t, kLanes> addresses;
  for (uint32_t lane = 0; lane < kLanes; ++lane) addresses[lane] = base + entry.offsets[lane];
  Check(shadow_, cluster_.blocks.front().warps[entry.warp],
        {entry.op, entry.kind, entry.size, entry.lanes, addresses, entry.is_contiguous}, base,
        entry.writes, written);
}

void Monitor::StopLogging() {
  if (!std::exchange(is_logging_, false)) return;
  log_.DrainAll([this](const auto& entry, const std::byte* written) { Replay(entry, written); });
}

Clock Monitor::Release(Warp& warp) {
  has_knowledge_ = true;
  warp.strand.since = ++watch_.now;
  warp.strand.epoch = ViewOf(warp).epoch() + 1;
  return ViewOf(warp).Snapshot();
}

bool Monitor::HasCounterMoved(Warp& warp, uint64_t address) {
  Strand& strand = warp.strand;
  if (std::exchange(strand.has_given_way, false)) return false;
  const Places& places = warp.places;
  const Time last = places.has_global
                        ? watch_.flags.LastCountOf(address)
                        : flags_.LastCountOf(places.addresses[std::countr_zero(warp.active)]);
  if (last <= strand.counter_seen) return false;
  strand.counter_seen = last;
  return strand.has_given_way = true;
}

void Monitor::BeginStrong(const Warp& warp, const Op* op,
                          const std::array<uint64_t, kLanes>& addresses) {
  const Places& places = warp.places;
  strong_.global_lanes = places.global_lanes;
  strong_.shared_lanes = watches_shared_ ? places.shared_lanes : 0;
  const std::optional<Phases>& phases = watch_.phases;
  strong_.holds_lock = places.global_lanes != 0 && phases && phases->tells_of_writes() &&
                       program_.access_kinds[op->kind].may_be_flag();
  if (strong_.holds_lock) watch_.phases->Lock();
  ForEachLane(strong_.global_lanes | strong_.shared_lanes, [&](int lane) {
    const bool is_global = (places.global_lanes >> lane & 1) != 0;
    strong_.addresses[lane] = is_global ? addresses[lane] : places.addresses[lane];
    strong_.before[lane] = ValueAt(places.Of(lane, op->size), op->size);
  });
}

void Monitor::EndStrong(Warp& warp, const Op* op, const Use& use) {
  if (strong_.shared_lanes != 0 || program_.heeds_flags()) StopLogging();
  // A warp counts as one thread, so its lanes at one address make one access.
  for (Mask lanes = strong_.global_lanes | strong_.shared_lanes; lanes != 0;) {
    const int lane = std::countr_zero(lanes);
    ForEachLane(lanes, [&](int other) {
      if (strong_.addresses[other] == strong_.addresses[lane]) lanes &= ~(Mask{1} << other);
    });
    FollowFlag(warp, op, lane, use);
  }
  if (strong_.holds_lock) watch_.phases->Unlock();
}

void Monitor::FollowFlag(Warp& warp, const Op* op, int lane, const Use& use) {
  const AccessKind& kind = program_.access_kinds[op->kind];
  const bool is_global = (strong_.global_lanes >> lane & 1) != 0;
  FlagAccess access = {kind, strong_.addresses[lane], op->size, strong_.before[lane]};
  const bool only_reads = kind.mode == Mode::kRead;
  access.after = only_reads ? access.before : ValueAt(warp.places.Of(lane, op->size), op->size);
  access.is_in_waiting_loop = use.is_in_waiting_loop;
  if (!access.writes() && use.leads_alike) {
    access.leads_alike = [&](uint64_t value) { return use.leads_alike(lane, value); };
  }
  // An atomic that returns the value and leaves it is a poll.
  const bool stores = !only_reads && (access.writes() || !kind.returns);

  Flags& flags = is_global ? watch_.flags : flags_;
  const bool is_outside =
      is_global && !watch_.grid.workspace.Contains(Range::Sized(access.address, 1));
  Phases* const phases = is_outside && watch_.phases ? &*watch_.phases : nullptr;
  const bool is_told = phases != nullptr && strong_.holds_lock && phases->tells_of_writes();
  const bool is_cut = phases != nullptr && phases->is_cut();
  const bool is_followed = kind.may_be_flag() && (program_.heeds_flags() || is_cut);
  const Viewpoint view = ViewOf(warp);
  const Time time = watch_.TimeFor(view);

  const bool is_post = is_told && access.writes();
  if (is_cut && (only_reads || stores) && (!is_post || kind.is_ticket())) {
    phases->Record(view, time, op, op->kind, Range::Sized(access.address, op->size));
  }
  Shadow& shadow = is_global ? watch_.global : shadow_;
  const uint64_t base = is_global ? 0 : reinterpret_cast<uintptr_t>(shared_.data());
  const Touch touch = {op, op->kind, op->size, Mask{1} << lane, strong_.addresses};
  // A load of data must already follow its store, and cannot learn that from it.
  if (kind.is_data) Check(shadow, warp, touch, base, /*writes=*/false);
  if (is_followed && access.reads()) {
    has_knowledge_ = true;
    flags.Read(view, access);
    if (flags.HasForgotten(access.address)) LoseOrder();
    if (is_told) phases->Read(view, access);
  }
  if (access.reads() && !kind.is_data) Check(shadow, warp, touch, base, /*writes=*/false);
  if (stores) Check(shadow, warp, touch, base, /*writes=*/true);
  if (!access.writes()) return;

  const bool has_released = kind.releases || !warp.strand.knowledge.fenced[Scope::kBlock].empty();
  // The phases have taken those stores to be over, so the flag would publish them.
  watch_.has_missed_accesses |= is_global && has_released && has_unfinished_stores_;
  const Time written_at = watch_.now;
  Publication* published = nullptr;
  const bool may_tell = is_cut || has_released || program_.has_volatile_data;
  if (is_followed && (may_tell || flags.Has(access.address))) {
    const Clock done = Release(warp);
    published = &flags.Write(view, access, done, watch_.now);
    has_published_ |= is_global && program_.heeds_flags();
  }
  has_unfollowed_flags_ |= published == nullptr;
  if (is_post) phases->Write(view, written_at, op, op->kind, access, published);
}

void Monitor::LoseOrder() {
  watch_.global.Doubt();
  shadow_.Doubt();
  has_unfollowed_flags_ = true;
}

void Monitor::Fence(Warp& warp, const AccessKind& kind) {
  StopLogging();
  Knowledge& known = warp.strand.knowledge;
  for (const Scope scope : kScopes) {
    if (kind.acquires && scope <= kind.scope) known.ordered.Join(known.observed[scope]);
  }
  if (!kind.releases) return;
  const Clock done = Release(warp);
  for (const Scope scope : kScopes) {
    if (scope <= kind.scope) known.fenced[scope] = done;
  }
}

void Monitor::Settle(Block& block) {
  log_.DrainContested(
      [this](const auto& entry, const std::byte* written) { Replay(entry, written); });
  is_logging_ = may_log_;
  block.settled = ++watch_.now;
  ++block.settled_epoch;
  if (!has_knowledge_) return;
  Knowledge all;
  for (const Warp& warp : block.warps) {
    all.Join(warp.strand.knowledge);
    block.settled_epoch = std::max(block.settled_epoch, warp.strand.epoch + 1);
  }
  for (Warp& warp : block.warps) warp.strand.knowledge = all;
}

void Monitor::Arrive(Warp& warp, Knowledge& barrier) {
  StopLogging();
  barrier.Join(warp.strand.knowledge);
  barrier.ordered.Join(Release(warp));
}

void Monitor::Pass(Warp& warp, const Knowledge& barrier) {
  StopLogging();
  warp.strand.knowledge.Join(barrier);
}

void Monitor::Await(Warp& warp, Engine engine, uint64_t pending) {
  has_knowledge_ = true;
  const uint64_t committed = warp.strand.groups[static_cast<size_t>(engine)];
  // The four warps of a warpgroup compute their products together.
  const uint32_t count = engine == Engine::kProducts ? 4 : 1;
  const uint32_t first = warp.index / count * count;
  for (uint32_t each = first; each < first + count; ++each) {
    warp.strand.knowledge.ordered.Raise(AgentOf(ViewOf(warp).block, SlotOf(engine, each)),
                                        committed - std::min(committed, pending));
  }
}

void Monitor::FinishBulkStores(Warp& warp, uint64_t pending) {
  const uint64_t committed = warp.strand.groups[static_cast<size_t>(Engine::kBulkStores)];
  warp.strand.knowledge.ordered.Raise(
      AgentOf(ViewOf(warp).block, SlotOf(Engine::kBulkWrites, warp.index)),
      committed - std::min(committed, pending));
  if (pending == 0) has_unfinished_stores_ = false;
}

void Monitor::SetUpMbarrier(Warp& warp, const Op* op, int lane, const std::byte* place) {
  mbarriers_.erase(place);
  Accessor self = AccessorOf(ViewOf(warp), op, op->kind);
  self.mode = Mode::kWrite;
  set_up_by_[place] = {self, lane};
}

void Monitor::UseMbarrier(Warp& warp, const Op* op, int lane, const std::byte* place) {
  const auto found = set_up_by_.find(place);
  if (found == set_up_by_.end()) return;
  const auto& [setter, setter_lane] = found->second;
  const Viewpoint view = ViewOf(warp);
  const bool is_near = setter.block == view.block;
  if (is_near && (setter.warp == view.warp || setter.time < view.settled)) return;
  if (setter.IsIn(warp.strand.knowledge.ordered)) return;
  const Accessor self = AccessorOf(view, op, op->kind);
  const Clash clash = {{setter, self},
                       {setter_lane, lane},
                       static_cast<uint64_t>(place - shared_.data()),
                       sizeof(uint64_t),
                       is_near ? Lack::kBarrier : Lack::kAnyOrder};
  watch_.in_shared.try_emplace({setter.op, self.op}, clash);
}

void Monitor::ArriveWithCopies(Warp& warp, const std::byte* mbarrier) {
  Commit(warp, Engine::kCopies);
  MbarrierAt(mbarrier).arrived.ordered.Raise(
      AgentOf(ViewOf(warp).block, SlotOf(Engine::kCopies, warp.index)),
      warp.strand.groups[static_cast<size_t>(Engine::kCopies)]);
}

void Monitor::BeginBulkLoad(const std::byte* mbarrier) {
  const uint64_t offset = mbarrier - shared_.data();
  const uint32_t stride = watch_.grid.shared_stride();
  bulk_load_ = AgentOf(first_block_ + offset / stride, SlotOfMbarrier(offset % stride));
}

void Monitor::EndBulkLoad(const std::byte* mbarrier) {
  MbarrierAt(mbarrier).arrived.ordered.Raise(bulk_load_, ++watch_.now);
}

}  // namespace racecheck::execute
