// Loops. A trial run of the body, with each carried value displaced by a variable, shows how the
// values move. If each has a rule in terms of a counter, one more run covers all iterations.
// Otherwise one iteration is peeled off, which is always right, and the rest is tried again.
//
// Take  for (i = t; i < n; i += 32) p[i] = 0.  With i displaced to t + d, the trial ends with
// t + d + 32, so the rule is  i = t + 32c  for the counter c. The test then gives c its last value,
// (n - t - 1) / 32, and the one store is to  p + 4t + 128c.
#include <algorithm>
#include <utility>
#include <vector>

#include "ptx/infer/algebra/trip_count.h"
#include "ptx/infer/evaluate/walker.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxPeeled = 300;
constexpr int kMaxPeeledApart = 40;  // Iterations that some threads run and others do not.
constexpr int kIterationsTried = 3;  // Later ones rarely find a rule that these did not.
constexpr Int kMaxFilledEntries = 64;

// A register or cell that one iteration hands to the next.
struct Carried {
  size_t position = 0;  // In ValuesOf.
  uint32_t bits = 0;    // 1 for a condition.
  Expr first = nullptr;
  Expr displacement = nullptr;  // In the trial it is `first` plus this. A condition is just this.
  Expr next = nullptr;          // Null if a cell is lost.
  Expr rule = nullptr;          // Its value in the iteration of the counter.
};

struct Trial {
  Expr counter = nullptr;
  std::vector<Carried> carried;
  Expr goes_on = nullptr;
  Trips trips;
  bool peeling_helps = false;
};

std::vector<Expr*> ValuesOf(State& state) {
  std::vector<Expr*> values = {&state.waited};
  for (Expr& value : state.registers) values.push_back(&value);
  for (auto& [place, cell] : state.cells) values.push_back(&cell.value);
  return values;
}

class Loop {
 public:
  Loop(SymbolicDevice& device, Frame& frame, const Scope& scope, uint32_t header)
      : device_(device), algebra_(device.algebra), frame_(frame), scope_(scope), header_(header) {}

  Arrivals Run(State state);

 private:
  Arrivals RunBody(const Scope& scope, State state) {
    return Walker(device_, frame_, scope).RunBlocks(header_, header_, std::move(state));
  }
  Trial Try(const State& entry);
  Expr GuessLoosely(const Carried& carried, Expr counter);
  void FindRules(Trial& trial);
  Expr Reaches(const Trips& trips, Expr counter, Traits doubt);
  Arrivals Summarize(State entry, const Trial& trial);
  Arrivals AfterLastIteration(Arrivals exits, Expr goes_on, Expr counter, Expr last);

  SymbolicDevice& device_;
  Algebra& algebra_;
  Frame& frame_;
  const Scope& scope_;  // Around the loop.
  const uint32_t header_;
};

Arrivals Loop::Run(State state) {
  Walker walker(device_, frame_, scope_);
  Arrivals exits;
  const auto leave = [&](Arrivals& arrivals) {
    for (auto& [block, leaving] : arrivals) walker.Arrive(block, std::move(leaving), exits);
  };
  int apart = 0;
  for (int peeled = 0; !device_.budget.spent(); ++peeled) {
    const bool may_peel = device_.effort.unrolls && peeled < kMaxPeeled &&
                          apart < (scope_.is_trial ? 2 : kMaxPeeledApart);
    if (peeled < kIterationsTried || !may_peel) {
      const Trial trial = Try(state);
      if (device_.budget.spent()) break;
      const bool runs_once =
          trial.trips.valid == algebra_.True() && trial.trips.last->range.hi <= 0;
      if (!(runs_once && peeled < kMaxPeeled) && !(may_peel && trial.peeling_helps)) {
        Arrivals rest = Summarize(std::move(state), trial);
        leave(rest);
        break;
      }
    }
    const Expr path = state.path;
    Arrivals after = RunBody(scope_, std::move(state));
    auto again = after.extract(header_);
    leave(after);
    if (again.empty()) break;
    state = std::move(again.mapped());
    if (state.path == path) continue;
    ++apart;
    if (state.path->Has(kPolled) && !scope_.is_trial) apart = kMaxPeeledApart;
    if (!device_.budget.MayHold(algebra_.And(scope_.condition, state.path))) {
      // No thread is left, so any way out may take them, which keeps its condition simple.
      if (!exits.empty())
        exits.begin()->second.path = algebra_.Or(exits.begin()->second.path, state.path);
      break;
    }
  }
  return exits;
}

