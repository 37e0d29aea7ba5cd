// Small pieces of the sentences in findings and reports.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/string_view.h"

namespace racecheck {

// Abseil's view is a type of its own in the version we build with.
inline absl::string_view View(std::string_view text) { return {text.data(), text.size()}; }

// "18,240".
std::string WithCommas(uint64_t number);
// "1 op", "18,240 ops".
std::string Count(uint64_t number, std::string_view noun);
// "`name`", or "(unnamed)".
std::string Quoted(std::string_view name);
// "rank 3", "ranks 0-2, 5". The numbers are sorted, and a long list is cut short.
std::string Numbered(std::string_view noun, std::span<const uint32_t> numbers);

}  // namespace racecheck
