// SplitMix64. Unlike the standard distributions, it gives the same choices with every library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>

namespace racecheck::oracle {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  int Below(size_t limit) { return static_cast<int>(Next() % limit); }
  int Between(int low, int high) { return low + Below(high - low + 1); }
  bool Percent(int chance) { return Below(100) < chance; }

  template <typename Value>
  Value OneOf(std::initializer_list<Value> values) {
    return values.begin()[Below(values.size())];
  }

  template <typename List>
  auto& Pick(List& list) {
    return list[Below(std::size(list))];
  }

  template <typename List>
  void Shuffle(List& list) {
    using std::swap;
    for (int i = static_cast<int>(std::size(list)); i > 1; --i) swap(list[i - 1], list[Below(i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace racecheck::oracle
