#include "checker/diff/flow/row_sizes.h"

#include <algorithm>
#include <numeric>

namespace racecheck::checker {
namespace {

constexpr uint64_t kMaxRows = 4096;
// They travel in an environment variable.
constexpr size_t kMaxLinks = 1024;

}  // namespace

void RowSizes::Link(uint64_t a, uint64_t b) {
  if (a == b || a == 0 || b == 0 || links_.size() == kMaxLinks) return;
  if (std::max(a, b) / std::gcd(a, b) <= kMaxRows) links_.insert(std::minmax(a, b));
}

std::map<uint64_t, uint64_t> RowSizes::Choose() const {
  std::map<uint64_t, uint64_t> rows;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const auto& [small, large] : links_) {
      uint64_t& of_small = rows.try_emplace(small, small).first->second;
      uint64_t& of_large = rows.try_emplace(large, large).first->second;
      const uint64_t row = std::gcd(of_small, of_large);
      if (of_small == of_large || large / row > kMaxRows) continue;
      of_small = row;
      of_large = row;
      has_changed = true;
    }
  }
  return rows;
}

}  // namespace racecheck::checker
