// The ways to cut a part of the box, or to make it simpler.
#include <array>
#include <cstring>

#include "ptx/infer/algebra/solver.h"

namespace racecheck::footprint {
namespace {

constexpr Int kMaxTableEntries = 1 << 16;

bool IsKnownVariable(Expr e) { return e->kind == Kind::kVariable && !e->Has(kUnknown); }
Int SpanOf(const Term& term) { return Times(Abs(term.factor), term.atom->range.count() - 1); }
double ShareOf(Range part, Range whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

Doubt GuardDoubt(Traits traits) {
  if ((traits & kUnknown) == 0) return Doubt::kNone;
  return traits & kLoaded ? Doubt::kLoadedGuard : Doubt::kIrregular;
}

Int FactorOf(Expr sum, Expr atom) {
  const auto term = std::ranges::find(sum->terms, atom, &Term::atom);
  return term == sum->terms.end() ? 0 : term->factor;
}

// The values of a term's variable for which the sum is certainly not negative, and may be so.
struct Verdicts {
  Range certain;
  Range possible;
};

Verdicts Judge(Sum sum, const Term& term) {
  sum.Remove(term.atom);
  const Range rest = sum.Bounds();
  const Range all = term.atom->range;
  const auto enough = [&](Int others) -> Range {
    if (Abs(others) == kUnbounded) return others > 0 ? all : Range{1, 0};
    if (term.factor > 0) return all.Meet({CeilDiv(-others, term.factor), kUnbounded});
    return all.Meet({-kUnbounded, FloorDiv(others, -term.factor)});
  };
  return {enough(rest.lo), enough(rest.hi)};
}

// The variable of the fewest values under the expressions.
Expr Narrowest(std::initializer_list<Expr> roots) {
  Expr best = nullptr;
  for (const Expr node : NodesOf(roots)) {
    if (node->kind != Kind::kVariable) continue;
    if (best == nullptr || node->range.count() < best->range.count()) best = node;
  }
  return best;
}

}  // namespace

Solver::Case Solver::Limit(Expr variable, Range range) {
  const bool known = !variable->Has(kUnknown);
  return {.replacements = {{variable, algebra_.Variable(range, variable->traits)}},
          .share = known ? ShareOf(range, variable->range) : 1,
          .doubt = GuardDoubt(variable->traits)};
}

Solver::Cases Solver::Bisect(Expr variable) {
  if (variable == nullptr) return {};
  const Range all = variable->range;
  const Int middle = all.lo + all.count() / 2;
  return {Limit(variable, {all.lo, middle - 1}), Limit(variable, {middle, all.hi})};
}

Solver::Cases Solver::Abstract(Expr node) {
  return {{.replacements = {{node, algebra_.Unknown(node->range, node->traits)}},
           .same_values = false}};
}

// Two variables that only ever appear as  fine + ratio * coarse,  with no gaps, are one. This makes
// one index of a thread, its block and the turn of a grid-stride loop.
Solver::Cases Solver::MergeVariables(const Part& part, const std::vector<Expr>& nodes) {
  std::vector<Expr> sums;
  std::vector<Expr> alone = {part.address};
  uint64_t in_loads = 0;
  for (const Expr node : nodes) {
    if (node->kind == Kind::kLoad) in_loads |= node->a->leaves;  // Those sums are not listed.
    if (node->kind == Kind::kSum) sums.push_back(node);
    for (const Expr operand : {node->a, node->b, node->c}) {
      if (operand != nullptr && operand->kind == Kind::kVariable) alone.push_back(operand);
    }
  }
  const auto is_free = [&](Expr e) {
    return IsKnownVariable(e) && (e->leaves & in_loads) == 0 && std::ranges::count(alone, e) == 0;
  };
  for (const Expr fine : nodes) {
    if (!is_free(fine)) continue;
    const Expr first =
        *std::ranges::find_if(sums, [&](Expr sum) { return FactorOf(sum, fine) != 0; });
    const Int unit = FactorOf(first, fine);
    for (const auto [coarse, factor] : first->terms) {
      if (coarse == fine || !is_free(coarse) || factor % unit != 0) continue;
      const Int ratio = factor / unit;
      const bool together =
          Abs(ratio) <= fine->range.count() && std::ranges::all_of(sums, [&](Expr sum) {
            return FactorOf(sum, coarse) == Times(ratio, FactorOf(sum, fine));
          });
      const Range range = fine->range + coarse->range.Scaled(ratio);
      if (!together || !range.Within(Range::OfType(63, true))) continue;
      return {{.replacements = {{fine, algebra_.Variable(range)}, {coarse, algebra_.False()}}}};
    }
  }
  return {};
}

// Drops the values of a variable that a necessary comparison rules out.
Solver::Cases Solver::Tighten(const Part& part) {
  for (const auto [comparison, holds] : algebra_.Implied(part.condition)) {
    Sum sum(comparison->a);
    if (comparison->kind == Kind::kZero) {
      const auto known = [](const Term& term) { return IsKnownVariable(term.atom); };
      if (!holds || !std::ranges::all_of(sum.terms, known)) continue;
      const auto unit =
          std::ranges::find_if(sum.terms, [](const Term& t) { return Abs(t.factor) == 1; });
      if (unit == sum.terms.end()) continue;
      const Expr variable = unit->atom;
      const Expr solution = algebra_.Add(variable, comparison->a, -unit->factor);
      return {
          {.replacements = {{variable, solution}},
           .share = ShareOf({0, 0}, variable->range),
           .same_values = false,
           .condition = algebra_.And(part.condition, algebra_.Inside(solution, variable->range))}};
    }
    if (!holds) sum = Sum().Add(sum, -1).Add(algebra_.True(), -1);
    for (const Term& term : sum.terms) {
      if (term.atom->kind != Kind::kVariable) continue;
      if (term.atom->Has(kUnknown) && (term.atom->leaves & part.address->leaves) == 0) continue;
      const Range possible = Judge(sum, term).possible;
      if (possible.empty()) return {{.condition = algebra_.False()}};
      if (possible != term.atom->range) return {Limit(term.atom, possible)};
    }
  }
  return {};
}

// Comparisons of unknown values that say nothing of the address may come out either way.
Solver::Cases Solver::ForgetLoadedGuards(const Part& part, const std::vector<Expr>& nodes) {
  if (!part.condition->Has(kAlwaysUnknown)) return {};
  uint64_t in_address = 0;
  if (part.address->Has(kUnknown)) {
    for (const Expr node : NodesOf({part.address})) {
      const bool is_leaf = node->kind == Kind::kVariable || node->kind == Kind::kLoad;
      if (is_leaf && node->Has(kUnknown)) in_address |= uint64_t{1} << (node->id % 64);
    }
  }
  algebra_.Charge(nodes.size());
  Traits forgotten = 0;
  const auto chosen = [&](Expr comparison) {
    const bool idle = comparison->Has(kAlwaysUnknown) && (comparison->leaves & in_address) == 0;
    if (idle) forgotten |= comparison->traits;
    return idle;
  };
  const Expr may = algebra_.Exists(part.condition, chosen);
  if (forgotten == 0) return {};
  const Expr must = algebra_.Not(algebra_.Exists(algebra_.Not(part.condition), chosen));
  return {{.condition = must},
          {.doubt = GuardDoubt(forgotten), .condition = algebra_.And(may, algebra_.Not(must))}};
}

// Goes through the entries of a table of pointers one by one.
Solver::Cases Solver::FollowTable(const Part& part) {
  const auto loaded_base = [](Expr address) -> Expr {
    if (address->Has(kAddress)) return nullptr;
    for (const Term& term : Sum(address).terms) {
      if (term.atom->kind == Kind::kLoad && term.factor == 1) return term.atom;
    }
    return nullptr;
  };
  Expr load = loaded_base(part.address);
  if (load == nullptr) return {};
  while (const Expr inner = loaded_base(load->a)) load = inner;

  const Expr table = BaseOf(load->a);
  if (table == nullptr) return Abstract(load);
  Pointer origin = algebra_.pointer(table->value);
  const Expr offset = algebra_.Subtract(load->a, table);
  if (offset->Has(kUnknown)) {  // Any entry, by the stride of the index.
    const std::optional<Allocation> all = memory_.AllocationAt(origin.address);
    const Sum sum(offset);
    const Int stride = sum.CommonFactor();
    if (!all || stride % sizeof(uint64_t) != 0) return Abstract(load);
    const Int first = Int{all->address} - origin.address - sum.constant;
    const Range entries =
        Range{CeilDiv(first, stride), FloorDiv(first + all->size - 8, stride)}.Meet(
            (offset->range + Range{-sum.constant, -sum.constant}).Divided(stride));
    if (entries.empty() || entries.count() > kMaxTableEntries) return Abstract(load);
    const Expr entry =
        algebra_.Add(algebra_.Add(table, sum.constant), algebra_.Variable(entries), stride);
    return {{.replacements = {{load, algebra_.Load(entry, load->range, 0)}},
             .doubt = Doubt::kLoadedIndex,
             .same_values = false}};
  }
  if (!offset->is_constant()) {
    // Cut where the index is computed, so that its other digits stay whole.
    for (const Expr node : NodesOf({offset})) {
      if (node->kind == Kind::kDivide || node->kind == Kind::kWrap) {
        const auto plain = [](const Term& term) { return term.atom->kind == Kind::kVariable; };
        if (std::ranges::all_of(Sum(node->a).terms, plain)) return Resolve(node);
      }
    }
    return Bisect(Narrowest({offset}));
  }

  const uint64_t at = origin.address + offset->value;
  std::array<char, sizeof(uint64_t)> bytes = {};
  table_entries_.push_back(at);
  if (origin.space != Pointer::Space::kGlobal || !memory_.Read(at, bytes)) {
    missed_entry_ = true;
    return Abstract(load);
  }
  std::memcpy(&origin.address, bytes.data(), bytes.size());
  origin.indirect = true;
  const Expr entry = origin.address < kLowestAddress ? algebra_.Constant(origin.address)
                                                     : algebra_.NewPointer(origin);
  return {{.replacements = {{load, entry}}, .same_values = false}};
}

// Cuts a variable so that the sign of a sum is decided in all but one part. If none can be cut so,
// it halves the one with the longest steps.
Solver::Cases Solver::Decide(const Sum& sum) {
  if (sum.terms.empty()) return {};
  auto terms = sum.terms;
  std::ranges::stable_sort(terms, std::greater(), SpanOf);
  for (const Term& term : terms) {
    const auto [certain, possible] = Judge(sum, term);
    const Range all = term.atom->range;
    if (possible.empty() || certain == all || (certain.empty() && possible == all)) continue;
    std::vector<Int> cuts = {all.lo, all.hi + 1, possible.lo, possible.hi + 1};
    if (!certain.empty()) cuts.insert(cuts.end(), {certain.lo, certain.hi + 1});
    std::ranges::sort(cuts);
    Cases cases;
    for (size_t i = 1; i < cuts.size(); ++i) {
      if (cuts[i - 1] < cuts[i]) cases.push_back(Limit(term.atom, {cuts[i - 1], cuts[i] - 1}));
    }
    return cases;
  }
  return Bisect(std::ranges::max(terms, {}, [](const Term& t) { return Abs(t.factor); }).atom);
}

// Brings a quotient closer to being a sum.
Solver::Cases Solver::Unfold(Expr quotient) {
  const Int divisor = quotient->value;
  Sum rest(quotient->a);
  for (Term& term : rest.terms) term.factor = -CenteredMod(-term.factor, divisor);
  const Range carries = rest.Bounds().Divided(divisor);
  if (!carries.bounded() || rest.terms.empty()) return Abstract(quotient);

  // The quotient grows by a whole number every `period` steps of a variable.
  auto terms = rest.terms;
  std::ranges::stable_sort(terms, std::greater(), SpanOf);
  for (const auto [variable, factor] : terms) {
    const Int period = divisor / Gcd(factor, divisor);
    const Range all = variable->range;
    if (period == 1 || all.count() < 2 * period) continue;
    // Where the variable alone carries, digits start at a carry.
    const Int head =
        Abs(factor) == 1 && terms.size() == 1
            ? FloorMod(factor > 0 ? -rest.constant - all.lo : rest.constant + 1 - all.lo, period)
            : 0;
    const Int periods = (all.count() - head) / period;
    const Range body = {all.lo + head, all.lo + head + periods * period - 1};
    const Expr low = algebra_.Variable({0, period - 1});
    const Expr digits =
        algebra_.Add(algebra_.Add(low, body.lo), algebra_.Variable({0, periods - 1}), period);
    Cases cases = {{.replacements = {{variable, digits}}, .share = ShareOf(body, all)}};
    for (const Range end : {Range{all.lo, body.lo - 1}, Range{body.hi + 1, all.hi}}) {
      if (!end.empty()) cases.push_back(Limit(variable, end));
    }
    return cases;
  }
  rest.constant -= (carries.lo + carries.count() / 2) * divisor;
  if (carries.count() > 2) return Bisect(terms[0].atom);
  return Decide(rest);
}

// Makes progress on an operation whose operands are sums of variables.
Solver::Cases Solver::Resolve(Expr node) {
  if (node->kind == Kind::kLoad) return Abstract(node);
  const bool known = !node->Has(kUnknown);
  if (node->is_comparison()) {
    const Sum sum(node->a);
    if (known || sum.terms.size() == 1) {
      if (Cases cases = Decide(sum); !cases.empty()) return cases;
    }
    Cases outcomes;
    for (const bool holds : {true, false}) {
      outcomes.push_back({.replacements = {{node, algebra_.Bool(holds)}},
                          .doubt = known ? Doubt::kIrregular : GuardDoubt(node->traits),
                          .same_values = false});
    }
    return outcomes;
  }
  if (node->kind == Kind::kWrap) {
    const Range type = Range::OfType(Abs(node->value), node->value < 0);
    const Range turns = (node->a->range + Range{-type.lo, -type.lo}).Divided(type.count());
    Sum sum(node->a);
    if (turns.count() == 2 && (known || sum.terms.size() == 1)) {
      sum.constant -= type.lo + turns.hi * type.count();
      return Decide(sum);
    }
  }
  if (!known) return Abstract(node);
  if (node->kind == Kind::kDivide) return Unfold(node);
  if (node->kind == Kind::kMinimum) return Decide(Sum(node->a).Add(node->b, -1));
  const bool is_bitwise =
      node->kind == Kind::kAnd || node->kind == Kind::kOr || node->kind == Kind::kXor;
  if (node->kind == Kind::kWrap || (is_bitwise && node->b->is_constant())) {
    return {{.replacements = {{node, algebra_.Expand(node)}}}};
  }
  if (node->kind == Kind::kQuotient) return Bisect(Narrowest({node->b}));
  if (node->b == nullptr) return Bisect(Narrowest({node->a}));
  // Once the operand of fewer values is a constant, the other need not be cut.
  const auto values = [](Expr e) {
    Int count = 1;
    for (const Term& term : Sum(e).terms) count = Times(count, term.atom->range.count());
    return count;
  };
  return Bisect(Narrowest({values(node->a) < values(node->b) ? node->a : node->b}));
}

}  // namespace racecheck::footprint
