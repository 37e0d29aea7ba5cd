#pragma once

#include <string>
#include <string_view>

namespace racecheck::report {

// Escapes control characters, so that a name from a trace stays on one line and stays text.
std::string Printable(std::string_view text);

}  // namespace racecheck::report
