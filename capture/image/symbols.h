// Reads the kernels and variables of one decompressed entry, in one pass over it.
#pragma once

#include <cstdint>
#include <string_view>

#include "capture/image/kernel.h"
#include "capture/image/machine_code.h"
#include "common/result.h"

namespace racecheck::image {

Result<Symbols> CubinSymbols(std::string_view cubin);
Result<Symbols> CodeObjectSymbols(std::string_view code_object);
Result<Symbols> PtxSymbols(std::string_view text);

Result<MachineCode> CubinCode(std::string_view cubin);
Result<MachineCode> CodeObjectCode(std::string_view code_object);

// Whether a cubin's section of this name does.
bool HoldsVariables(std::string_view section);

// These two read only the first directives, and nothing past a zero byte.
bool StartsAsPtx(std::string_view text);
uint32_t PtxArchitecture(std::string_view text);

}  // namespace racecheck::image
