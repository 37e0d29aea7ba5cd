// Reads the kernels and variables of one decompressed entry, in one pass over it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "capture/image/kernel.h"
#include "capture/image/machine_code.h"
#include "capture/image/module.h"
#include "common/result.h"

namespace racecheck::image {

Result<Symbols> CubinSymbols(std::string_view cubin);
Result<Symbols> CodeObjectSymbols(std::string_view code_object);
Result<Symbols> PtxSymbols(std::string_view text);

Result<MachineCode> CubinCode(std::string_view cubin);
Result<MachineCode> CodeObjectCode(std::string_view code_object);

// The PTX that a cubin carries, where that is whole enough to index.
struct CubinTexts {
  bool is_linked = false;
  std::vector<Entry::Part> texts;
};
CubinTexts FindCubinTexts(std::string_view cubin);
std::string CubinText(std::string_view cubin, Entry::Part part);

// Whether a cubin's section of this name does.
bool HoldsVariables(std::string_view section);

// These two read only the first directives, and nothing past a zero byte.
bool StartsAsPtx(std::string_view text);
uint32_t PtxArchitecture(std::string_view text);

}  // namespace racecheck::image
