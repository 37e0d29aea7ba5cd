// DCHECK states an invariant of our own code. Bad input is an error, and never a failed DCHECK.
//
// One optimised build serves both users and tests, so the checks are always compiled in. They run
// in sanitizer builds, and when RACECHECK_DCHECKS is set, as it is for every test. Otherwise each
// costs one predictable branch. This header needs only the C library, so probes may use it.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace racecheck {

#ifdef NDEBUG
inline const bool kDchecksAreOn = std::getenv("RACECHECK_DCHECKS") != nullptr;
#else
inline constexpr bool kDchecksAreOn = true;
#endif

[[noreturn, gnu::cold, gnu::noinline]] inline void FailDcheck(const char* condition,
                                                              const char* file, int line) {
  std::fprintf(stderr, "racecheck has a bug: %s:%d: %s does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace racecheck

#define DCHECK(...)                                                      \
  (__builtin_expect(::racecheck::kDchecksAreOn, false) && !(__VA_ARGS__) \
       ? ::racecheck::FailDcheck(#__VA_ARGS__, __FILE__, __LINE__)       \
       : void())
