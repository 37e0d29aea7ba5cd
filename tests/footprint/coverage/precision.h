// How close one launch's footprint is to the bytes that the reference interpreter touches.
//
// Pointers into one allocation are told apart by a tag in their unused high bits. So a wide bound
// on one pointer earns nothing for the bytes that another touches.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ptx/infer/footprint.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

struct Precision {
  void operator+=(const Precision& other);

  uint64_t accesses = 0;
  uint64_t exact_accesses = 0;
  uint64_t close_accesses = 0;  // At least half of the bytes listed are touched.
  // The same for all accesses of one pointer and mode together, which splitting them cannot
  // improve.
  uint64_t pointers = 0;
  uint64_t close_pointers = 0;
  // Launches. One that cannot be interpreted has no close access but its exact ones.
  uint64_t unjudged = 0;
  uint64_t unsound = 0;
  std::string remarks;  // Whole lines, on all that is not close. They are not added up.
};

Precision MeasurePrecision(std::span<const ptx::Module> units, Launch launch, const Memory& memory,
                           Footprint footprint);

}  // namespace racecheck::footprint
