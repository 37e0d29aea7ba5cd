// The numbers of the fields of a Trace, for code that should not include the generated header.
#pragma once

#include <cstdint>

namespace racecheck::trace {

inline constexpr uint32_t kHeaderField = 1;
inline constexpr uint32_t kQueueField = 2;
inline constexpr uint32_t kSiteField = 3;
inline constexpr uint32_t kBufferField = 4;
inline constexpr uint32_t kLayerPlanField = 5;
inline constexpr uint32_t kGraphField = 6;
inline constexpr uint32_t kOpField = 7;
inline constexpr uint32_t kGapField = 8;
inline constexpr uint32_t kDeviceField = 9;
inline constexpr uint32_t kFooterField = 15;

constexpr bool IsTraceField(uint64_t number) {
  return (number >= kHeaderField && number <= kDeviceField) || number == kFooterField;
}

}  // namespace racecheck::trace
