// The decoder of cuBLAS, cuBLASLt and rocBLAS. A routine is logged as one kernel, with the operands
// that it touches.
#pragma once

#include <cstdint>

#include "capture/api/entry.h"

namespace racecheck::api::blas {

enum class Status : std::uint8_t { kNotInitialized = 1 };

// An integer parameter, which is an int, or in an entry point that ends in _64, an int64_t. Either
// takes a whole register or stack slot, so one function serves both.
class BlasInt {
 public:
  operator std::int64_t() const {  // NOLINT(google-explicit-constructor)
    return CurrentEntryPoint().wide ? slot_ : static_cast<std::int32_t>(slot_);
  }

 private:
  std::int64_t slot_;
};

void DefineHandlers();

// What an attribute of one of cuBLASLt's descriptors has been set to.
std::int64_t AttributeOf(const void* descriptor, int attribute);

}  // namespace racecheck::api::blas
