#include "ptx/execute/warp.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "common/dcheck.h"
#include "ptx/execute/cluster.h"
#include "ptx/execute/races/hangs.h"

namespace racecheck::execute {
namespace {

// How far a warp may go round loops in one turn, in ops.
constexpr int64_t kFuel = 1 << 16;
constexpr size_t kMostPolls = 1 << 10;
constexpr size_t kBytesClearedInAStep = 256;
constexpr uint64_t kShortestTick = 1 << 6;
constexpr uint64_t kLongestTick = 1 << 22;

}  // namespace

Warp::Warp(const Program& program, Block& block, uint32_t index)
    : program(program),
      block(block),
      observer(block.cluster.observer),
      monitor(block.cluster.monitor),
      index(index),
      registers_(program.register_bytes / sizeof(CacheLine) + 1),
      local_(size_t{program.local_bytes} * kLanes) {
  const auto constants = reinterpret_cast<uintptr_t>(program.constants.data());
  bases_ = {registers_.front().bytes, reinterpret_cast<std::byte*>(constants - 1)};
  const auto& [width, height, depth] = block.cluster.grid.block;
  std::array<uint32_t, 3> id = Unflatten(index * kLanes, {width, height, depth});
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    for (int axis = 0; axis < 3; ++axis) thread_ids[axis][lane] = id[axis];
    if (++id[0] == width) id = {0, id[1] + 1, id[2]};
    if (id[1] == height) id = {0, 0, id[2] + 1};
  }
  active = kAllLanes;
  const Op* const entry = &program.ops[program.entry];
  for (const Op* op = &program.ops[program.set_up]; op < entry;) op = op->run(*this, op);
}

void Warp::Start(Mask lanes) {
  // What the last block left must not show, since which one that was depends on the host's cores.
  for (const auto& [slot, bytes] : program.undefined_registers)
    std::memset(At<std::byte>(slot), 0, bytes);
  std::ranges::fill(local_, std::byte{0});
  if (program.set_up != 0) std::ranges::for_each(call_stacks, [](auto& stack) { stack.clear(); });
  live = lanes;
  groups_[0] = {&program.ops[program.entry], lanes, Wait::kNothing};
  group_count_ = 1;
  has_arrived = false;
  votes = {};
  places.has_global = false;
  at_cluster_barrier = stale_polls_ = 0;
  if (!polled_.empty()) polled_.clear();
  extra_steps = local_.size() / kBytesClearedInAStep;
  clock_ = tick_ = 0;
  warpgroup_products = 0;
}

uint64_t Warp::TakeTurn() {
  if (has_arrived) return 0;
  for (Group& group : std::span(groups_.data(), group_count_)) {
    DCHECK(group.lanes != 0 && (group.lanes & ~live) == 0);
    if (group.wait == Wait::kTurn) group.wait = Wait::kNothing;
  }
  fuel_ = kFuel;
  has_turn_ = true;
  has_read_shared = false;
  uint64_t steps = 0;
  while (has_turn_) {
    const Op* op = Choose();
    if (op == nullptr && !MeetApart()) break;
    if (op == nullptr) continue;
    for (; op < stop_; ++steps) op = op->run(*this, op);
    if (active != 0) Park(op, Wait::kNothing);
  }
  const auto is_at_barrier = [](const Group& group) { return group.wait == Wait::kBarrier; };
  if (live != 0 && std::ranges::all_of(std::span(groups_.data(), group_count_), is_at_barrier)) {
    has_arrived = true;
    block.Arrive(barrier, barrier_threads, std::exchange(votes, {}));
  }
  return steps + std::exchange(extra_steps, 0);
}

const Op* Warp::Choose() {
  Group* lowest = nullptr;
  stop_ = program.ops.data() + program.ops.size();
  for (Group& group : std::span(groups_.data(), group_count_)) {
    if (group.wait != Wait::kNothing) continue;
    if (lowest != nullptr) stop_ = std::min(stop_, std::max(lowest->op, group.op));
    if (lowest == nullptr || group.op < lowest->op) lowest = &group;
  }
  if (lowest == nullptr) return nullptr;
  const Group chosen = std::exchange(*lowest, groups_[--group_count_]);
  active = chosen.lanes;
  // One that has just left a barrier or got its turn may be at the same op.
  for (uint32_t i = group_count_; stop_ == chosen.op && i-- > 0;) {
    if (groups_[i].op != chosen.op || groups_[i].wait != Wait::kNothing) continue;
    groups_[i].lanes |= active;
    return Choose();
  }
  return chosen.op;
}

// Of the lanes at collective ops, those whose members are all at the same kind of op with the same
// mask. The others wait for these to come on. If there are none, no more will come.
Mask Warp::LanesThatMeet() const {
  std::array<std::pair<Handler, Mask>, kLanes> wants = {};
  Mask waiting = 0;
  for (const Group& group : std::span(groups_.data(), group_count_)) {
    if (group.wait != Wait::kLanes) continue;
    waiting |= group.lanes;
    ForEachLane(group.lanes, [&](int lane) {
      wants[lane] = {group.op->run, At<Mask>(group.op->slots[2])[lane] & live};
    });
  }
  Mask met = waiting;
  ForEachLane(waiting, [&](int lane) {
    ForEachLane(wants[lane].second, [&](int member) {
      if (wants[member] != wants[lane]) met &= ~(Mask{1} << lane);
    });
  });
  return met != 0 ? met : waiting;
}

