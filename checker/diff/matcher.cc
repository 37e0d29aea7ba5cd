#include "checker/diff/matcher.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/status.h"

namespace racecheck::checker::diff {
namespace {

constexpr uint64_t kMaxShares = 256;
constexpr size_t kWeightOfUnit = 6;  // What holding one costs, counted in operands.

// Absent numbers are all ones.
struct Key {
  uint64_t step, layer, site, request, position;

  uint64_t Hash() const { return Mix(Mix(Mix(Mix(Mix(1, step), layer), site), request), position); }
  friend bool operator==(const Key&, const Key&) = default;
  template <class H>
  friend H AbslHashValue(H state, const Key& key) {
    return H::combine(std::move(state), key.Hash());
  }
};

struct Held {
  Unit unit;  // Its work is null once it is paired.
  uint64_t arrival = 0;
};

struct Group {
  std::vector<Held> held[2];
  size_t first[2] = {};  // Those before it are gone.

  bool empty(int side) const { return first[side] == held[side].size(); }
  void Compact(int side) {
    std::erase_if(held[side], [](const Held& one) { return one.unit.work == nullptr; });
    first[side] = 0;
  }
};

// A group's units on one queue, and their hashes with and without their order.
struct QueueUnits {
  std::vector<Held*> units;
  uint64_t sequence = 0;
  uint64_t contents = 0;
};

size_t WeightOf(const Unit& unit) {
  return kWeightOfUnit + unit.own.size() + unit.work->shared.size();
}

bool OnOneQueue(std::span<const Held> held) {
  return std::ranges::all_of(held, [&](const Held& one) {
    return one.unit.queue() && one.unit.queue() == held[0].unit.queue();
  });
}

// From the best reason to pair two units to the worst.
enum class Likeness : uint8_t { kIdentical, kSameInputs, kSameOutputShape, kNone };

class Matcher {
 public:
  Matcher(Runs& runs, size_t budget, MatchListener& listener)
      : runs_(runs), alignment_(runs.alignment), budget_(budget), listener_(listener) {
    const bool keys_agree = alignment_.requests_keep_ids && !alignment_.batched_otherwise;
    for (const auto& [site, a] : runs.survey[0]->sites) {
      const SiteCount b = runs.survey[1]->CountOf(site);
      if (site >= is_in_step_.size()) is_in_step_.resize(site + 1);
      is_in_step_[site] = keys_agree && a.only_queue && b.only_queue && a.keys == b.keys;
    }
  }

  absl::StatusOr<bool> Run(uint64_t share, uint64_t shares) {
    RunReader readers[] = {RunReader(*runs_.survey[0]), RunReader(*runs_.survey[1])};
    UnitMaker makers[] = {{0, *runs_.survey[0], *runs_.survey[1], alignment_, runs_.words},
                          {1, *runs_.survey[1], *runs_.survey[0], alignment_, runs_.words}};
    int side = 0;
    const UnitMaker::Skipped skipped = [&](const Work& work, SkipReason reason) {
      listener_.OnSkipped(side, work, reason);
    };
    std::vector<Unit> units;
    while (!ended_[0] || !ended_[1]) {
      side = ended_[0] || (!ended_[1] && weight_[1] < weight_[0]) ? 1 : 0;
      const ListedOp* op = readers[side].Next();
      if (op == nullptr) RETURN_IF_ERROR(readers[side].status());
      ended_[side] = op == nullptr;
      if (op == nullptr || !DoesWork(*op)) continue;
      units.clear();
      makers[side].Split(*op, skipped, units);
      for (Unit& unit : units) {
        const Key key = KeyOf(unit);
        if (shares == 1 || (key.Hash() >> 32) % shares == share) Offer(side, key, std::move(unit));
      }
      if (weight_[0] + weight_[1] <= budget_) continue;
      Settle();
      if (weight_[0] + weight_[1] > budget_ - budget_ / 8) return false;
    }
    Settle();
    return true;
  }

 private:
  Key KeyOf(const Unit& unit) const {
    const Work& work = *unit.work;
    const bool by_step = alignment_.by_step && !alignment_.batched_otherwise;
    return {by_step ? work.op.step.value_or(UINT64_MAX) : 0,
            alignment_.by_layer ? work.op.layer.value_or(UINT32_MAX) : 0, work.site, unit.row.first,
            unit.row.second.value_or(UINT64_MAX)};
  }

  bool IsInStep(const Unit& unit) const {
    return unit.work->site < is_in_step_.size() && is_in_step_[unit.work->site];
  }

