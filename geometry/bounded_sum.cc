#include "geometry/bounded_sum.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "geometry/axes.h"
#include "geometry/region.h"

namespace racecheck::geometry {
namespace {

using Wide = unsigned __int128;
using TermSet = Wide;  // A bit per term.
constexpr size_t kMaxTerms = 128;

TermSet Only(size_t term) { return TermSet{1} << term; }

size_t Lowest(TermSet set) {
  const auto low = static_cast<uint64_t>(set);
  return low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<uint64_t>(set >> 64));
}

// The least x with  low <= step * x mod modulus <= high,  by Euclid's descent: if the first lap
// jumps over the range, the number of laps is the answer to a smaller problem of the same form.
std::optional<uint64_t> FirstMultipleIn(uint64_t step, uint64_t modulus, uint64_t low,
                                        uint64_t high) {
  if (step == 0) return std::nullopt;  // `low` is never 0.
  if ((low - 1) / step < high / step) return (low - 1) / step + 1;
  const std::optional<uint64_t> laps =
      FirstMultipleIn(modulus % step, step, step - high % step, step - low % step);
  if (!laps) return std::nullopt;
  return static_cast<uint64_t>((Wide{*laps} * modulus + low + step - 1) / step);
}

// What is known of a group of terms at a glance: its sums are multiples of `gcd` up to `reach`.
struct Group {
  TermSet terms = 0;
  uint64_t gcd = 0;
  Address reach = 0;

  friend Group operator+(const Group& a, const Group& b) {
    return {a.terms | b.terms, std::gcd(a.gcd, b.gcd), a.reach + b.reach};
  }
};

// The sums worth trying for `listed` when `rest` must bring the total into a window. They are
// `listed.gcd` times an index in [first, last].
struct Split {
  Split(const Group& listed, const Group& rest, Window window)
      : listed(listed),
        rest(rest),
        window(window),
        first(CeilDiv(std::max<Address>(0, window.low - rest.reach), listed.gcd)),
        last(FloorDiv(std::min(listed.reach, window.high), listed.gcd)) {}

  double ExpectedCount() const {
    const uint64_t common = std::gcd(listed.gcd, rest.gcd);
    const double share =
        static_cast<double>(window.high - window.low + common) / static_cast<double>(rest.gcd);
    return static_cast<double>(last - first + 1) * std::min(1.0, share);
  }

  // The least index from `index` on that leaves a multiple of the rest's gcd in the window, or one
  // past `last`.
  Address Next(Address index) const {
    const Address width = window.high - window.low;
    const uint64_t residue = Residue(index * listed.gcd - window.low, rest.gcd);
    if (residue <= width) return index;
    const uint64_t low = rest.gcd - residue;
    const std::optional<uint64_t> skipped =
        FirstMultipleIn(listed.gcd % rest.gcd, rest.gcd, low, low + static_cast<uint64_t>(width));
    return skipped ? std::min(index + *skipped, last + 1) : last + 1;
  }

  Group listed;
  Group rest;
  Window window;
  Address first;
  Address last;
};

class Solver {
 public:
  Solver(std::span<Term> terms, int64_t steps) : terms_(terms), steps_left_(steps) {}

  bool gave_up() const { return steps_left_ < 0; }

  Group GroupOf(TermSet set) const {
    Group group;
    for (; set != 0; set &= set - 1) group = group + Single(Lowest(set));
    return group;
  }

  // The sum that it found, having set the value of each term of the group.
  std::optional<Address> Solve(const Group& group, Window window) {
    if (--steps_left_ < 0 || window.high < 0 || window.low > group.reach) return std::nullopt;
    if (group.terms == 0) return 0;
    window.low += Residue(-window.low, group.gcd);
    window.high -= Residue(window.high, group.gcd);
    if (window.low > window.high) return std::nullopt;

    // A stride too short to jump the window can finish any sum that comes within its reach.
    const Group finest = Single(Lowest(group.terms));
    if (finest.gcd <= window.high - window.low + group.gcd) {
      const std::optional<Address> sum =
          Solve(GroupOf(group.terms & ~finest.terms), {window.low - finest.reach, window.high});
      if (!sum) return std::nullopt;
      Term& term = terms_[Lowest(finest.terms)];
      term.value = CeilDiv(std::max<Address>(0, window.low - *sum), term.stride);
      return *sum + term.value * term.stride;
    }

    const Problem problem{group.terms, window.low, window.high};
    if (failed_.contains(problem)) return std::nullopt;
    const int64_t steps_before = steps_left_;
    const std::optional<Address> sum = Try(BestSplit(group.terms, window));
    const bool was_hard = steps_before - steps_left_ > kStepsWorthRemembering;
    if (!sum && was_hard && failed_.size() < kMaxRemembered) failed_.insert(problem);
    return sum;
  }

 private:
  using Problem = std::tuple<TermSet, Address, Address>;
  static constexpr int64_t kStepsWorthRemembering = 8;
  static constexpr size_t kMaxRemembered = size_t{1} << 16;

  Group Single(size_t index) const {
    const Term& term = terms_[index];
    return {Only(index), term.stride, term.limit * term.stride};
  }

  // Considers listing any one term, or all the terms above some stride together.
  Split BestSplit(TermSet set, Window window) const {
    absl::InlinedVector<Group, 8> singles;
    absl::InlinedVector<Group, 8> below = {Group{}};
    for (; set != 0; set &= set - 1) {
      singles.push_back(Single(Lowest(set)));
      below.push_back(below.back() + singles.back());
    }
    Group above = singles.back();
    Split best(above, below[singles.size() - 1], window);
    double fewest = best.ExpectedCount();
    const auto consider = [&](const Group& listed, const Group& rest) {
      const Split split(listed, rest, window);
      if (const double count = split.ExpectedCount(); count < fewest) {
        best = split;
        fewest = count;
      }
    };
    for (size_t i = singles.size() - 1; i-- > 0 && fewest > 1;) {
      consider(singles[i], below[i] + above);
      above = above + singles[i];
      if (i > 0) consider(above, below[i]);
    }
    return best;
  }

  // Starts in the middle, where a group has the most ways to make a sum.
  std::optional<Address> Try(const Split& split) {
    if (split.first > split.last) return std::nullopt;
    const Address middle = split.first + (split.last - split.first) / 2;
    if (const std::optional<Address> sum = Try(split, middle, split.last)) return sum;
    return Try(split, split.first, middle - 1);
  }

  std::optional<Address> Try(const Split& split, Address first, Address last) {
    for (Address i = split.Next(first); i <= last && !gave_up(); i = split.Next(i + 1)) {
      const Address part = i * split.listed.gcd;
      if (!Solve(split.listed, {part, part})) continue;
      const Window remainder{split.window.low - part, split.window.high - part};
      if (const std::optional<Address> sum = Solve(split.rest, remainder)) return part + *sum;
    }
    return std::nullopt;
  }

  std::span<Term> terms_;
  int64_t steps_left_;
  std::set<Problem> failed_;
};

}  // namespace

ByteSearch::Outcome SolveBoundedSum(std::span<Term> terms, Window window, int64_t steps) {
  if (terms.size() >= kMaxTerms) return ByteSearch::Outcome::kUndecided;
  Solver solver(terms, steps);
  if (solver.Solve(solver.GroupOf(Only(terms.size()) - 1), window)) {
    return ByteSearch::Outcome::kFound;
  }
  return solver.gave_up() ? ByteSearch::Outcome::kUndecided : ByteSearch::Outcome::kNone;
}

}  // namespace racecheck::geometry
