#include "tests/execute/races/model.h"

#include <algorithm>
#include <optional>

#include "tests/execute/races/relation.h"

namespace racecheck::litmus {
namespace {

using Kind = Op::Kind;

struct Event : Op {
  int op = 0;
  std::optional<uint32_t> seen;
};

uint32_t Written(const Event& write) {
  const bool adds = write.kind == Kind::kAdd || write.kind == Kind::kReduce;
  return write.value + (adds ? write.seen.value_or(0) : 0);
}

bool Arrives(const Event& event) { return event.is_barrier() && event.kind != Kind::kClusterWait; }

bool Waits(const Event& event) {
  return event.kind == Kind::kBlockBarrier || event.kind == Kind::kNamedSync ||
         event.kind == Kind::kClusterWait;
}

// A reduction's word is only added to, and has no other reduction. So it read the first value of
// the chain that no other addition read.
uint32_t SeenByReduction(const std::vector<Event>& events, int word) {
  uint32_t value = 0;
  for (;;) {
    const auto next = std::ranges::find_if(events, [&](const Event& event) {
      return event.kind == Kind::kAdd && event.word == word && event.seen == value;
    });
    if (next == events.end()) return value;
    value = Written(*next);
  }
}

std::vector<Event> EventsOf(const Litmus& litmus, const Readings& readings) {
  std::vector<Event> events;
  for (int op = 0; op < std::ssize(litmus.ops); ++op) {
    if (readings[op].empty()) events.push_back({litmus.ops[op], op});
    for (const uint32_t value : readings[op]) events.push_back({litmus.ops[op], op, value});
  }
  for (Event& event : events) {
    if (event.kind == Kind::kReduce) event.seen = SeenByReduction(events, event.word);
  }
  return events;
}

class Execution {
 public:
  Execution(const Litmus& litmus, const Readings& readings)
      : litmus_(litmus), events_(EventsOf(litmus, readings)) {}

  Judgement Judge() const {
    const Relation least = LeastCausality();
    const Relation most = MostCausality();
    const Relation least_for_data =
        least | ForData(least, LeastObservation(), releases_ & morally_strong_);
    const Relation most_for_data =
        most | ForData(most, reads_from_.Closure() | Coherence(), releases_);
    Judgement judgement;
    for (const Event& a : events_) {
      const auto is_source = [&](const Event& write) { return ReadsFrom(write, a); };
      if (a.seen.value_or(0) != 0 && std::ranges::none_of(events_, is_source)) {
        judgement.is_explained = false;
      }
      for (const Event& b : events_) {
        if (a.op >= b.op || !SameWord(a, b) || !(a.writes() || b.writes())) continue;
        const bool is_data = IsVolatileData(a, b) || IsVolatileData(b, a);
        if (MorallyStrong(a, b) && !is_data) continue;
        judgement.conflicts.emplace(a.op, b.op);
        if (!(is_data ? least_for_data : least).Relates(Index(a), Index(b))) {
          judgement.races.emplace(a.op, b.op);
        }
        if (!(is_data ? most_for_data : most).Relates(Index(a), Index(b))) {
          judgement.sure_races.emplace(a.op, b.op);
        }
      }
    }
    return judgement;
  }

 private:
  size_t Index(const Event& event) const { return &event - events_.data(); }

  template <typename Predicate>
  Relation Where(const Predicate& holds) const {
    Relation relation(events_.size());
    for (const Event& a : events_) {
      for (const Event& b : events_) {
        if (holds(a, b)) relation.Add(Index(a), Index(b));
      }
    }
    return relation;
  }

  static bool SameWord(const Event& a, const Event& b) {
    return a.word == b.word && a.is_access() && b.is_access();
  }

  static bool ReadsFrom(const Event& write, const Event& read) {
    return SameWord(write, read) && write.writes() && read.seen == Written(write);
  }

  static bool IsVolatileData(const Event& store, const Event& load) {
    return store.kind == Kind::kStore && load.kind == Kind::kLoad && store.warp != load.warp &&
           store.strength == Op::Strength::kVolatile && load.strength == Op::Strength::kVolatile;
  }

  // A warp counts as one thread.
  bool MorallyStrong(const Event& a, const Event& b) const {
    if (a.warp == b.warp) return true;
    const Scope needed = litmus_.ScopeBetween(a.warp, b.warp);
    return a.is_strong() && b.is_strong() && a.scope >= needed && b.scope >= needed;
  }