Trial Loop::Try(const State& entry) {
  const Block& block = frame_.program().blocks[header_];
  Trial trial = {.counter = algebra_.Variable({0, kLastIteration})};
  State state = entry;
  state.path = algebra_.True();
  const std::vector<Expr*> values = ValuesOf(state);
  const auto displace = [&](size_t position, uint32_t bits) {
    Expr& value = *values[position];
    Carried& carried = trial.carried.emplace_back(Carried{position, bits, value});
    if (bits == 1) {
      // A register that was never assigned may hold anything.
      if (value == nullptr) carried.first = algebra_.False();
      value = carried.displacement = algebra_.NotNegative(algebra_.Variable({-1, 0}));
      return;
    }
    if (value == nullptr) carried.first = algebra_.UnknownOf(bits, kUnmodelled);
    // Wider than the register, so that no wrap is dropped; a pointer keeps its base.
    const bool is_pointer = bits == 64 && BaseOf(carried.first) != nullptr;
    carried.displacement = algebra_.Variable(Range::OfType(is_pointer ? 61 : bits + 2, true));
    value = algebra_.Add(carried.first, carried.displacement);
  };
  displace(0, 1);
  for (size_t i = 0; i < block.live.size(); ++i) {
    const uint32_t bits = frame_.TypeAt(block.live[i]).bits;
    if (block.assigned[i]) displace(1 + i, bits == 0 ? 64 : std::min(bits, 64u));
  }
  size_t position = 1 + block.live.size();
  for (const auto& [place, cell] : entry.cells) displace(position++, 8 * cell.bytes);

  const Expr given = algebra_.And(scope_.condition, entry.path);
  const uint64_t indexed_stores = device_.private_memory.indexed_stores();
  Arrivals after = RunBody({.condition = given, .is_trial = true}, std::move(state));

  const auto again = after.find(header_);
  trial.goes_on =
      again == after.end() || device_.budget.spent() ? algebra_.False() : again->second.path;
  if (trial.goes_on == algebra_.False()) {
    trial.trips = {.valid = algebra_.True(), .last = algebra_.False()};
    for (Carried& carried : trial.carried) carried.rule = carried.first;
    return trial;
  }
  std::vector<Expr> next = {again->second.waited};
  next.insert(next.end(), again->second.registers.begin(), again->second.registers.end());
  for (const auto& [place, cell] : entry.cells) {
    next.push_back(ReadCells(algebra_, again->second.cells, place, cell.bytes));
  }
  for (Carried& carried : trial.carried) carried.next = next[carried.position];
  FindRules(trial);
  trial.trips = CountTrips(algebra_, trial.goes_on, trial.counter, given);
  trial.peeling_helps |= trial.trips.may_end_early && !trial.goes_on->Has(kUnknown);
  trial.peeling_helps |= indexed_stores != device_.private_memory.indexed_stores() &&
                         !scope_.is_trial && trial.trips.last->range.hi < kMaxFilledEntries;
  return trial;
}

// For a value with no rule: it is unknown, but a pointer stays with its allocation.
Expr Loop::GuessLoosely(const Carried& carried, Expr counter) {
  const Traits traits = carried.next == nullptr ? kLoaded : carried.next->traits;
  const Expr at_start = algebra_.Zero(counter);
  if (carried.bits == 1)
    return algebra_.Choose(at_start, carried.first, algebra_.UnknownCondition(traits));
  Expr later = algebra_.UnknownOf(carried.bits, traits);
  if (carried.next != nullptr) {
    if (const Expr base = BaseOf(carried.next)) {
      later = algebra_.Add(base, later);
    } else if (!carried.next->Has(kAddress) && carried.next->range.count() < later->range.count()) {
      later = algebra_.Unknown(carried.next->range, traits);
    }
  }
  return algebra_.Select(at_start, carried.first, later);
}

void Loop::FindRules(Trial& trial) {
  const Expr counter = trial.counter;
  // The value that it has if it grows by the same amount each time, as it does the first time.
  const auto in_steps = [&](const Carried& carried) -> Expr {
    if (carried.bits == 1) {
      const Expr kept = algebra_.Replaced(carried.next, {{carried.displacement, carried.first}});
      return kept == carried.first ? kept : nullptr;
    }
    const auto moved = [&](Expr by) {
      const Expr next = algebra_.Replaced(carried.next, {{carried.displacement, by}});
      return algebra_.Truncate(algebra_.Subtract(next, algebra_.Add(carried.first, by)),
                               carried.bits);
    };
    const Expr step = moved(algebra_.False());
    if (step->newest_leaf >= counter->id || step->Has(kAddress)) return nullptr;
    const Expr total = algebra_.Multiply(step, counter);
    return moved(total) == step ? algebra_.Add(carried.first, total) : nullptr;
  };
  // The value that it has if it is worked out anew from others each time.
  const auto from_previous = [&](const Carried& carried) -> Expr {
    if (carried.next->newest_leaf > counter->id) return nullptr;
    const Expr later = algebra_.Replaced(carried.next, {{counter, algebra_.Add(counter, -1)}});
    return carried.bits == 1 ? algebra_.Choose(algebra_.Zero(counter), carried.first, later)
                             : algebra_.Select(algebra_.Zero(counter), carried.first, later);
  };
  const auto depends_on_loads = [&](const Carried& carried) {
    if (carried.next == nullptr) return true;
    return carried.next->Has(kUnknown) &&
           std::ranges::any_of(NodesOf({carried.next}), [&](Expr node) {
             const bool is_leaf = node->kind == Kind::kVariable || node->kind == Kind::kLoad;
             return is_leaf && node->Has(kUnknown) && node->newest_leaf > counter->id;
           });
  };

  // Each round gives rules to those that it can, trying the more exact kinds of rule first.
  for (int kind = 0; kind < 3 && !device_.budget.spent();) {
    Replacements found;
    for (Carried& carried : trial.carried) {
      if (carried.rule != nullptr) continue;
      if (kind == 0 && carried.next != nullptr) {
        carried.rule = in_steps(carried);
        if (carried.rule == nullptr) carried.rule = from_previous(carried);
      } else if (kind == 2 || (kind == 1 && depends_on_loads(carried))) {
        carried.rule = GuessLoosely(carried, counter);
        // A float calculation on constants is known too, once the loop is unrolled.
        trial.peeling_helps |=
            kind == 2 || (carried.next != nullptr && !carried.next->Has(kLoaded));
      }
      if (carried.rule == nullptr) continue;
      found.push_back({carried.displacement, carried.bits == 1
                                                 ? carried.rule
                                                 : algebra_.Subtract(carried.rule, carried.first)});
    }
    kind = found.empty() ? kind + 1 : 0;
    std::vector<Expr*> roots = {&trial.goes_on};
    for (Carried& carried : trial.carried) {
      if (carried.rule == nullptr) roots.push_back(&carried.next);
    }
    algebra_.Replace(found, roots);
  }
}