  // The latest unit stays out of the groups, since the next is usually its counterpart.
  void Offer(int side, const Key& key, Unit unit) {
    if (latest_.unit.work && latest_.side != side && latest_.key == key &&
        PairAtOnce(side, unit, latest_.unit)) {
      weight_[latest_.side] -= WeightOf(latest_.unit);
      latest_.unit.work = nullptr;
      return;
    }
    if (!IsInStep(unit) && runs_.survey[1 - side]->CountOf(unit.work->site).all == 0) {
      return listener_.OnLone(side, unit, false);
    }
    GroupLatest();
    if (!groups_.empty() && groups_.contains(key)) return Add(side, key, std::move(unit));
    weight_[side] += WeightOf(unit);
    latest_ = {side, key, std::move(unit)};
  }

  void GroupLatest() {
    if (!latest_.unit.work) return;
    weight_[latest_.side] -= WeightOf(latest_.unit);
    Add(latest_.side, latest_.key, std::move(latest_.unit));
  }

  // Each is the first of its key that its run has left.
  bool PairAtOnce(int side, const Unit& unit, const Unit& other) {
    const Unit& a = side == 0 ? unit : other;
    const Unit& b = side == 0 ? other : unit;
    const Judgement judgement = Judge(a, b, alignment_);
    if (!judgement.identical() && !IsInStep(unit)) return false;
    listener_.OnPair(a, b, judgement);
    return true;
  }

  void Add(int side, const Key& key, Unit unit) {
    const int other = 1 - side;
    const auto entry = groups_.try_emplace(key).first;
    Group& group = entry->second;
    if (group.empty(side) && !group.empty(other)) {
      Held& head = group.held[other][group.first[other]];
      if (PairAtOnce(side, unit, head.unit)) {
        Drop(other, head);
        if (2 * ++group.first[other] > group.held[other].size()) group.Compact(other);
        if (group.empty(other)) groups_.erase(entry);
        return;
      }
    }
    weight_[side] += WeightOf(unit);
    group.held[side].push_back({std::move(unit), ++arrivals_});
  }

  void Drop(int side, Held& held) {
    weight_[side] -= WeightOf(held.unit);
    held.unit.work = nullptr;
  }

  // Resolves what it can, in an order that does not depend on the hash table's.
  void Settle() {
    GroupLatest();
    std::vector<std::pair<uint64_t, Group*>> groups;
    std::vector<uint64_t> arrivals;
    for (auto& [key, group] : groups_) {
      for (const int side : {0, 1}) {
        group.Compact(side);
        for (const Held& held : group.held[side]) arrivals.push_back(held.arrival);
      }
      groups.emplace_back(group.held[group.empty(0) ? 1 : 0][0].arrival, &group);
    }
    if (groups.empty()) return;
    std::ranges::sort(groups);
    // A recent unit's true counterpart may be just ahead, so only the older half gives up on one.
    const auto middle = arrivals.begin() + std::ssize(arrivals) / 2;
    std::ranges::nth_element(arrivals, middle);
    old_ = ended_[0] && ended_[1] ? UINT64_MAX : *middle;
    for (const auto& [arrival, group] : groups) Resolve(*group);
    for (auto entry = groups_.begin(); entry != groups_.end();) {
      const auto current = entry++;
      if (current->second.empty(0) && current->second.empty(1)) groups_.erase(current);
    }
  }

  void Resolve(Group& group) {
    auto& [a, b] = group.held;
    bool reconfigured = false;
    if (!a.empty() && !b.empty()) {
      const auto configs = [](const std::vector<Held>& all) {
        absl::flat_hash_set<absl::string_view> set;
        for (const Held& held : all) set.insert(held.unit.work->config);
        return set;
      };
      reconfigured = configs(a) != configs(b);
      PairUp(a, b);
    }
    for (const int side : {0, 1}) group.Compact(side);
    for (const int side : {0, 1}) {
      if (!group.empty(1 - side)) continue;
      for (Held& held : group.held[side]) {
        if (!ended_[1 - side] && !(reconfigured && held.arrival <= old_)) continue;
        listener_.OnLone(side, held.unit, reconfigured);
        Drop(side, held);
      }
      group.Compact(side);
    }
  }

  void PairUp(std::vector<Held>& a, std::vector<Held>& b) {
    const Word site = a[0].unit.work->site;
    const bool in_step = a.size() == b.size() ||
                         (old_ != UINT64_MAX &&
                          runs_.survey[0]->CountOf(site).all == runs_.survey[1]->CountOf(site).all);
    const bool ordered = in_step && OnOneQueue(a) && OnOneQueue(b);
    if (!ordered && old_ == UINT64_MAX) PairQueues(a, b);
    for (size_t i = 0; in_step && i < a.size() && i < b.size(); ++i) {
      if (a[i].unit.work == nullptr || b[i].unit.work == nullptr) continue;
      if (ordered ? a[i].arrival <= old_ || b[i].arrival <= old_
                  : Judge(a[i].unit, b[i].unit, alignment_).identical()) {
        Pair(a[i], b[i]);
      }
    }
    if (ordered) return;
    for (const Likeness likeness : {Likeness::kIdentical, Likeness::kSameInputs,
                                    Likeness::kSameOutputShape, Likeness::kNone}) {
      PairAlike(a, b, likeness);
    }
  }

