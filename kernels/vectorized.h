// Vectorized(loop) runs a lambda, which is compiled a second time, with all that it calls, for
// wider vectors. Contraction is off and no sum is reordered, so both versions give the same bits.
// The choice costs a branch. target_clones would leave it to the loader, which runs before
// ThreadSanitizer is ready and crashes it.
#pragma once

namespace racecheck::kernels {

#ifdef __x86_64__

template <typename Loop>
__attribute__((target("avx2"), flatten)) auto WithAvx2(Loop loop) {
  return loop();
}

template <typename Loop>
auto Vectorized(Loop loop) {
  return __builtin_cpu_supports("avx2") ? WithAvx2(loop) : loop();
}

#else

template <typename Loop>
auto Vectorized(Loop loop) {
  return loop();
}

#endif

}  // namespace racecheck::kernels
