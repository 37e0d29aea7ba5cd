// The views for a terminal.
#pragma once

#include <cstdint>
#include <string>

#include "checker/report/report.pb.h"
#include "checker/report/stacks.h"

namespace racecheck::report {

enum class Color : uint8_t { kNone, kAnsi };

std::string ToText(const Report& report, Color color = Color::kNone,
                   Stacks stacks = Stacks::kShort);
std::string ToText(const Explanation& why, Color color = Color::kNone);

// One of the report's findings, whole, as the report would lead with it.
std::string ToText(const Finding& finding, const Report& report);
// The report's tally, and how many findings were accepted.
std::string Conclusion(const Report& report);

}  // namespace racecheck::report
