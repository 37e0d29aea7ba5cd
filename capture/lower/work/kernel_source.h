// Says what a run saw inside a kernel in the terms of its source, if its PTX came from a cubin.
//
// That is how Triton loads its kernels. The device knows only their lines of PTX, and advises in
// CUDA's words.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "capture/image/source_lines.h"
#include "capture/lower/input/run.h"

namespace racecheck::lower {

class KernelSource {
 public:
  KernelSource(std::span<const std::string_view> images, uint32_t architecture);

  static bool NamesLines(const Run& run) {
    return !run.hazards.empty() || !run.strays.empty() || !run.phases.empty();
  }
  // The result borrows texts from this.
  Run Translate(std::string_view kernel, Run run) const;

 private:
  std::optional<image::SourceLines> lines_;
};

}  // namespace racecheck::lower
