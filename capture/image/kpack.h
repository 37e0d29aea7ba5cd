// ROCm's kpack tool moves a binary's device code into archives beside it, and leaves a wrapper with
// the magic HIPK that says where to look. The formats are those of ROCm/rocm-kpack.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.h"

namespace racecheck::image {

struct KpackReference {
  // `metadata` may go on past its end. `unit` counts the binary's wrappers.
  static Result<KpackReference> Read(std::string_view metadata, uint64_t unit);

  std::string key;  // In an archive's table of contents.
  // Of the archives, from the binary's folder. "@GFXARCH@" stands for an architecture.
  std::vector<std::string> search_paths;
};

// The code object that an archive has under `key`, for the first of its architectures.
Result<std::string> CodeObjectInKpack(std::string_view archive, std::string_view key);

}  // namespace racecheck::image
