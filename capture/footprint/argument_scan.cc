#include "capture/footprint/argument_scan.h"

#include <cstring>

namespace racecheck::footprint {
namespace {

trace::Mode ModeOf(ArgumentUse use) {
  if (use == ArgumentUse::kReadOnly) return trace::Mode::kRead;
  return use == ArgumentUse::kWriteOnly ? trace::Mode::kWrite : trace::Mode::kReadWrite;
}

}  // namespace

std::vector<Access> ScanArguments(const Launch& launch, const Memory& memory, Doubt doubt,
                                  const std::vector<ArgumentUse>& uses) {
  std::vector<Access> accesses;
  for (uint32_t ordinal = 0; ordinal < launch.arguments.size(); ++ordinal) {
    const ArgumentUse use = ordinal < uses.size() ? uses[ordinal] : ArgumentUse::kUnknown;
    const std::string_view bytes = launch.arguments[ordinal];
    for (uint32_t offset = 0; offset + sizeof(uint64_t) <= bytes.size();
         offset += sizeof(uint64_t)) {
      uint64_t pointer = 0;
      std::memcpy(&pointer, bytes.data() + offset, sizeof(pointer));
      if (offset + kTensorMapBytes <= bytes.size()) {
        const auto map = memory.FindTensorMap(bytes.substr(offset, kTensorMapBytes));
        if (map) pointer = map->address;
      }
      const std::optional<Allocation> allocation = memory.AllocationAt(pointer);
      if (!allocation) continue;
      accesses.push_back({.mode = ModeOf(use),
                          .address = allocation->address,
                          .size = allocation->size,
                          .doubt = doubt,
                          .argument = ordinal,
                          .argument_offset = offset});
    }
  }
  return accesses;
}

}  // namespace racecheck::footprint
