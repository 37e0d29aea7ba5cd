// Ids are enums with no enumerators, so that one kind cannot be passed for another. They cost no
// more than the numbers that they hold.
#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

namespace racecheck {

template <class Id>
[[gnu::always_inline]] constexpr std::underlying_type_t<Id> Raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

// A vector that only one kind of id can index.
template <class Id, class T>
class IdVector : public std::vector<T> {
 public:
  T& operator[](Id id) { return std::vector<T>::operator[](Raw(id)); }
  const T& operator[](Id id) const { return std::vector<T>::operator[](Raw(id)); }

  // The same, but it grows to hold the item.
  T& Grown(Id id) {
    if (Raw(id) >= this->size()) this->resize(size_t{Raw(id)} + 1);
    return (*this)[id];
  }
};

}  // namespace racecheck
