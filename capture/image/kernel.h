// What an image says of its kernels and device variables.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace racecheck::image {

struct Parameter {
  // Only AMD's metadata tells pointers from other values, or marks them.
  enum class Use : uint8_t { kUnknown, kByValue, kPointer, kReadOnlyPointer, kWriteOnlyPointer };

  // In a packed argument buffer. A cubin's may differ from that of its PTX for an over-aligned
  // parameter, so identify a parameter by its position.
  uint32_t offset = 0;
  uint32_t size = 0;
  Use use = Use::kUnknown;

  bool operator==(const Parameter&) const = default;
};

// In the order of the source, without those that the compiler adds.
using Parameters = std::vector<Parameter>;

// By mangled name.
struct Symbols {
  std::map<std::string, Parameters, std::less<>> kernels;
  std::map<std::string, uint64_t, std::less<>> variable_bytes;  // In global or constant memory.
  // What NVIDIA's variables start as, where that is a plain list of numbers. Zeros follow.
  std::map<std::string, std::string, std::less<>> initial_bytes;
};

}  // namespace racecheck::image
