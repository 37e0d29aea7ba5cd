// Finds the functions, files and lines of code addresses, by running addr2line once for each file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace racecheck::lower {

struct SourceFrame {
  auto operator<=>(const SourceFrame&) const = default;

  std::string function;
  std::string file;  // Empty without debug information.
  uint32_t line = 0;
  std::string library;  // The base name of its shared object. Empty in the program itself.
};

// By address in the file: the function there, then those it was inlined into. None if unknown.
using SourceFrames = std::map<uint64_t, std::vector<SourceFrame>>;

// Fills in the values of `frames`. False if there is no addr2line to run.
bool Symbolize(const std::string& path, SourceFrames& frames);

}  // namespace racecheck::lower