  // From the first op of a release pattern to its write.
  Relation ReleasePatterns() const {
    return Where([&](const Event& first, const Event& write) {
      if (!first.releases || !write.writes() || !write.is_strong()) return false;
      if (first.kind == Kind::kFence) return across_barriers_.Has(Index(first), Index(write));
      return &first == &write ||
             (SameWord(first, write) && program_.Has(Index(first), Index(write)));
    });
  }

  // From the read of an acquire pattern to its last op. MostCausality adds the ISA's third form.
  Relation AcquirePatterns() const {
    return Where([&](const Event& read, const Event& last) {
      if (!last.acquires || !read.reads() || !read.is_strong()) return false;
      if (read.kind == Kind::kReduce) return false;
      if (last.kind == Kind::kFence) return across_barriers_.Has(Index(read), Index(last));
      return &read == &last;
    });
  }

  // Only an atomic both reads and writes, so the closure adds the chains of those.
  Relation Observation() const { return (reads_from_ & morally_strong_).Closure(); }

  // `flags` leads from a release to its acquire, and `observes` from a write to a read.
  Relation Causality(const Relation& flags, const Relation& observes) const {
    const Relation base = (across_barriers_ | (flags & morally_strong_)).Closure();
    return base | observes.Then(base);
  }

  Relation LeastCausality() const {
    const Relation observes = LeastObservation();
    // If a barrier stands between, a fence's scope must include both sides of the flag too.
    const Relation released = (releases_ & morally_strong_).Then(observes) & morally_strong_;
    const Relation acquired = observes.Then(acquires_ & morally_strong_) & morally_strong_;
    return Causality(released.Then(acquires_) & releases_.Then(acquired), observes);
  }

  // An execution does not show the order of all writes, so this has each that may be earlier.
  Relation Coherence() const {
    return Where([&](const Event& write, const Event& read) {
      return SameWord(write, read) && write.writes() && read.seen.value_or(0) != 0 &&
             !across_barriers_.Has(Index(read), Index(write));
    });
  }

  Relation LeastObservation() const {
    return Observation() & morally_strong_ &
           Where([](const Event&, const Event& read) { return read.kind != Kind::kReduce; });
  }

  // Volatile data needs no acquire after its flag. Nor does the flag that says it has been read
  // need a release.
  Relation ForData(const Relation& causality, const Relation& observes,
                   const Relation& releases) const {
    const Relation flags = (releases.Then(observes) & morally_strong_).Then(across_barriers_);
    const Relation reaches = (across_barriers_ | observes).Closure().Then(across_barriers_);
    const Relation from_reads = Where([](const Event& a, const Event&) { return !a.writes(); });
    return flags | causality.Then(flags) | (across_barriers_.Then(reaches) & from_reads);
  }

  Relation MostCausality() const {
    const Relation chains = Observation() | (reads_from_.Closure() & morally_strong_);
    const Relation acquires_later = Where([&](const Event& read, const Event& last) {
      return SameWord(read, last) && read.is_strong() && read.kind != Kind::kReduce &&
             last.acquires && program_.Has(Index(read), Index(last));
    });
    const Relation coherence = Coherence() & morally_strong_;
    return Causality(releases_.Then(chains).Then(acquires_ | acquires_later), chains | coherence);
  }

  const Litmus& litmus_;
  const std::vector<Event> events_;
  const Relation program_ =
      Where([](const Event& a, const Event& b) { return a.warp == b.warp && &a < &b; });
  const Relation barriers_ = Where([](const Event& a, const Event& b) {
    return a.meeting == b.meeting && Arrives(a) && Waits(b);
  });
  const Relation across_barriers_ = (program_ | barriers_).Closure();
  const Relation reads_from_ = Where(ReadsFrom);
  const Relation morally_strong_ =
      Where([this](const Event& a, const Event& b) { return MorallyStrong(a, b); });
  const Relation releases_ = ReleasePatterns();
  const Relation acquires_ = AcquirePatterns();
};

}  // namespace

Judgement Judge(const Litmus& litmus, const Readings& readings) {
  return Execution(litmus, readings).Judge();
}

}  // namespace racecheck::litmus
