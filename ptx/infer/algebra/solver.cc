// The search, and turning what it finds into regions.
#include "ptx/infer/algebra/solver.h"

#include <numeric>

#include "geometry/axes.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxDepth = 4200;  // Enough for a triangle of 2,048 rows.
constexpr int kMaxPointerChoices = 256;
constexpr uint64_t kStepsPerCut = 200'000;
constexpr Int kWidestTerm = Pow2(56);

bool IsLeaf(Expr e) { return e->kind == Kind::kVariable || e->kind == Kind::kPointer; }

bool IsLinear(Expr e) {
  if (e->kind != Kind::kSum) return IsLeaf(e);
  return std::ranges::all_of(e->terms, [](const Term& term) { return IsLeaf(term.atom); });
}

// The values of a sum as signed 64-bit offsets, with an axis for each term. Returns whether some
// term is so wide that it may wrap around. Of its stride, only the power of two survives that.
bool RegionOf(const Sum& sum, Region& region) {
  auto start = static_cast<uint64_t>(sum.constant);
  uint64_t wide_stride = 0;
  region.run_bytes = 1;
  for (const auto [atom, factor] : sum.terms) {
    const Range range = atom->range;
    if (!range.bounded() || Times(range.count(), Abs(factor)) > kWidestTerm) {
      wide_stride = Gcd(wide_stride, Gcd(factor, kWidestTerm));
      continue;
    }
    start +=
        static_cast<uint64_t>(factor > 0 ? range.lo : range.hi) * static_cast<uint64_t>(factor);
    if (range.count() <= 1) continue;
    region.axes.push_back(
        {static_cast<uint64_t>(range.count()), static_cast<uint64_t>(Abs(factor))});
  }
  region.start = static_cast<int64_t>(start);
  if (wide_stride != 0) {
    region.start = FloorMod(region.start, wide_stride) + INT64_MIN;
    region.axes.push_back({UINT64_MAX / wide_stride, wide_stride});
  }
  geometry::Normalize(region);
  return wide_stride != 0;
}

}  // namespace

std::vector<Region> ClipBound(const Region& bound, Range window) {
  const Range extent = ExtentOf(bound);
  if (extent.Within(window)) return {bound};
  if (bound.axes.empty() ||
      extent.count() - Reach(bound.axes.back()) <= bound.axes.back().stride_bytes) {
    return geometry::Clip(bound, window.lo, window.hi + 1);
  }
  // Rows that interleave would be cut into thousands, so only the stride that all share is kept.
  uint64_t stride = bound.axes.front().stride_bytes;
  for (const geometry::Axis& axis : bound.axes) stride = std::gcd(stride, axis.stride_bytes);
  const uint64_t count = std::min<Int>((extent.count() - bound.run_bytes) / stride + 1, UINT64_MAX);
  Region lattice = {bound.start, bound.run_bytes, {{count, stride}}};
  geometry::Normalize(lattice);
  return geometry::Clip(lattice, window.lo, window.hi + 1);
}

std::vector<Piece> Solver::Solve(Expr address, Expr condition, uint64_t budget) {
  deadline_ = algebra_.work() + budget;
  Search({.address = address, .condition = condition}, 0);
  return std::exchange(pieces_, {});
}

bool Solver::MayHold(Expr condition, uint64_t budget) {
  stop_at_first_ = true;
  const bool found = !Solve(algebra_.False(), condition, budget).empty();
  stop_at_first_ = false;
  return found;
}

void Solver::Search(Part part, int depth) {
  if (part.condition == algebra_.False() || (stop_at_first_ && !pieces_.empty())) return;
  const uint32_t mark = algebra_.size();
  algebra_.Allow(kStepsPerCut);
  if (const Expr base = BaseOf(part.address)) {
    part.offsets = part.offsets.Meet(part.address->range + base->range.Scaled(-1));
  }
  const bool solved = part.condition == algebra_.True() && IsLinear(part.address);
  Cases cases;
  if (!solved && algebra_.work() < deadline_ && depth < kMaxDepth) cases = Plan(part);

  // All are worked out first, as a failure must not leave some of them counted twice.
  std::vector<Part> parts;
  for (const Case& next : cases) {
    Part& smaller = parts.emplace_back(part);
    if (next.condition != nullptr) smaller.condition = next.condition;
    algebra_.Replace(next.replacements, {&smaller.condition}, next.same_values);
    if (smaller.condition == algebra_.False()) continue;
    algebra_.Replace(next.replacements, {&smaller.address}, next.same_values);
    smaller.share *= next.share;
    if (smaller.doubt == Doubt::kNone) smaller.doubt = next.doubt;
  }
  if (parts.empty() || algebra_.exhausted()) {
    parts.clear();
    algebra_.Rewind(mark);
    algebra_.Allow(kStepsPerCut);
    if (!solved && part.doubt == Doubt::kNone) part.doubt = Doubt::kIrregular;
    int choices = 0;
    Emit(part, part.address, choices);
  }
  for (const Part& smaller : parts) Search(smaller, depth + 1);
  algebra_.Rewind(mark);
}

