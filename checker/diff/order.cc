#include "checker/diff/order.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "checker/explain/describer.h"
#include "checker/rules/races.h"
#include "common/status.h"
#include "geometry/coverage.h"
#include "geometry/overlap.h"

namespace racecheck::checker::diff {
namespace {

constexpr size_t kMaxOrderEntries = 1'000'000;
constexpr size_t kMaxEarliest = 64;
constexpr size_t kMaxTouches = 256;

class Bounded : public Observer {
 public:
  void OnStep(const Step& step, Order& order) final {
    overflowed |= order.size() > kMaxOrderEntries;
    if (step.task != nullptr && !satisfied()) OnTask(*step.task, order);
  }
  bool wants_every_edge() const final { return false; }
  bool satisfied() const final { return done || overflowed; }

  bool done = false;
  bool overflowed = false;

 private:
  virtual void OnTask(const Task& task, Order& order) = 0;
};

class EarliestFinder : public Bounded {
 public:
  EarliestFinder(const Survey* survey, const Counts* counts)
      : survey_(*survey), ops_(counts->differing), unseen_queues_(counts->queues) {}

  std::set<uint64_t> numbers;

 private:
  void OnTask(const Task& task, Order& order) override {
    const uint64_t number = survey_.NumberOf(task.op.id);
    if (!ops_.Contains(number)) return;
    if (std::ranges::none_of(stamps_, [&](Stamp stamp) { return order.Covers(stamp); })) {
      stamps_.push_back(order.stamp());
      numbers.insert(number);
    }
    // The rest of a queue's ops follow its first.
    if (task.op.is_in_line()) unseen_queues_.erase(task.op.queue);
    done = ++seen_ == ops_.size() || numbers.size() == kMaxEarliest || unseen_queues_.empty();
  }

  const Survey& survey_;
  const OpSet& ops_;
  absl::flat_hash_set<std::optional<QueueId>> unseen_queues_;
  std::vector<Stamp> stamps_;
  uint64_t seen_ = 0;
};

Bytes BytesOf(const MemoryAccess& access) {
  return {access.space.number,  access.region,
          access.accessor,      access.buffer ? std::optional(access.buffer->info) : std::nullopt,
          access.float_addends, access.tag != 0};
}

// One run of an op, with all its bytes.
struct Seen {
  Seen(const Task& task, Stamp stamp) : op(task.op), stamp(stamp), accesses(task.accesses) {}

  Suspect AsSuspect(report::Op described) const {
    Suspect suspect{std::move(described), op.id, stamp.time};
    for (const MemoryAccess& access : accesses) suspect.bytes.push_back(BytesOf(access));
    return suspect;
  }

  OpInfo op;
  Stamp stamp;
  MemoryAccesses accesses;
};

class Locator : public Bounded {
 public:
  explicit Locator(OpId id) : id_(id) {}

  std::optional<Seen> found;

 private:
  void OnTask(const Task& task, Order& order) override {
    done = task.op.id == id_;
    if (done) found.emplace(task, order.stamp());
  }

  OpId id_;
};

bool Share(const geometry::Region& a, const geometry::Region& b) {
  return a.start < b.end() && b.start < a.end() &&
         geometry::FindSharedByte(a, b).outcome != geometry::ByteSearch::Outcome::kNone;
}

class Historian : public Bounded {
 public:
  struct Touch {
    std::shared_ptr<const Seen> by;
    const MemoryAccess* access = nullptr;  // One of `by`'s.
  };
  struct Clash {
    Touch first;
    Touch second;
  };

  explicit Historian(std::span<const Suspect> suspects) {
    for (const Suspect& suspect : suspects) {
      for (const Bytes& bytes : suspect.bytes) watches_.push_back({suspect.id, &bytes});
    }
  }

  std::optional<Clash> clash;
  std::vector<std::shared_ptr<const Seen>> writers;

 private:
  struct Write {
    Touch touch;
    std::optional<Touch> races_with;
  };
  struct Watch {
    OpId id;
    const Bytes* bytes;
    std::optional<Touch> own;  // Once the suspect has run.
    // Until then: conflicting ops that no other follows, and writes that nothing has replaced.
    std::vector<Touch> latest;
    std::vector<Write> writes;
  };