// Whether a thread that starts the loop runs the iteration `counter`.
Expr Loop::Reaches(const Trips& trips, Expr counter, Traits doubt) {
  Expr within = algebra_.True();
  for (const Expr limit : trips.limits)
    within = algebra_.And(within, algebra_.AtMost(counter, limit));
  if (trips.valid != algebra_.True() || trips.may_end_early) {
    const Expr perhaps = algebra_.UnknownCondition(doubt);
    within = algebra_.Choose(trips.valid,
                             trips.may_end_early ? algebra_.And(within, perhaps) : within, perhaps);
  }
  return within->Has(kUnknown) ? algebra_.Or(algebra_.Zero(counter), within) : within;
}

Arrivals Loop::Summarize(State entry, const Trial& trial) {
  const Trips& trips = trial.trips;
  const bool is_valid = trips.valid == algebra_.True();
  const Range iterations = {
      0, is_valid ? std::clamp<Int>(trips.last->range.hi, 0, kLastIteration) : kLastIteration};
  const Expr counter = algebra_.Variable(iterations);
  const Traits doubt = trial.goes_on->traits;

  const std::vector<Expr*> values = ValuesOf(entry);
  for (const Carried& carried : trial.carried) *values[carried.position] = carried.rule;
  algebra_.Replace({{trial.counter, counter}}, values);
  const Expr path = std::exchange(entry.path, algebra_.True());
  Scope inner = scope_;
  inner.condition =
      algebra_.And(algebra_.And(scope_.condition, path), Reaches(trips, counter, doubt));
  inner.counter = counter;
  inner.points *= static_cast<double>(iterations.count());
  const size_t first_touch = device_.touches.size();
  Arrivals exits = RunBody(inner, std::move(entry));
  if (!scope_.is_trial) device_.touches.NoteLoop(first_touch, trial.goes_on);

  const auto again = exits.extract(header_);
  Expr last = trips.last;
  if (trips.may_end_early) last = algebra_.Minimum(last, algebra_.Unknown(iterations, doubt));
  if (!is_valid) last = algebra_.Select(trips.valid, last, algebra_.Unknown(iterations, doubt));
  exits = AfterLastIteration(std::move(exits),
                             again.empty() ? algebra_.False() : again.mapped().path, counter, last);
  for (auto& [block, leaving] : exits) leaving.path = algebra_.And(path, leaving.path);
  return exits;
}

// Every thread that starts a loop leaves it, so the ways out share all of them.
Arrivals Loop::AfterLastIteration(Arrivals exits, Expr goes_on, Expr counter, Expr last) {
  Expr accounted = goes_on;
  for (const auto& [block, leaving] : exits) accounted = algebra_.Or(accounted, leaving.path);
  const bool some_end_inside = accounted != algebra_.True();
  const Expr ends = algebra_.Not(goes_on);
  Expr rest = algebra_.True();
  size_t left = exits.size();
  for (auto& [block, leaving] : exits) {
    const bool takes_rest = --left == 0 && !some_end_inside;
    leaving.path = takes_rest ? algebra_.True() : algebra_.Assuming(leaving.path, ends);
    std::vector<Expr*> values = ValuesOf(leaving);
    values.push_back(&leaving.path);
    if (!counter->is_constant()) algebra_.Replace({{counter, last}}, values);
    leaving.path = algebra_.And(rest, leaving.path);
    rest = algebra_.And(rest, algebra_.Not(leaving.path));
  }
  return exits;
}

}  // namespace

Arrivals RunLoop(SymbolicDevice& device, Frame& frame, const Scope& scope, uint32_t header,
                 State state) {
  return Loop(device, frame, scope, header).Run(std::move(state));
}

}  // namespace racecheck::footprint
