// Prints a trace in text format, a field a line, as it is read.
//
// The text reads back as the same trace, less its unknown fields, and a cut trace stays cut. Only
// the encoding is checked, so that a trace which breaks a rule can still be looked at.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "trace/input.h"

namespace racecheck::trace {

// Stops, with no error, once `write` returns false.
absl::Status PrintText(const Input& input, const std::function<bool(std::string_view)>& write);

}  // namespace racecheck::trace
