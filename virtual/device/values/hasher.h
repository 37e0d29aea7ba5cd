// XXH3 of runs of bytes, in which each aligned word that is a pointer counts as one fixed word.
#pragma once

#include <cstdint>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "geometry/range_map.h"

namespace racecheck::virtual_gpu {

class Hasher {
 public:
  // `is_pointer` is asked only about words in `addresses`, or at its end.
  Hasher(geometry::Range addresses, bool (*is_pointer)(std::uint64_t word));

  // The bytes of `run`, or a copy of them.
  void Add(geometry::Range run, const char* copy = nullptr);
  // It then starts afresh.
  std::uint64_t Finish();

 private:
  XXH3_state_t state_;
  const geometry::Range addresses_;
  bool (*const is_pointer_)(std::uint64_t word);
};

}  // namespace racecheck::virtual_gpu
