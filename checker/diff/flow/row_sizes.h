// How to cut results into rows, so that two runs which batch them differently can be compared.
//
// If one run's op writes 4,096 bytes and its counterpart 12,288, both are cut into rows of their
// greatest common divisor. The runs must be made again for that.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace racecheck::checker {

class RowSizes {
 public:
  // A result of each of these sizes holds rows of the other.
  void Link(uint64_t a, uint64_t b);

  // The bytes of a row, by those of a result. Results that would have very many are left out.
  std::map<uint64_t, uint64_t> Choose() const;

 private:
  std::set<std::pair<uint64_t, uint64_t>> links_;
};

}  // namespace racecheck::checker
