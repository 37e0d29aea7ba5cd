// The names that a report shows, taken from symbols, source lines and NVTX ranges.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

// Cuts short the template arguments of a name that would fill several lines.
std::string Abridged(std::string_view kernel);

// What a statement allocates or creates: "x" for "CHECK(cudaMalloc((void**)&x, n));". Or nothing.
std::string VariableIn(std::string_view statement);

// The open NVTX ranges of a process. "step 3" and "layers.12" label the work issued within them,
// and each plain "step" takes the next number.
class Ranges {
 public:
  void Apply(const log::Record& record);
  Labels LabelsOf(uint32_t thread) const;

 private:
  struct Open {
    uint64_t id = 0;
    Labels labels;
  };

  std::map<uint32_t, std::vector<Open>> pushed_;  // By thread.
  std::vector<Open> started_;                     // These belong to no thread.
  std::map<uint32_t, uint64_t> next_step_;
};

}  // namespace racecheck::lower
