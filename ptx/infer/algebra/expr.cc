// Storing expressions, sums, and replacement.
#include "ptx/infer/algebra/expr.h"

#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace racecheck::footprint {
namespace {

constexpr uint16_t kMaxDepth = 2000;  // Expressions are walked by recursion.
constexpr size_t kMaxUnknownTerms = 48;
constexpr int kMaxRelaxedDivisions = 3;

uint64_t Mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

uint64_t Fold(Int x) { return static_cast<uint64_t>(x) + 31 * static_cast<uint64_t>(x >> 64); }

// Term by term, x - 4 * (x / 4) seems as wide as x. Writing the quotient as (x - remainder) / 4
// lets x cancel.
Range RelaxedBounds(const Sum& sum, int divisions) {
  const Range plain = sum.Bounds();
  const auto last = std::find_if(sum.terms.rbegin(), sum.terms.rend(),
                                 [](const Term& term) { return term.atom->kind == Kind::kDivide; });
  if (divisions == 0 || last == sum.terms.rend() || sum.terms.size() == 1) return plain;
  const Int divisor = last->atom->value;
  Sum scaled;
  scaled.Add(sum, divisor).Remove(last->atom);
  scaled.Add(last->atom->a, last->factor);
  if (scaled.overflowed) return plain;
  const Range range =
      RelaxedBounds(scaled, divisions - 1) + Range{0, divisor - 1}.Scaled(-last->factor);
  return plain.Meet(
      {(range + Range{divisor - 1, divisor - 1}).Divided(divisor).lo, range.Divided(divisor).hi});
}

void Visit(Expr e, absl::flat_hash_set<Expr>& seen, std::vector<Expr>& order) {
  if (e == nullptr || e->is_constant() || !seen.insert(e).second) return;
  if (e->kind != Kind::kLoad) {
    // The oldest comparisons of a condition come first, as in the program.
    for (const Expr operand : {e->c, e->b, e->a}) Visit(operand, seen, order);
    for (const Term& term : e->terms) Visit(term.atom, seen, order);
  }
  order.push_back(e);
}

}  // namespace

Sum& Sum::Add(Expr e, Int factor) {
  const auto accumulate = [&](Int& total, Int addend) {
    addend = factor == 1 ? addend : Times(addend, factor);
    total = Saturate(total + addend);
    overflowed |= Abs(addend) == kUnbounded || Abs(total) == kUnbounded;
  };
  const Term alone = {e, 1};
  if (e->kind == Kind::kSum) accumulate(constant, e->value);
  size_t at = 0;
  for (const Term& term : e->kind == Kind::kSum ? std::span(e->terms) : std::span(&alone, 1)) {
    while (at < terms.size() && terms[at].atom->id < term.atom->id) ++at;
    if (at == terms.size() || terms[at].atom != term.atom) {
      terms.insert(terms.begin() + at, {term.atom, 0});
    }
    accumulate(terms[at].factor, term.factor);
    if (terms[at].factor == 0) terms.erase(terms.begin() + at);
  }
  return *this;
}

Sum& Sum::Add(const Sum& other, Int factor) {
  const Int addend = Times(other.constant, factor);
  constant = Saturate(constant + addend);
  overflowed |= other.overflowed || Abs(addend) == kUnbounded || Abs(constant) == kUnbounded;
  for (const Term& term : other.terms) Add(term.atom, Times(term.factor, factor));
  return *this;
}

Int Sum::Remove(Expr atom) {
  const auto found = std::ranges::find(terms, atom, &Term::atom);
  if (found == terms.end()) return 0;
  const Int factor = found->factor;
  terms.erase(found);
  return factor;
}

Int Sum::CommonFactor() const {
  Int common = 0;
  for (const Term& term : terms) common = Gcd(common, term.factor);
  return common;
}

Range Sum::Bounds() const {
  Range range = {constant, constant};
  for (const Term& term : terms) range = range + term.atom->range.Scaled(term.factor);
  return range;
}

Algebra::Algebra() : buckets_(1024), choices_(1024) {
  false_ = Constant(0);
  true_ = Constant(1);
}