// No lane can run. Some may wait for each other at different collective ops.
bool Warp::MeetApart() {
  const auto groups = std::span(groups_.data(), group_count_);
  if (std::ranges::count(groups, Wait::kTurn, &Group::wait) != 0) return false;
  if (std::ranges::count(groups, Wait::kLanes, &Group::wait) == 0) return false;
  const Mask met = LanesThatMeet();
  std::array<Group, kLanes> waiting;
  uint32_t count = 0;
  for (Group& group : groups) {
    if ((group.lanes & met) != 0) waiting[count++] = {group.op, group.lanes & met, group.wait};
    group.lanes &= ~met;
  }
  const auto is_empty = [](const Group& group) { return group.lanes == 0; };
  group_count_ = std::remove_if(groups.begin(), groups.end(), is_empty) - groups.begin();
  met_predicates = 0;
  for (const auto& [op, lanes, wait] : std::span(waiting.data(), count)) {
    const auto& [bits, needs_whole_warp] = op->details<Collective>();
    if (needs_whole_warp && lanes != live) {
      Fail(Ending::kWaitedInVain, "only a part of a warp reached an instruction that needs all", op,
           std::countr_zero(lanes));
    }
    meeting |= lanes;
    const Slot source = op->slots[1];
    if (bits == 1) met_predicates |= Predicate(source) & lanes;
    ForEachLane(bits > 1 ? lanes : 0, [&, bits = bits](int lane) {
      met_values[lane] = bits == 64 ? At<uint64_t>(source)[lane] : At<uint32_t>(source)[lane];
    });
  }
  for (const Group& group : std::span(waiting.data(), count)) {
    active = group.lanes;
    Park(group.op->run(*this, group.op), Wait::kNothing);
  }
  meeting = 0;
  return true;
}

void Warp::Park(Mask lanes, const Op* op, Wait wait) {
  active &= ~lanes;
  for (Group& group : std::span(groups_.data(), group_count_)) {
    if (group.op != op || group.wait != wait) continue;
    group.lanes |= lanes;
    if (wait == Wait::kLanes) group.wait = Wait::kNothing;  // They may be enough now.
    return;
  }
  groups_[group_count_++] = {op, lanes, wait};
}

const Op* Warp::Park(const Op* op, Wait wait) {
  Park(active, op, wait);
  stop_ = program.ops.data();
  return op;
}

const Op* Warp::Split(Mask later, const Op* later_op, const Op* op) {
  Park(later, later_op, Wait::kNothing);
  stop_ = std::min(stop_, later_op);
  return op;
}

const Op* Warp::Scatter(const std::array<const Op*, kLanes>& targets) {
  ForEachLane(active, [&](int lane) { Park(Mask{1} << lane, targets[lane], Wait::kNothing); });
  fuel_ -= kLanes;
  has_turn_ = fuel_ > 0;
  return stop_ = program.ops.data();
}

const Op* Warp::EndTurn(const Op* op) {
  has_turn_ = false;
  return Park(op, Wait::kNothing);
}

const Op* Warp::GiveWay(const Op* target) {
  // The lanes that would end this wait may be the warp's own, as when one of them holds a lock.
  return stale_polls_ != 0 ? Park(target, Wait::kTurn) : EndTurn(target);
}

const Op* Warp::Exit(const Op* op) {
  live &= ~std::exchange(active, 0);
  last_exit = op;
  stop_ = program.ops.data();
  block.cluster.NoteNews();
  if (live == 0) block.NoteExit();
  return op;
}

void Warp::LeaveBarrier() {
  has_arrived = false;
  for (Group& group : std::span(groups_.data(), group_count_)) group.wait = Wait::kNothing;
}

bool Warp::NotePoll(const Op* op, uint64_t addresses, uint64_t values) {
  if (polled_.size() == kMostPolls) polled_.clear();  // It is reading an array, and not waiting.
  const auto [last, is_new] =
      polled_.try_emplace(addresses * program.ops.size() + (op - program.ops.data()));
  const bool is_stale = std::exchange(last->second, values) == values && !is_new;
  stale_polls_ = is_stale ? stale_polls_ + 1 : 0;
  fuel_ = 0;  // It gives way when it next goes round a loop.
  return is_stale;
}

uint64_t Warp::ReadClock() {
  // Time passes slowly for a thread that waits for a flag, since it may give up.
  tick_ = stale_polls_ != 0 ? kShortestTick : std::clamp(2 * tick_, kShortestTick, kLongestTick);
  ++clock_readings_;
  return clock_ += tick_;
}

uint64_t Warp::Fingerprint() const {
  uint64_t hash =
      HashOf(std::as_bytes(std::span(registers_))) * 31 + HashOf(local_) + clock_readings_;
  for (const Group& group : std::span(groups_.data(), group_count_)) {
    hash += (group.op - program.ops.data() + 1) * 0x9e37'79b9'7f4a'7c15 * group.lanes;
  }
  return hash;
}

std::pair<const Op*, int> Warp::Whereabouts() const {
  DCHECK(group_count_ != 0);
  // One at a barrier is parked at the op after it.
  const auto [op, lanes, wait] = groups_[0];
  return {op - (wait == Wait::kBarrier), std::countr_zero(lanes)};
}

Position Warp::PositionOf(const Op* op, int lane) const {
  const Program::SourceLine& source = program.lines[op - program.ops.data()];
  return {block.id,
          {thread_ids[0][lane], thread_ids[1][lane], thread_ids[2][lane]},
          std::string(source.file),
          source.line};
}

void Warp::Fail(Ending ending, std::string reason, const Op* op, int lane) const {
  throw Stop{ending, std::move(reason), PositionOf(op, lane)};
}

}  // namespace racecheck::execute
