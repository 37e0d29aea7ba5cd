// Finds whole numbers x[k] in [0, terms[k].limit] such that sum(x[k] * terms[k].stride) lies in a
// window. That is NP-hard, so the work is capped, but the strides of tensors make it easy.
//
// The search splits the terms in two groups, lists the sums that the first group could take, and
// solves each group alone for each. Those sums are multiples of the first group's gcd that leave
// the second group a remainder within its reach and near a multiple of its own gcd; the split with
// the fewest is taken. Two terms need no search at all: they cost O(log stride).
//
// Take 1000x + 100y + 3z = 2306, each of x, y and z being at most 9. The group {1000, 100} sums to
// a multiple of 100, and 3z reaches only 27, so that multiple is 2300. Then 3z = 6, and the group
// is a problem of its own, with x = 2 and y = 3.
#pragma once

#include <cstdint>
#include <span>

#include "geometry/region.h"

namespace racecheck::geometry {

struct Term {
  uint64_t stride = 0;  // Positive.
  Address limit = 0;    // Positive.
  Address value = 0;    // x[k], once a solution is found.
};

// Both ends are included.
struct Window {
  Address low = 0;
  Address high = 0;
};

// `terms` are sorted by ascending stride. Gives up after about `steps` subproblems.
ByteSearch::Outcome SolveBoundedSum(std::span<Term> terms, Window window, int64_t steps);

}  // namespace racecheck::geometry