std::pair<Node*, bool> Algebra::Intern(const Key& key) {
  std::span<const Term> terms;
  if (key.sum != nullptr) terms = {key.sum->terms.data(), key.sum->terms.size()};
  work_ += 1 + terms.size();
  uint64_t hash = Mix(static_cast<uint64_t>(key.kind), Fold(key.value) << 5 ^ Fold(key.value));
  for (const Expr operand : {key.a, key.b, key.c}) {
    if (operand != nullptr) hash = Mix(hash, operand->id);
  }
  for (const Term& term : terms) hash = Mix(Mix(hash, term.atom->id), Fold(term.factor));
  for (Node* node = buckets_[hash & (buckets_.size() - 1)]; node != nullptr;
       node = node->next_in_bucket) {
    if (node->hash == hash && node->kind == key.kind && node->value == key.value &&
        node->a == key.a && node->b == key.b && node->c == key.c &&
        std::ranges::equal(node->terms, terms)) {
      return {node, false};
    }
  }

  const auto link = [&](Node& node) {
    node.next_in_bucket = std::exchange(buckets_[node.hash & (buckets_.size() - 1)], &node);
  };
  if (size_ == buckets_.size()) {
    buckets_.assign(4 * buckets_.size(), nullptr);
    for (uint32_t id = 0; id < size_; ++id) link(At(id));
  }
  if (size_ == chunks_.size() * kChunk) chunks_.emplace_back(kChunk);
  Node& node = At(size_);
  node = {.kind = key.kind,
          .id = size_++,
          .a = key.a,
          .b = key.b,
          .c = key.c,
          .value = key.value,
          .range = Range::All(),
          .terms = std::move(node.terms),  // Keeps its capacity.
          .hash = hash};
  node.terms.assign(terms.begin(), terms.end());
  link(node);
  const auto inherit = [&](Expr operand) {
    if (operand == nullptr) return;
    node.traits |= operand->traits;
    node.depth = std::max<int>(node.depth, std::min<int>(operand->depth, kMaxDepth) + 1);
    node.newest_leaf = std::max(node.newest_leaf, operand->newest_leaf);
    node.leaves |= operand->leaves;
  };
  for (const Expr operand : {key.a, key.b, key.c}) inherit(operand);
  for (const Term& term : terms) inherit(term.atom);
  if (key.kind == Kind::kSelect && !key.a->Has(kAlwaysUnknown) &&
      !(key.b->Has(kAlwaysUnknown) && key.c->Has(kAlwaysUnknown))) {
    node.traits &= ~kAlwaysUnknown;
  }
  if (node.depth > kMaxDepth) limit_ = 0;
  return {&node, true};
}

void Algebra::Rewind(uint32_t mark) {
  while (size_ > mark) {
    const Node& node = At(--size_);
    buckets_[node.hash & (buckets_.size() - 1)] = node.next_in_bucket;
  }
  ++generation_;
}

Expr Algebra::Narrow(Expr e, Range range) {
  if (const Range both = e->range.Meet(range); !both.empty()) e->range = both;
  const bool fixed = e->range.single() && !e->is_constant() && !e->Has(kAddress);
  return fixed ? Constant(e->range.lo) : e;
}

Expr Algebra::Operation(const Key& key, Range range) { return Narrow(Intern(key).first, range); }

Expr Algebra::Leaf(const Key& key, Range range, Traits traits) {
  Node* node = Intern(key).first;
  node->range = range;
  node->traits = traits;
  node->leaves |= uint64_t{1} << (node->id % 64);
  if (key.kind != Kind::kPointer) {
    node->newest_leaf = std::max<uint32_t>(node->newest_leaf, key.value);
  }
  return node;
}

Expr Algebra::Constant(Int value) {
  Node* node = Intern({.value = value}).first;
  node->range = {value, value};
  return node;
}

Expr Algebra::Variable(Range range, Traits traits) {
  if (range.single()) return Constant(range.lo);
  return Leaf({.kind = Kind::kVariable, .value = size_}, range, traits);
}

Expr Algebra::Unknown(Range range, Traits traits) {
  traits &= kUnknown | kPolled;
  return Variable(range, traits | kAlwaysUnknown | (traits & kLoaded ? 0 : kUnmodelled));
}

Expr Algebra::Load(Expr address, Range range, Traits traits) {
  return Leaf({.kind = Kind::kLoad, .a = address, .value = size_}, range,
              traits | kLoaded | kAlwaysUnknown);
}

Expr Algebra::NewPointer(Pointer pointer) {
  const Int address = pointer.address;
  const Traits traits = pointer.space == Pointer::Space::kLocal ? kLocalAddress : 0;
  pointers_.push_back(std::move(pointer));
  return Leaf({.kind = Kind::kPointer, .value = pointers_.size() - 1}, {address, address},
              traits | kAddress);
}

Expr Algebra::Make(const Sum& sum) {
  if (sum.overflowed) return Unknown(Range::All(), kUnmodelled);
  if (sum.constant == 0 && sum.terms.size() == 1 && sum.terms[0].factor == 1) {
    return sum.terms[0].atom;
  }
  const auto [node, is_new] = Intern({.value = sum.constant, .sum = &sum});
  if (is_new) node->range = RelaxedBounds(sum, kMaxRelaxedDivisions);
  if (sum.terms.size() > kMaxUnknownTerms && node->Has(kAlwaysUnknown) && !node->Has(kAddress)) {
    return Unknown(node->range, node->traits);
  }
  return Narrow(node, node->range);
}

Expr Algebra::Add(Expr a, Expr b, Int factor) {
  return Narrow(Make(Sum(a).Add(b, factor)), a->range + b->range.Scaled(factor));
}

