// The names that a report shows, taken from symbols and source lines.
#pragma once

#include <string>
#include <string_view>

namespace racecheck::lower {

// Cuts short the template arguments of a name that would fill several lines.
std::string Abridged(std::string_view kernel);

// What a statement allocates or creates: "x" for "CHECK(cudaMalloc((void**)&x, n));". Or nothing.
std::string VariableIn(std::string_view statement);

// What a line of Python assigns: "self.x" for "self.x = torch.ones(4)". Or nothing.
std::string AssignedIn(std::string_view line);

}  // namespace racecheck::lower