  // Two queues that hold the same units are counterparts, so a change of order between them shows.
  void PairQueues(std::vector<Held>& a, std::vector<Held>& b) {
    std::vector<QueueUnits> queues[] = {QueuesOf(a), QueuesOf(b)};
    for (const auto hash : {&QueueUnits::sequence, &QueueUnits::contents}) {
      std::multimap<uint64_t, QueueUnits*> others;
      for (QueueUnits& queue : queues[1]) {
        if (!queue.units.empty()) others.emplace(queue.*hash, &queue);
      }
      for (QueueUnits& queue : queues[0]) {
        const auto other = others.lower_bound(queue.*hash);
        if (other == others.end() || other->first != queue.*hash ||
            other->second->units.size() != queue.units.size())
          continue;
        for (size_t i = 0; i < queue.units.size(); ++i)
          Pair(*queue.units[i], *other->second->units[i]);
        queue.units.clear();
        others.extract(other).mapped()->units.clear();
      }
    }
  }

  std::vector<QueueUnits> QueuesOf(std::vector<Held>& all) const {
    std::vector<QueueUnits> queues;
    absl::flat_hash_map<QueueId, size_t> indices;
    for (Held& held : all) {
      if (!held.unit.queue()) continue;
      const size_t index = indices.try_emplace(*held.unit.queue(), queues.size()).first->second;
      QueueUnits& queue = index < queues.size() ? queues[index] : queues.emplace_back();
      const uint64_t signature = Signature(held.unit, Likeness::kIdentical);
      queue.units.push_back(&held);
      queue.sequence = Mix(queue.sequence, signature);
      queue.contents += signature;
    }
    return queues;
  }

  void PairAlike(std::vector<Held>& a, std::vector<Held>& b, Likeness likeness) {
    absl::flat_hash_map<uint64_t, std::vector<size_t>> alike;  // Indices in `b`, last first.
    for (size_t i = b.size(); i-- > 0;) {
      if (b[i].unit.work != nullptr) alike[Signature(b[i].unit, likeness)].push_back(i);
    }
    for (Held& held : a) {
      if (held.unit.work == nullptr) continue;
      const auto found = alike.find(Signature(held.unit, likeness));
      if (found == alike.end() || found->second.empty()) continue;
      const size_t index = found->second.back();
      if (likeness != Likeness::kIdentical && held.arrival > old_ && b[index].arrival > old_)
        continue;
      found->second.pop_back();
      Pair(held, b[index]);
    }
  }

  // Only a guide: a pair is always judged in full.
  uint64_t Signature(const Unit& unit, Likeness likeness) const {
    if (likeness == Likeness::kNone) return 0;
    uint64_t hash =
        likeness == Likeness::kIdentical ? std::hash<std::string>()(unit.work->config) : 0;
    const bool own_only = alignment_.batched_otherwise && !unit.own.empty();
    for (const auto operands : {unit.own, own_only ? unit.own.first(0) : unit.work->shared}) {
      for (const Operand& operand : operands) {
        if (likeness == Likeness::kSameOutputShape && !operand.writes) continue;
        hash = Mix(Mix(Mix(hash, operand.role), operand.bytes), operand.writes);
        if (alignment_.has_digests && (likeness == Likeness::kIdentical || !operand.writes)) {
          hash = Mix(hash, operand.digest.value_or(0));
        }
      }
    }
    return hash;
  }

  void Pair(Held& a, Held& b) {
    listener_.OnPair(a.unit, b.unit, Judge(a.unit, b.unit, alignment_));
    Drop(0, a);
    Drop(1, b);
  }

  Runs& runs_;
  const Alignment& alignment_;
  size_t budget_;
  MatchListener& listener_;
  std::vector<bool> is_in_step_;  // By site.
  absl::flat_hash_map<Key, Group> groups_;
  struct {
    int side = 0;
    Key key{};  // No group has it.
    Unit unit;  // Its work is null if there is none.
  } latest_;
  size_t weight_[2] = {};
  bool ended_[2] = {};
  uint64_t arrivals_ = 0;
  uint64_t old_ = 0;  // Units that arrived by then may pair with ones that differ.
};

}  // namespace

absl::StatusOr<bool> Match(Runs& runs, size_t budget, MatchListener& listener) {
  for (uint64_t shares = 1; shares <= kMaxShares; shares *= 4) {
    listener.Reset();
    bool fits = true;
    for (uint64_t share = 0; share < shares && fits; ++share) {
      ASSIGN_OR_RETURN(fits, Matcher(runs, budget, listener).Run(share, shares));
    }
    if (fits) return true;
  }
  listener.Reset();
  return false;
}

}  // namespace racecheck::checker::diff
