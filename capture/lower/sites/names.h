// The names that a report shows, taken from symbols and source lines.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "capture/lower/sites/symbolizer.h"

namespace racecheck::lower {

// Cuts short the template arguments of a name that would fill several lines.
std::string Abridged(std::string_view kernel);

// What a statement allocates or creates: "x" for "CHECK(cudaMalloc((void**)&x, n));". Or nothing.
std::string VariableIn(std::string_view statement);

// What a line of Python assigns: "self.x" for "self.x = torch.ones(4)". Or nothing.
std::string AssignedIn(std::string_view line);

// The innermost function that says what a buffer or a stream is for, and so is not a mere wrapper
// of the call that makes it. Nothing if no frame has a symbol.
std::string MakerAmong(std::span<const SourceFrame> frames);

}  // namespace racecheck::lower
