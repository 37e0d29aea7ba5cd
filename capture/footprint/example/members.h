// Guesses what a kernel's arguments hold. Neither PTX nor a cubin tells a pointer from a 64-bit
// number, so this goes by the C++ signature, AMD's metadata and the use that the code makes of
// each. Only made-up launches rest on the guess.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "capture/image/kernel.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

// A scalar argument, or one member of a struct.
struct Member {
  enum class Kind : uint8_t { kInteger, kFloat, kPointer, kTensorMap };

  uint32_t argument = 0;
  uint32_t offset = 0;
  uint32_t size = 0;
  Kind kind = Kind::kInteger;
};

// In order, and covering every byte of the arguments. `code` is null for a kernel without PTX.
std::vector<Member> GuessMembers(std::string_view signature, const image::Parameters& parameters,
                                 const ptx::Function* code);

}  // namespace racecheck::footprint
