// The step and the layer that a program's NVTX ranges give its work.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

// Those that a text such as "step 3" or "layers.12" names.
Labels LabelsIn(std::string_view text);

// A process's open ranges. Each plain "step" takes the next number.
class NvtxRanges {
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