  void OnTask(const Task& task, Order& order) override {
    std::shared_ptr<const Seen> seen;
    for (Watch& watch : watches_) {
      const Bytes& bytes = *watch.bytes;
      const bool is_suspect = task.op.id == watch.id;
      for (const MemoryAccess& access : task.accesses) {
        if (access.space.number != bytes.space) continue;
        if (is_suspect ? access.region != bytes.region || access.accessor != bytes.accessor
                       : !Conflicts(access.accessor, bytes.accessor) ||
                             !Share(access.region, bytes.region)) {
          continue;
        }
        if (!seen) seen = std::make_shared<Seen>(task, order.stamp());
        const Touch touch{seen, &access};
        if (is_suspect) {
          Arrive(watch, touch, order);
        } else if (!watch.own) {
          Remember(watch, touch, order);
        } else if (!order.Covers(watch.own->by->stamp)) {
          Report({*watch.own, touch});
        }
      }
    }
  }

  static void Remember(Watch& watch, const Touch& touch, Order& order) {
    // If the suspect follows this one, it follows those too.
    std::erase_if(watch.latest, [&](const Touch& old) { return order.Covers(old.by->stamp); });
    if (watch.latest.size() < kMaxTouches) watch.latest.push_back(touch);
    const MemoryAccess& access = *touch.access;
    if (!access.accessor.writes() || watch.bytes->accessor.mode == trace::Mode::kWrite) return;

    Write write{touch};
    std::erase_if(watch.writes, [&](const Write& old) {
      const MemoryAccess& before = *old.touch.access;
      if (!Share(before.region, access.region)) return false;
      if (!order.Covers(old.touch.by->stamp)) {
        if (Conflicts(before.accessor, access.accessor)) write.races_with = old.touch;
        return false;
      }
      const geometry::Region within[] = {before.region, watch.bytes->region};
      return geometry::FindUncoveredByte(within, {&access.region, 1}).outcome ==
             geometry::ByteSearch::Outcome::kNone;
    });
    if (watch.writes.size() == kMaxTouches) watch.writes.erase(watch.writes.begin());
    watch.writes.push_back(std::move(write));
  }

  void Arrive(Watch& watch, const Touch& own, Order& order) {
    watch.own = own;
    for (const Touch& touch : watch.latest) {
      if (!order.Covers(touch.by->stamp)) Report({touch, own});
    }
    for (const Write& write : watch.writes) {
      if (write.races_with) Report({*write.races_with, write.touch});
      if (std::ranges::count(writers, write.touch.by) == 0) writers.push_back(write.touch.by);
    }
  }

  void Report(Clash found) {
    if (!std::exchange(done, true)) clash = std::move(found);
  }

  std::vector<Watch> watches_;
};

}  // namespace

RunOrder::RunOrder(Survey& survey, bool strict)
    : survey_(survey),
      job_{survey.inputs, {.strict = strict, .tuning = {.fold_graphs = false}}, survey.catalog} {}

template <class T, class... Arguments>
absl::StatusOr<std::unique_ptr<T>> RunOrder::Observe(const Arguments&... arguments) {
  ASSIGN_OR_RETURN(Observed<T> observed, ReadWith<T>(job_, arguments...));
  gave_up_ |= observed.observer->overflowed;
  is_broken_ |= !observed.reading.mismatches.empty() || !observed.reading.deadlocks.empty();
  return std::move(observed.observer);
}

report::Op RunOrder::Describe(const OpInfo& op) const {
  return Describer(survey_.catalog, survey_.processes).Describe(op);
}

absl::StatusOr<std::set<uint64_t>> RunOrder::Earliest(const Counts& counts) {
  ASSIGN_OR_RETURN(const auto finder, Observe<EarliestFinder>(&survey_, &counts));
  return finder->numbers;
}

absl::StatusOr<std::optional<Suspect>> RunOrder::Locate(OpId id) {
  ASSIGN_OR_RETURN(const auto locator, Observe<Locator>(id));
  const std::optional<Seen>& found = locator->found;
  if (!found) return std::nullopt;
  return found->AsSuspect(Describe(found->op));
}

absl::StatusOr<History> RunOrder::Trace(std::span<const Suspect> suspects) {
  ASSIGN_OR_RETURN(const auto historian, Observe<Historian>(suspects));
  History history;
  for (const std::shared_ptr<const Seen>& writer : historian->writers) {
    history.writers.push_back(writer->AsSuspect(Describe(writer->op)));
  }
  if (const std::optional<Historian::Clash>& clash = historian->clash) {
    const Accessor a = clash->first.access->accessor;
    const Accessor b = clash->second.access->accessor;
    Race& race =
        history.race.emplace(Race{RaceKey(a, b).kind,
                                  {Describe(clash->first.by->op), Describe(clash->second.by->op)},
                                  BytesOf(*clash->second.access),
                                  !a.approximate && !b.approximate});
    race.ops[0].set_role(std::string(Role(a.mode)));
    race.ops[1].set_role(std::string(Role(b.mode)));
  }
  return history;
}

}  // namespace racecheck::checker::diff