// Each term of the address becomes an axis over its range, which is exact for a variable.
void Solver::Emit(const Part& part, Expr address, int& choices) {
  Piece piece = {.doubt = part.doubt, .share = part.share};
  if (address->Has(kAddress) && BaseOf(address) == nullptr) {
    for (const auto [atom, factor] : Sum(address).terms) {
      if (atom->kind != Kind::kSelect || !atom->Has(kAddress)) continue;
      if (++choices > kMaxPointerChoices)
        return Emit(part, algebra_.Unknown(Range::All(), 0), choices);
      const Expr rest = algebra_.Add(address, atom, -factor);
      Emit(part, algebra_.Add(rest, atom->b, factor), choices);
      return Emit(part, algebra_.Add(rest, atom->c, factor), choices);
    }
    address = algebra_.Concrete(address);
  }
  const Expr base = BaseOf(address);
  if (base != nullptr) {
    if (algebra_.pointer(base->value).space != Pointer::Space::kGlobal) return;
    piece.pointer = base->value;
    address = algebra_.Subtract(address, base);
  }
  const Expr offset = algebra_.Truncate(address, 64);
  if (offset->Has(kUnknown)) {
    piece.doubt = offset->Has(kLoaded) ? Doubt::kLoadedIndex : Doubt::kIrregular;
  }
  Sum sum(offset);
  const bool may_wrap = RegionOf(sum, piece.region);
  if (may_wrap && piece.doubt == Doubt::kNone) piece.doubt = Doubt::kIrregular;
  sum.terms.erase(std::remove_if(sum.terms.begin(), sum.terms.end(),
                                 [](const Term& term) { return term.atom->Has(kUnknown); }),
                  sum.terms.end());
  Region known;
  RegionOf(sum, known);
  piece.share /= geometry::ListedBytes(known);

  const bool wraps = !part.offsets.Within(Range::OfType(63, true));
  if (piece.doubt == Doubt::kNone || base == nullptr || wraps) return pieces_.push_back(piece);
  for (Region& region : ClipBound(piece.region, part.offsets)) {
    piece.region = std::move(region);
    pieces_.push_back(piece);
  }
}

// Moves that make no new parts come first. Then the innermost operation that is not a sum is
// resolved, in the condition before the address, since the condition bounds the variables.
Solver::Cases Solver::Plan(const Part& part) {
  const std::vector<Expr> nodes = NodesOf({part.condition, part.address});
  algebra_.Charge(nodes.size());
  if (Cases cases = MergeVariables(part, nodes); !cases.empty()) return cases;
  if (Cases cases = Tighten(part); !cases.empty()) return cases;
  if (Cases cases = FollowTable(part); !cases.empty()) return cases;
  if (Cases cases = ForgetLoadedGuards(part, nodes); !cases.empty()) return cases;

  Expr best = nullptr;
  int best_cost = INT32_MAX;
  for (const Expr node : nodes) {
    if (IsLeaf(node) || node->kind == Kind::kSum || node->kind == Kind::kSelect ||
        node->kind == Kind::kBranch) {
      continue;
    }
    const bool is_load = node->kind == Kind::kLoad;
    if (!is_load && (!IsLinear(node->a) || (node->b != nullptr && !IsLinear(node->b)))) continue;
    int cost = 3;
    if (node->is_comparison() || node->kind == Kind::kMinimum) cost = 0;
    if (node->kind == Kind::kWrap) cost = node->a->range.count() <= node->range.count() ? 1 : 4;
    if (node->kind == Kind::kDivide) cost = 2;
    // A loop's counter starts out huge, until the comparisons that give its last value are known.
    for (const Term& term : Sum(node->a).terms) {
      if (term.atom->range.count() > Pow2(33)) cost |= 8;
    }
    if (node->Has(kUnknown)) cost += is_load ? 32 : 16;
    if (cost < best_cost) std::tie(best, best_cost) = std::pair(node, cost);
  }
  return best == nullptr ? Cases() : Resolve(best);
}

}  // namespace racecheck::footprint
