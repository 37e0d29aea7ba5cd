#include "ptx/infer/evaluate/shared_memory.h"

#include <set>

namespace racecheck::footprint {
namespace {

constexpr uint64_t kStepsPerStore = 5'000;
constexpr uint64_t kStepsToForward = 2'000'000;

// A store's value as  rest + slope * (its offset in elements).
struct Line {
  Int slope = 0;
  Expr rest = nullptr;

  friend bool operator==(const Line&, const Line&) = default;
};

// Nothing unless the rest is the same for all of a block's threads and iterations.
std::optional<Line> LineOf(Algebra& algebra, const SharedMemory::Store& store,
                           const std::array<Expr, 3>& block) {
  if (store.value->Has(kUnknown)) return std::nullopt;
  const Expr index = algebra.Divide(store.offset, store.bytes);
  const Expr value =
      algebra.Truncate(store.value, store.value->Has(kAddress) ? 64 : 8 * store.bytes);
  Line line;
  for (const Term& term : Sum(index).terms) {
    if (std::ranges::count(block, term.atom) == 0)
      line.slope = Sum(value).Remove(term.atom) / term.factor;
  }
  line.rest = algebra.Add(value, index, -line.slope);
  for (const Expr node : NodesOf({line.rest})) {
    if (node->kind == Kind::kVariable && std::ranges::count(block, node) == 0) return std::nullopt;
  }
  return line.rest->Has(kUnknown) ? std::nullopt : std::optional(line);
}

}  // namespace

Expr SharedMemory::Load(Expr offset, uint32_t bytes) {
  const Expr load = algebra_.Load(offset, Range::OfType(8 * bytes, /*is_signed=*/bytes >= 4), 0);
  load_bytes_[load->value] = bytes;
  return load;
}

bool SharedMemory::MayOverlap(const Store& store, Range bytes) {
  const auto meets = [&](Range starts) {
    return !(starts + Range{0, store.bytes - 1}).Meet(bytes).empty();
  };
  algebra_.Charge(1);
  if (!meets(store.offset->range)) return false;
  const auto [extents, is_new] = extents_.try_emplace(&store);
  if (is_new) {
    for (const Piece& piece : solver_.Solve(store.offset, store.condition, kStepsPerStore)) {
      extents->second.push_back(ExtentOf(piece.region));
    }
  }
  return std::ranges::any_of(extents->second, meets);
}

// Null if nothing is known of it.
Expr SharedMemory::ValueOf(Expr load, const std::array<Expr, 3>& block) {
  const uint32_t bytes = load_bytes_[load->value];
  std::vector<const Store*> sources;
  for (const Store& store : stores_) {
    if (!MayOverlap(store, load->a->range + Range{0, bytes - 1})) continue;
    if (store.value == nullptr || store.bytes != bytes) return nullptr;
    sources.push_back(&store);
  }
  if (sources.empty()) return nullptr;
  const std::optional<Line> line = LineOf(algebra_, *sources[0], block);
  const auto on_line = [&](const Store* store) { return LineOf(algebra_, *store, block) == line; };
  if (line && std::ranges::all_of(sources, on_line)) {
    const Expr value = algebra_.Add(line->rest, algebra_.Divide(load->a, bytes), line->slope);
    // What was built on the load relies on its range.
    return algebra_.Wrap(value, 8 * bytes, /*is_signed=*/bytes >= 4);
  }
  const Expr base = BaseOf(sources[0]->value);
  Range range = {kUnbounded, -kUnbounded};
  for (const Store* store : sources) {
    if (BaseOf(store->value) != base) return nullptr;
    const Expr rest = base == nullptr ? store->value : algebra_.Subtract(store->value, base);
    if (rest->Has(kAddress)) return nullptr;
    range = range.Join(rest->range);
  }
  if (base != nullptr)
    return bytes == 8 ? algebra_.Add(base, algebra_.Unknown(range, kLoaded)) : nullptr;
  return range.Within(load->range) ? algebra_.Unknown(range, kLoaded) : nullptr;
}

void SharedMemory::Forward(const std::vector<Expr*>& roots, const std::array<Expr, 3>& block) {
  if (load_bytes_.empty()) return;
  const uint64_t deadline = algebra_.work() + kStepsToForward;
  Replacements values;
  std::set<Expr> seen;
  for (const Expr* root : roots) {
    if (!(*root)->Has(kLoaded) || !seen.insert(*root).second) continue;
    for (const Expr node : NodesOf({*root})) {
      const bool is_ours = node->kind == Kind::kLoad && load_bytes_.contains(node->value);
      if (!is_ours || (node != *root && !seen.insert(node).second) || algebra_.work() > deadline)
        continue;
      algebra_.Allow(kStepsToForward);
      const Expr value = ValueOf(node, block);
      if (value != nullptr && !algebra_.exhausted()) values.push_back({node, value});
    }
  }
  algebra_.Allow(kStepsToForward);
  algebra_.Replace(values, roots);
}

}  // namespace racecheck::footprint
