// Finds the entry points of vendors' libraries that the program can call and no probe would see.
//
// A library's exports alone raise no doubt, since most programs use none of the newest. The symbol
// tables are read in place: dlsym takes a lock under which constructors call the GPU's runtime.
#pragma once

#include <string_view>

namespace racecheck::probe {

// Whether it starts as the entry points of a GPU's runtime and libraries do.
bool IsVendorName(std::string_view name);

// Whether the loaded object with this path is one of ours.
bool IsProbePath(std::string_view path);

// The program has asked dlsym for it.
void NoteLookUp(std::string_view name);

// Whether a probe exports it, as of the last NoteLookUp.
bool IsInterposed(std::string_view name);

}  // namespace racecheck::probe
