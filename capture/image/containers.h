// The layouts that hold several translations of one unit: NVIDIA's fatbin and clang's offload
// bundle. Each function reads only headers, from bytes that start with the magic and may go on past
// the container's end.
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

Result<Container> ReadFatbin(std::string_view bytes);
Result<Container> ReadBundle(std::string_view bytes);
// Its one entry is the bundle.
Result<Container> ReadCompressedBundle(std::string_view bytes);

// Any image, as a container. Machine code and PTX text are their own single entry.
Result<Container> ReadImage(std::string_view bytes);

uint32_t CubinArchitecture(const Elf64_Ehdr& header);

}  // namespace racecheck::image