Expr Algebra::Add(Expr a, Int constant) { return constant == 0 ? a : Add(a, true_, constant); }
Expr Algebra::Scale(Expr a, Int factor) { return factor == 1 ? a : Add(false_, a, factor); }

Expr Algebra::Rebuild(Expr e, Expr a, Expr b) {
  switch (e->kind) {
    case Kind::kLoad:
      return Leaf({.kind = Kind::kLoad, .a = a, .value = e->value}, e->range, e->traits);
    case Kind::kDivide:
      return Divide(a, e->value);
    case Kind::kWrap:
      return Wrap(a, Abs(e->value), e->value < 0);
    case Kind::kMultiply:
      return Multiply(a, b);
    case Kind::kQuotient:
      return Quotient(a, b);
    case Kind::kMinimum:
      return Minimum(a, b);
    case Kind::kAnd:
    case Kind::kOr:
    case Kind::kXor:
      return Wrap(Bitwise(e->kind, a, b, e->value), e->value, /*is_signed=*/false);
    case Kind::kFunction:
      return Apply(static_cast<Function>(e->value), a);
    case Kind::kNotNegative:
      return NotNegative(a);
    case Kind::kZero:
      return Zero(a);
    default:
      return e;
  }
}

class Algebra::Rewriter {
 public:
  Rewriter(Algebra& algebra, const Replacements& replacements, bool same_values)
      : algebra_(algebra), same_values_(same_values) {
    images_.reserve(32);
    for (const auto& [from, to] : replacements) {
      images_[from] = to;
      leaves_ |= from->leaves;
      oldest_ = std::min(oldest_, from->id);
    }
  }

  Expr Image(Expr e) {
    if (e == nullptr || e->id < oldest_ || (e->leaves & leaves_) == 0) return e;
    if (const auto known = images_.find(e); known != images_.end()) return known->second;
    if (algebra_.exhausted()) return e;
    algebra_.Charge(1);
    Expr image = Compute(e);
    if (same_values_ && image != e && !e->is_comparison() && e->kind != Kind::kBranch &&
        !algebra_.exhausted()) {
      image = algebra_.Narrow(image, e->range);
    }
    images_[e] = image;
    return image;
  }

 private:
  Expr Compute(Expr e) {
    if (e->kind == Kind::kSum) {
      Sum sum;
      sum.constant = e->value;
      bool changed = false;
      for (const Term& term : e->terms) {
        const Expr image = Image(term.atom);
        changed |= image != term.atom;
        sum.Add(image, term.factor);
      }
      return changed ? algebra_.Make(sum) : e;
    }
    const bool chooses = e->kind == Kind::kSelect || e->kind == Kind::kBranch;
    if (!chooses) {
      const Expr a = Image(e->a);
      const Expr b = Image(e->b);
      return a == e->a && b == e->b ? e : algebra_.Rebuild(e, a, b);
    }
    const Expr a = Image(e->a);
    if (a->is_constant()) return Image(a->value != 0 ? e->b : e->c);
    const Expr b = Image(e->b);
    const Expr c = Image(e->c);
    if (a == e->a && b == e->b && c == e->c) return e;
    return e->kind == Kind::kSelect ? algebra_.Select(a, b, c) : algebra_.Choose(a, b, c);
  }

  Algebra& algebra_;
  bool same_values_;
  absl::flat_hash_map<Expr, Expr> images_;
  uint64_t leaves_ = 0;
  uint32_t oldest_ = UINT32_MAX;
};

void Algebra::Replace(const Replacements& replacements, const std::vector<Expr*>& roots,
                      bool same_values) {
  Rewriter rewriter(*this, replacements, same_values);
  for (Expr* root : roots) *root = rewriter.Image(*root);
}

Expr Algebra::Replaced(Expr e, const Replacements& replacements) {
  return Rewriter(*this, replacements, /*same_values=*/false).Image(e);
}

Expr Algebra::Concrete(Expr e) {
  if (!e->Has(kAddress)) return e;
  Replacements addresses;
  for (const Expr node : NodesOf({e})) {
    if (node->kind != Kind::kPointer) continue;
    pointers_[node->value].examined = UINT64_MAX;
    addresses.push_back({node, Constant(node->range.lo)});
  }
  return Replaced(e, addresses);
}

std::vector<Expr> NodesOf(std::initializer_list<Expr> roots) {
  absl::flat_hash_set<Expr> seen;
  seen.reserve(48);
  std::vector<Expr> order;
  order.reserve(48);
  for (const Expr root : roots) Visit(root, seen, order);
  return order;
}

Expr BaseOf(Expr address) {
  if (address->kind == Kind::kPointer) return address;
  Expr base = nullptr;
  for (const Term& term : address->terms) {
    if (!term.atom->Has(kAddress)) continue;
    if (base != nullptr || term.atom->kind != Kind::kPointer || term.factor != 1) return nullptr;
    base = term.atom;
  }
  return base;
}

}  // namespace racecheck::footprint
