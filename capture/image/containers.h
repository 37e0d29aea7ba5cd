// The layouts that hold several translations of one unit: NVIDIA's fatbin and clang's offload
// bundle. ReadImage reads only headers, from bytes that may go on past the container's end.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "capture/image/module.h"
#include "common/result.h"

namespace racecheck::image {

inline constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";
inline constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";
inline constexpr std::string_view kCompressedBundleMagic = "CCOB";

struct Container {
  uint64_t size = 0;
  std::vector<Entry> entries;
};

// Any image, as a container. Machine code and PTX text are their own single entry.
Result<Container> ReadImage(std::string_view bytes);

uint32_t CubinArchitecture(const Elf64_Ehdr& header);

}  // namespace racecheck::image
