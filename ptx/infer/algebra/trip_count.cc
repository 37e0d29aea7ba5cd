#include "ptx/infer/algebra/trip_count.h"

#include <optional>

namespace racecheck::footprint {
namespace {

// first + step * counter.
struct Progression {
  Expr first = nullptr;
  Int step = 0;
};

// A progression that must stay in the range of its type.
struct Wrapped {
  Progression value;
  Range type;
};

std::optional<Progression> AsProgression(Algebra& algebra, Expr e, Expr counter,
                                         std::vector<Wrapped>& wrapped) {
  if (e->newest_leaf < counter->id) return Progression{e, 0};
  const Sum sum(e);
  Progression total = {algebra.Constant(sum.constant), 0};
  for (const auto [atom, factor] : sum.terms) {
    std::optional<Progression> part;
    if (atom == counter) {
      part = {algebra.False(), 1};
    } else if (atom->newest_leaf < counter->id) {
      part = {atom, 0};
    } else if (atom->kind == Kind::kWrap) {
      part = AsProgression(algebra, atom->a, counter, wrapped);
      if (!part) return std::nullopt;
      const Range type = Range::OfType(Abs(atom->value), atom->value < 0);
      part = {algebra.Wrap(part->first, Abs(atom->value), atom->value < 0),
              CenteredMod(part->step, type.count())};
      wrapped.push_back({*part, type});
    } else {
      return std::nullopt;
    }
    total.first = algebra.Add(total.first, part->first, factor);
    total.step = Saturate(total.step + Times(part->step, factor));
    if (Abs(total.step) == kUnbounded) return std::nullopt;
  }
  return total;
}

// The first iteration in which a comparison of `value` does not come out as `literal` says.
Expr FirstFailure(Algebra& algebra, Literal literal, Progression value, Expr given) {
  const Expr never = algebra.Constant(kLastIteration);
  const auto select = [&](Expr condition, Expr a, Expr b) {
    return algebra.Select(algebra.Assuming(condition, given), a, b);
  };
  if (literal.comparison->kind == Kind::kNotNegative) {
    if (!literal.holds) value = {algebra.Add(algebra.Scale(value.first, -1), -1), -value.step};
    if (value.step >= 0) return select(algebra.NotNegative(value.first), never, algebra.False());
    const Expr count = algebra.Add(algebra.Divide(value.first, -value.step), 1);
    if (count->range.lo >= 0) return count;
    return select(algebra.NotNegative(count), count, algebra.False());
  }
  const Expr starts_at_zero = algebra.Zero(value.first);
  if (literal.holds) {
    return select(starts_at_zero, value.step == 0 ? never : algebra.True(), algebra.False());
  }
  if (value.step == 0) return select(starts_at_zero, algebra.False(), never);
  const Expr distance = algebra.Scale(value.first, value.step < 0 ? 1 : -1);
  const Expr lands = algebra.Zero(algebra.Modulo(distance, Abs(value.step)));
  return select(algebra.And(algebra.NotNegative(distance), lands),
                algebra.Divide(distance, Abs(value.step)), never);
}

}  // namespace

Trips CountTrips(Algebra& algebra, Expr goes_on, Expr counter, Expr given) {
  Trips trips = {.valid = algebra.True(), .last = algebra.Constant(kLastIteration)};
  std::vector<Wrapped> wrapped;
  Expr solved = algebra.True();
  for (const Literal& literal : algebra.Implied(goes_on)) {
    if (literal.comparison->newest_leaf > counter->id) continue;
    const size_t before = wrapped.size();
    const auto value = AsProgression(algebra, literal.comparison->a, counter, wrapped);
    if (!value) {
      wrapped.resize(before);
      continue;
    }
    const Expr limit = FirstFailure(algebra, literal, *value, given);
    trips.last = trips.limits.empty() ? limit : algebra.Minimum(trips.last, limit);
    trips.limits.push_back(limit);
    solved = algebra.And(solved, algebra.Holds(literal));
  }
  trips.may_end_early = solved != goes_on;

  trips.valid = algebra.AtMost(trips.last, algebra.Constant(kLastIteration - 1));
  for (const auto& [value, type] : wrapped) {
    const Expr end = algebra.Add(value.first, trips.last, value.step);
    const Expr fits = value.step > 0 ? algebra.AtMost(end, algebra.Constant(type.hi))
                                     : algebra.NotNegative(algebra.Add(end, -type.lo));
    trips.valid = algebra.And(trips.valid, fits);
  }
  trips.valid = algebra.Assuming(trips.valid, given);
  return trips;
}

}  // namespace racecheck::footprint
