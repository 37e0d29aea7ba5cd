// Loops. A trial run of the body, with each carried value displaced by a variable, shows how the
// values move. If each has a rule in terms of a counter, one more run covers all iterations.
// Otherwise one iteration is peeled off, which is always right, and the rest is tried again.
#include "ptx/infer/evaluate/evaluator.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxPeeled = 300;
constexpr int kMaxPeeledApart = 40;  // Iterations that some threads run and others do not.
constexpr int kIterationsTried = 3;  // Later ones rarely find a rule that these did not.
constexpr Int kMaxFilledEntries = 64;

}  // namespace

// A register or cell that one iteration hands to the next.
struct Evaluator::Carried {
  size_t position = 0;  // In ValuesOf.
  uint32_t bits = 0;    // 1 for a condition.
  Expr first = nullptr;
  Expr displacement = nullptr;  // In the trial it is `first` plus this. A condition is just this.
  Expr next = nullptr;          // Null if a cell is lost.
  Expr rule = nullptr;          // Its value in the iteration of the counter.
};

struct Evaluator::Trial {
  Expr counter = nullptr;
  std::vector<Carried> carried;
  Expr goes_on = nullptr;
  Trips trips;
  bool peeling_helps = false;
};

std::vector<Expr*> Evaluator::ValuesOf(State& state) {
  std::vector<Expr*> values = {&state.waited};
  for (Expr& value : state.registers) values.push_back(&value);
  for (auto& [place, cell] : state.cells) values.push_back(&cell.value);
  return values;
}

Evaluator::Arrivals Evaluator::RunLoop(uint32_t header, State state) {
  Arrivals exits;
  const auto leave = [&](Arrivals& arrivals) {
    for (auto& [block, leaving] : arrivals) Arrive(block, std::move(leaving), exits);
  };
  int apart = 0;
  for (int peeled = 0; !Stopped(); ++peeled) {
    const bool may_peel =
        unrolls_ && peeled < kMaxPeeled && apart < (scope_.is_trial ? 2 : kMaxPeeledApart);
    if (peeled < kIterationsTried || !may_peel) {
      const Trial trial = Try(header, state);
      if (Stopped()) break;
      const bool runs_once =
          trial.trips.valid == algebra_.True() && trial.trips.last->range.hi <= 0;
      if (!(runs_once && peeled < kMaxPeeled) && !(may_peel && trial.peeling_helps)) {
        Arrivals rest = Summarize(header, std::move(state), trial);
        leave(rest);
        break;
      }
    }
    const Expr path = state.path;
    Arrivals after = RunBlocks(header, header, std::move(state));
    auto again = after.extract(header);
    leave(after);
    if (again.empty()) break;
    state = std::move(again.mapped());
    if (state.path == path) continue;
    ++apart;
    if (state.path->Has(kPolled) && !scope_.is_trial) apart = kMaxPeeledApart;
    if (!MayHold(algebra_.And(scope_.condition, state.path))) {
      // No thread is left, so any way out may take them, which keeps its condition simple.
      if (!exits.empty())
        exits.begin()->second.path = algebra_.Or(exits.begin()->second.path, state.path);
      break;
    }
  }
  return exits;
}

Evaluator::Trial Evaluator::Try(uint32_t header, const State& entry) {
  const Block& block = frame_->code.program->blocks[header];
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
    if (value == nullptr) carried.first = UnknownOf(bits, kUnmodelled);
    // Wider than the register, so that no wrap is dropped; a pointer keeps its base.
    const bool is_pointer = bits == 64 && BaseOf(carried.first) != nullptr;
    carried.displacement = algebra_.Variable(Range::OfType(is_pointer ? 61 : bits + 2, true));
    value = algebra_.Add(carried.first, carried.displacement);
  };
  displace(0, 1);
  for (size_t i = 0; i < block.live.size(); ++i) {
    const uint32_t bits = ptx::BitsOf(frame_->code.program->function.registers[block.live[i]]);
    if (block.assigned[i]) displace(1 + i, bits == 0 ? 64 : std::min(bits, 64u));
  }
  size_t position = 1 + block.live.size();
  for (const auto& [place, cell] : entry.cells) displace(position++, 8 * cell.bytes);

  const Expr given = algebra_.And(scope_.condition, entry.path);
  const Scope outer = std::exchange(scope_, {.condition = given, .is_trial = true});
  const uint64_t indexed_stores = indexed_stores_;
  Arrivals after = RunBlocks(header, header, std::move(state));
  scope_ = outer;

  const auto again = after.find(header);
  trial.goes_on = again == after.end() || Stopped() ? algebra_.False() : again->second.path;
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
  trial.peeling_helps |= indexed_stores != indexed_stores_ && !outer.is_trial &&
                         trial.trips.last->range.hi < kMaxFilledEntries;
  return trial;
}

// For a value with no rule: it is unknown, but a pointer stays with its allocation.
Expr Evaluator::GuessLoosely(const Carried& carried, Expr counter) {
  const Traits traits = carried.next == nullptr ? kLoaded : carried.next->traits;
  const Expr at_start = algebra_.Zero(counter);
  if (carried.bits == 1)
    return algebra_.Choose(at_start, carried.first, algebra_.UnknownCondition(traits));
  Expr later = UnknownOf(carried.bits, traits);
  if (carried.next != nullptr) {
    if (const Expr base = BaseOf(carried.next)) {
      later = algebra_.Add(base, later);
    } else if (!carried.next->Has(kAddress) && carried.next->range.count() < later->range.count()) {
      later = algebra_.Unknown(carried.next->range, traits);
    }
  }
  return algebra_.Select(at_start, carried.first, later);
}

void Evaluator::FindRules(Trial& trial) {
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
  for (int kind = 0; kind < 3 && !Stopped();) {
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
Expr Evaluator::Reaches(const Trips& trips, Expr counter, Traits doubt) {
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

Evaluator::Arrivals Evaluator::Summarize(uint32_t header, State entry, const Trial& trial) {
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
  const Scope outer = scope_;
  scope_.condition =
      algebra_.And(algebra_.And(outer.condition, path), Reaches(trips, counter, doubt));
  scope_.counter = counter;
  scope_.points *= static_cast<double>(iterations.count());
  const size_t first_touch = result_.touches.size();
  Arrivals exits = RunBlocks(header, header, std::move(entry));
  // From the second iteration on, all of the body follows a poll anywhere in it.
  if (!outer.is_trial && (trial.goes_on->Has(kPolled) || first_after_poll_)) {
    first_after_poll_ = std::min(first_after_poll_.value_or(SIZE_MAX), first_touch);
  }
  scope_ = outer;

  const auto again = exits.extract(header);
  Expr last = trips.last;
  if (trips.may_end_early) last = algebra_.Minimum(last, algebra_.Unknown(iterations, doubt));
  if (!is_valid) last = algebra_.Select(trips.valid, last, algebra_.Unknown(iterations, doubt));
  exits = AfterLastIteration(std::move(exits),
                             again.empty() ? algebra_.False() : again.mapped().path, counter, last);
  for (auto& [block, leaving] : exits) leaving.path = algebra_.And(path, leaving.path);
  return exits;
}

// Every thread that starts a loop leaves it, so the ways out share all of them.
Evaluator::Arrivals Evaluator::AfterLastIteration(Arrivals exits, Expr goes_on, Expr counter,
                                                  Expr last) {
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

}  // namespace racecheck::footprint
