// RACECHECK_VECTORIZED compiles a function, with all that it calls, a second time for wider
// vectors, and the loader picks one. Contraction is off and no sum is reordered, so both give the
// same bits.
#pragma once

// The loader chooses before ThreadSanitizer has started, and clang cannot both clone and flatten.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define RACECHECK_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define RACECHECK_VECTORIZED
#endif
