// The source lines of the PTX that a cubin carries, which has lost its `.loc` and `.file`.
//
// The cubin has two DWARF line tables for its machine code. One gives each instruction's line of
// PTX, and the other its line of source. A line of PTX that left no instruction has no source line.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "capture/image/module.h"

namespace racecheck::image {

struct SourceLine {
  std::string file;
  uint32_t line = 0;
};

class SourceLines {
 public:
  // It is empty unless the entry is a cubin's only text, and its tables can be read.
  explicit SourceLines(const Entry& ptx);

  // The innermost line that is in neither CUDA's headers nor Triton's library, or null. `line`
  // counts from the first of its function, which is the kernel or any that this calls.
  const SourceLine* Find(std::string_view kernel, uint32_t line) const;

  // Its files cannot tell: Triton's cache keeps the path of the first copy that it compiled.
  bool is_of_triton() const { return is_of_triton_; }

 private:
  std::map<uint32_t, SourceLine> lines_;                      // By line of the whole text.
  std::map<std::string, uint32_t, std::less<>> first_lines_;  // By kernel.
  uint32_t longest_other_function_ = 0;
  bool is_of_triton_ = false;
};

}  // namespace racecheck::image
