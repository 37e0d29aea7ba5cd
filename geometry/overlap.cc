#include "geometry/overlap.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "geometry/axes.h"
#include "geometry/bounded_sum.h"
#include "geometry/region.h"

namespace racecheck::geometry {
namespace {

using Outcome = ByteSearch::Outcome;

// A step takes under a microsecond. The hardest views, sparse slices of unrelated reshapes,
// need steps that grow like a root of the tensor's size, so they get more.
constexpr int64_t kMaxSteps = int64_t{1} << 18;
constexpr int64_t kMaxStepsForViews = int64_t{1} << 22;
constexpr uint64_t kMaxListedRuns = 16 * kFewRuns;

// For regions whose bounds overlap, where `a` starts first and has this pitch, and `b` has it too
// or is a range. Rows repeat, so the first row of `b` meets `a` if any does.
ByteSearch FindInOnePitch(const Region& a, const Region& b, uint64_t pitch) {
  const uint64_t column = Residue(b.start - a.start, pitch);
  if (column < a.run_bytes) return {Outcome::kFound, b.start};
  if (pitch - column < b.run_bytes) return {Outcome::kFound, b.start + (pitch - column)};
  return {};
}

// Counting `a`'s indices up from its first byte and `b`'s down from its last, a shared byte is a
// choice of indices whose offsets add up to the distance between those two bytes.
//
// Take single bytes: `a` at 10i for i < 9, and `b` at 3 + 7j for j < 5, so that its last is 31.
// Then 10i = 31 - 7k, with k counting down. 10i + 7k = 31 has i = 1 and k = 3, which is byte 10.
ByteSearch FindByEquation(const Region& a, const Region& b, int64_t steps) {
  absl::InlinedVector<Term, 8> terms;
  for (const Region* region : {&a, &b}) {
    for (const Axis& axis : region->axes) {
      auto term = std::ranges::lower_bound(terms, axis.stride_bytes, {}, &Term::stride);
      if (term == terms.end() || term->stride != axis.stride_bytes) {
        term = terms.insert(term, Term{.stride = axis.stride_bytes});
      }
      term->limit += axis.count - 1;
    }
  }
  const Address distance = b.end() - 1 - a.start;
  const Window window{distance - (a.run_bytes - 1) - (b.run_bytes - 1), distance};
  const Outcome outcome = SolveBoundedSum(std::span(terms.data(), terms.size()), window, steps);
  if (outcome != Outcome::kFound) return {outcome};

  // An index that both regions share may be divided between them in any way.
  const auto run_offset = [&](const Region& region) {
    Address offset = 0;
    for (const Axis& axis : region.axes) {
      Term& term = *std::ranges::find(terms, axis.stride_bytes, &Term::stride);
      const Address index = std::min<Address>(term.value, axis.count - 1);
      term.value -= index;
      offset += index * axis.stride_bytes;
    }
    return offset;
  };
  const Address run_of_a = a.start + run_offset(a);
  const Address run_of_b = b.end() - b.run_bytes - run_offset(b);
  return {Outcome::kFound, std::max(run_of_a, run_of_b)};
}

// Any number above kMaxListedRuns means too many.
uint64_t CountRuns(const Region& region) {
  constexpr uint64_t kTooMany = kMaxListedRuns + 1;
  uint64_t runs = 1;
  for (const Axis& axis : region.axes) {
    runs = std::min(runs * std::min(axis.count, kTooMany), kTooMany);
  }
  return runs;
}

std::vector<Address> SortedRunStarts(const Region& region) {
  std::vector<Address> starts = {region.start};
  for (const Axis& axis : region.axes) {
    const size_t per_row = starts.size();
    starts.resize(per_row * axis.count);
    for (size_t i = per_row; i < starts.size(); ++i) {
      starts[i] = starts[i - per_row] + axis.stride_bytes;
    }
  }
  std::ranges::sort(starts);
  return starts;
}

ByteSearch FindByListingRuns(const Region& a, const Region& b) {
  const std::vector<Address> starts_of_a = SortedRunStarts(a);
  const std::vector<Address> starts_of_b = SortedRunStarts(b);
  auto in_a = starts_of_a.begin();
  auto in_b = starts_of_b.begin();
  while (in_a != starts_of_a.end() && in_b != starts_of_b.end()) {
    if (*in_a + a.run_bytes <= *in_b) {
      ++in_a;
    } else if (*in_b + b.run_bytes <= *in_a) {
      ++in_b;
    } else {
      return {Outcome::kFound, std::max(*in_a, *in_b)};
    }
  }
  return {};
}

ByteSearch FindInAnyShapes(const Region& a, const Region& b) {
  const uint64_t runs = std::max(CountRuns(a), CountRuns(b));
  if (runs > kMaxListedRuns) {
    const bool may_be_views = !FirstInterleavedAxis(a) && !FirstInterleavedAxis(b);
    return FindByEquation(a, b, may_be_views ? kMaxStepsForViews : kMaxSteps);
  }
  // The search gets about as long as the listing would take.
  const ByteSearch search = FindByEquation(a, b, 16 + static_cast<int64_t>(runs));
  return search.outcome == Outcome::kUndecided ? FindByListingRuns(a, b) : search;
}

}  // namespace

std::optional<ByteSearch> FindSharedBytePlainly(const Region& a, const Region& b) {
  const Region& lower = a.start <= b.start ? a : b;
  const Region& upper = a.start <= b.start ? b : a;
  if (lower.end() <= upper.start) return ByteSearch();
  if (lower.axes.empty() || lower.start == upper.start) {
    return ByteSearch{Outcome::kFound, upper.start};
  }
  if (lower.axes.size() == 1) {
    const uint64_t pitch = lower.axes[0].stride_bytes;
    if (upper.axes.empty() || (upper.axes.size() == 1 && upper.axes[0].stride_bytes == pitch)) {
      return FindInOnePitch(lower, upper, pitch);
    }
  }
  return std::nullopt;
}

ByteSearch FindSharedByte(const Region& a, const Region& b) {
  if (const std::optional<ByteSearch> plain = FindSharedBytePlainly(a, b)) return *plain;
  return a.start <= b.start ? FindInAnyShapes(a, b) : FindInAnyShapes(b, a);
}

}  // namespace racecheck::geometry
