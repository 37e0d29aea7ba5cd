// A binary relation over a few hundred events, as a matrix of bits.
#pragma once

#include <bitset>
#include <cstddef>
#include <vector>

namespace racecheck::litmus {

class Relation {
 public:
  explicit Relation(size_t size) : rows_(size) {}

  bool Has(size_t from, size_t to) const { return rows_[from][to]; }
  bool Relates(size_t a, size_t b) const { return Has(a, b) || Has(b, a); }
  void Add(size_t from, size_t to) { rows_[from].set(to); }

  Relation operator|(Relation other) const {
    for (size_t from = 0; from < rows_.size(); ++from) other.rows_[from] |= rows_[from];
    return other;
  }

  Relation operator&(Relation other) const {
    for (size_t from = 0; from < rows_.size(); ++from) other.rows_[from] &= rows_[from];
    return other;
  }

  // A step of this, and then one of `next`.
  Relation Then(const Relation& next) const {
    Relation both(rows_.size());
    for (size_t from = 0; from < rows_.size(); ++from) {
      for (size_t via = 0; via < rows_.size(); ++via) {
        if (Has(from, via)) both.rows_[from] |= next.rows_[via];
      }
    }
    return both;
  }

  // One step or more.
  Relation Closure() const {
    Relation closure = *this;
    for (size_t via = 0; via < rows_.size(); ++via) {
      for (size_t from = 0; from < rows_.size(); ++from) {
        if (closure.Has(from, via)) closure.rows_[from] |= closure.rows_[via];
      }
    }
    return closure;
  }

 private:
  std::vector<std::bitset<512>> rows_;
};

}  // namespace racecheck::litmus
