#pragma once

#include <cstddef>

namespace racecheck::checker {

// Asks for every cache line of the object. It may be null.
template <class T>
[[gnu::always_inline]] inline void PrefetchWhole(const T* object) {
  constexpr size_t kCacheLine = 64;
  if (object == nullptr) return;
  const char* const bytes = reinterpret_cast<const char*>(object);
  for (size_t at = 0; at < sizeof(T); at += kCacheLine) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + sizeof(T) - 1);
}

}  // namespace racecheck::checker
